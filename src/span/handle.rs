//! What the handles of all kinds of span have in common.

use std::any::type_name;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{Event, Link, SpanContext, TraceId};

use crate::layer::{LiveSpan, State};
use crate::record::{Detail, Outcome};

/// The handle of a kind of span: [`Run`](crate::Run), [`Turn`](crate::Turn), [`ModelCall`](crate::ModelCall) or
/// [`ToolCall`](crate::ToolCall).
pub trait Handle: sealed::Sealed + Clone {}

pub(super) mod sealed {
    use super::RawHandle;

    pub trait Sealed {
        fn new(raw: RawHandle) -> Self;
        fn raw(&self) -> &RawHandle;
    }
}

/// A live span of any kind, or nothing where no layer records it.
#[derive(Clone, Default)]
#[allow(unreachable_pub, reason = "the sealed trait names it")]
pub struct RawHandle(
    pub(super) Option<Arc<LiveSpan>>,
    /// Set by `refused`, for a retry policy.
    pub(super) Option<Arc<AtomicBool>>,
);

/// What a log event says about a span.
pub(crate) struct Summary {
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) trace_id: TraceId,
    pub(crate) elapsed: Duration,
}

impl RawHandle {
    pub(crate) fn update(&self, change: impl FnOnce(&mut State)) {
        if let Some(live) = &self.0 {
            live.update(change);
        }
    }

    pub(super) fn set_attribute(&self, attribute: impl FnOnce() -> KeyValue) {
        let Some(live) = &self.0 else { return };
        let (scrubber, attribute) = (&live.tracker.recorder.scrubber, attribute());
        live.update(|state| scrubber.admit(attribute, &mut state.annotations));
    }

    pub(super) fn set_users_attribute(&self, attribute: impl FnOnce() -> KeyValue) {
        let Some(run) = self.0.as_ref().filter(|live| live.is_run) else {
            return self.set_attribute(attribute);
        };
        let mut clean = vec![attribute()];
        run.tracker.recorder.scrubber.attributes(&mut clean);
        run.update(|state| {
            if let (Detail::Run(run), Some(attribute)) = (&mut state.detail, clean.pop()) {
                run.late_attributes.retain(|old| old.key != attribute.key);
                run.late_attributes.push(attribute);
            }
        });
    }

    /// Tells the span's run the hash of each of these tools' definitions.
    pub(crate) fn tool_shas(&self, shas: impl IntoIterator<Item = (String, String)>) {
        const MAX_TOOLS: usize = 1000;
        if let Some(run) = self.0.as_ref().and_then(|live| live.position.run.as_ref()) {
            let mut known = crate::sync::lock(&run.tool_shas);
            for (tool, sha) in shas {
                if known.len() < MAX_TOOLS || known.contains_key(&tool) {
                    known.insert(tool, sha);
                }
            }
        }
    }

    pub(super) fn wants_content(&self) -> bool {
        (self.0.as_ref()).is_some_and(|live| live.tracker.recorder.wants_content())
    }

    /// The text of the error that ends the span, if content is wanted. The first one counts.
    pub(super) fn error_text(&self, text: impl FnOnce() -> String) {
        if self.wants_content() {
            let text = text();
            self.update(|state| _ = state.annotations.error_text.get_or_insert(text));
        }
    }

    /// Takes an error's text from `Debug`, which nearly every error has. A string's quotes and `anyhow`'s
    /// backtrace are left out.
    pub(super) fn note_error<T>(&self, result: &Result<T, impl std::fmt::Debug>) {
        let Err(error) = result else { return };
        self.error_text(|| {
            let text = format!("{error:?}");
            let text = text
                .split("\n\nStack backtrace:")
                .next()
                .unwrap_or_default();
            serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())
        });
    }

    pub(crate) fn add_event(&self, name: &'static str, attributes: Vec<KeyValue>) {
        let Some(live) = &self.0 else { return };
        let event = Event::new(name, SystemTime::now(), attributes, 0);
        live.update(|state| state.annotations.add_event(event, live.tracker.limits()));
    }

    pub(crate) fn annotate(&self, attributes: Vec<KeyValue>, linked: Option<SpanContext>) {
        let Some(live) = &self.0 else { return };
        live.update(|State { annotations, .. }| {
            let limits = live.tracker.limits();
            // The export thread frees these, and glibc takes our thread's lock for any but small blocks.
            annotations.attributes.reserve_exact(attributes.len());
            (attributes.into_iter()).for_each(|attribute| annotations.set(attribute, limits));
            annotations
                .links
                .links
                .extend(linked.map(Link::with_context));
        });
    }

    /// The outcome of work that returned `result`. Only the name of an error's type is recorded.
    pub(super) fn conclude<T, E>(&self, result: &Result<T, E>) -> Outcome {
        if result.is_ok() {
            return Outcome::Ok;
        }
        self.update(|state| _ = state.error_type.get_or_insert(type_name::<E>().into()));
        Outcome::Error
    }

    pub(crate) fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let clean = |live: &Arc<LiveSpan>| live.tracker.recorder.scrubber.redactor.clean(text);
        self.0.as_ref().map(clean).unwrap_or_default()
    }

    pub(crate) fn announce(&self, alert: crate::Alert) {
        if let Some(live) = &self.0 {
            live.tracker.recorder.alerts.announce(alert);
        }
    }

    /// Says that some evidence of this span's run is missing.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(crate) fn report_gap(&self, message: String) {
        let run_id = self.0.as_ref().and_then(|live| live.position.run_id());
        self.announce(crate::Alert {
            run_id: run_id.map(Into::into),
            ..crate::Alert::new(crate::AlertKind::TelemetryGap, message)
        });
    }

    #[cfg(feature = "cli")]
    pub(crate) fn set_server(&self, server: &str) {
        self.update(|state| match &mut state.detail {
            Detail::ToolCall(call) => call.server = Some(server.into()),
            Detail::Request(request) => request.server = Some(server.into()),
            _ => {}
        });
    }

    #[cfg(feature = "cli")]
    pub(crate) fn live(&self) -> Option<&LiveSpan> {
        self.0.as_deref()
    }

    pub(crate) fn summary(&self) -> Option<Summary> {
        let live = self.0.as_ref()?;
        let run = live.position.run.as_ref();
        Some(Summary {
            tenant: run.and_then(|run| run.inherited.tenant.clone()),
            trace_id: live.position.ids.trace_id(),
            elapsed: live.started.elapsed(),
        })
    }
}

/// Declares the handle of one kind of span.
macro_rules! handle {
    ($(#[$doc:meta])* $vis:vis $name:ident) => {
        $(#[$doc])*
        ///
        /// The handle is cheap to clone and does not keep the span open. Once the span has ended,
        /// what is recorded on it is ignored.
        #[derive(Clone)]
        $vis struct $name(pub(crate) super::handle::RawHandle);

        impl super::handle::sealed::Sealed for $name {
            fn new(raw: super::handle::RawHandle) -> Self {
                Self(raw)
            }

            fn raw(&self) -> &super::handle::RawHandle {
                &self.0
            }
        }

        impl super::handle::Handle for $name {}

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let span_id = self.0.0.as_ref().map(|live| live.position.ids.span_id());
                f.debug_struct(stringify!($name)).field("span_id", &span_id).finish()
            }
        }

        #[allow(dead_code, reason = "the crate's own handles need not use all of these")]
        impl $name {
            /// Sets an attribute on this span alone. A run's reaches its end row too. Text is redacted.
            $vis fn attribute(&self, key: impl Into<opentelemetry::Key>, value: impl Into<opentelemetry::Value>) {
                self.0.set_users_attribute(|| opentelemetry::KeyValue::new(key, value));
            }

            /// Names the kind of failure, such as `rate_limit`, in case the span fails.
            $vis fn error_type(&self, kind: &'static str) {
                self.0.update(|state| state.error_type = Some(kind.into()));
            }
        }
    };
}

pub(super) use handle;
