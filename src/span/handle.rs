//! What the handles of all kinds of span have in common.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, TraceId};
use serde::Serialize;

use crate::layer::{Detail, Live, Node, clean_value};
use crate::measure::{head, size};

/// The handle of a kind of span: [`Run`](crate::Run), [`Turn`](crate::Turn), [`ModelCall`](crate::ModelCall) or
/// [`ToolCall`](crate::ToolCall).
pub trait Handle: sealed::Sealed + Clone {}

pub(super) mod sealed {
    use super::Link;

    pub trait Sealed {
        fn new(link: Link) -> Self;
        fn link(&self) -> &Link;
    }
}

/// A span's node, or nothing where no layer records it.
#[derive(Clone, Default)]
#[allow(unreachable_pub, reason = "the sealed trait names it")]
pub struct Link(
    pub(super) Option<Arc<Node>>,
    /// Set by `refused`, for a retry policy.
    pub(super) Option<Arc<std::sync::atomic::AtomicBool>>,
);

/// What a log event says about a span.
pub(crate) struct Summary {
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) trace_id: TraceId,
    pub(crate) elapsed: Duration,
}

impl Link {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Live)) {
        if let Some(node) = &self.0 {
            node.update(change);
        }
    }

    pub(super) fn set_attribute(&self, attribute: impl FnOnce() -> KeyValue) {
        let Some(node) = &self.0 else { return };
        let mut attribute = attribute();
        clean_value(&node.recorder.redactor, &mut attribute);
        node.update(|live| live.set_attribute(attribute));
    }

    /// Sizes `content`, and records it under `key` if the user opted in.
    pub(super) fn content(
        &self,
        key: &'static str,
        content: &(impl Serialize + ?Sized),
    ) -> Option<u64> {
        self.measured_content(key, content, || size(content))
    }

    pub(super) fn measured_content(
        &self,
        key: &'static str,
        content: &(impl Serialize + ?Sized),
        size: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let recorder = &self.0.as_ref()?.recorder;
        let bytes = size()?;
        if recorder.capture_content
            && let Some(head) = head(content, bytes.min(recorder.redactor.window() as u64))
        {
            self.set_attribute(|| KeyValue::new(key, head));
        }
        Some(bytes)
    }

    pub(crate) fn add_event(&self, name: &'static str, attributes: Vec<KeyValue>) {
        self.update(|live| live.span().add_event(name, attributes));
    }

    /// For ids and names, which need no redaction on the caller's thread.
    pub(crate) fn annotate(&self, attributes: Vec<KeyValue>, linked: Option<SpanContext>) {
        self.update(|live| {
            live.span().set_attributes(attributes);
            if let Some(ids) = linked {
                live.span().add_link(ids, Vec::new());
            }
        });
    }

    pub(crate) fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let clean = |node: &Arc<Node>| node.recorder.redactor.clean(text);
        self.0.as_ref().map(clean).unwrap_or_default()
    }

    pub(crate) fn announce(&self, alert: crate::Alert) {
        if let Some(node) = &self.0 {
            node.recorder.alerts.announce(alert);
        }
    }

    /// Says that some evidence of this span's run is missing.
    pub(crate) fn report_gap(&self, message: String) {
        let run = self.0.as_ref().and_then(|node| node.place.run.as_ref());
        self.announce(crate::Alert {
            run_id: run.and_then(|run| run.id.as_deref()).map(Into::into),
            ..crate::Alert::new(crate::AlertKind::TelemetryGap, message)
        });
    }

    pub(crate) fn set_server(&self, server: &str) {
        self.update(|live| match &mut live.detail {
            Detail::Tool(tool) => tool.server = Some(server.into()),
            Detail::Request(request) => request.server = Some(server.into()),
            _ => {}
        });
    }

    pub(crate) fn summary(&self) -> Option<Summary> {
        let node = self.0.as_ref()?;
        Some(Summary {
            tenant: node
                .place
                .run
                .as_ref()
                .and_then(|run| run.heritage.tenant.clone()),
            trace_id: node.ids.trace_id(),
            elapsed: node.place.started.elapsed(),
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
        $vis struct $name(pub(crate) super::handle::Link);

        impl super::handle::sealed::Sealed for $name {
            fn new(link: super::handle::Link) -> Self {
                Self(link)
            }

            fn link(&self) -> &super::handle::Link {
                &self.0
            }
        }

        impl super::Handle for $name {}

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let span_id = self.0.0.as_ref().map(|node| node.ids.span_id());
                f.debug_struct(stringify!($name)).field("span_id", &span_id).finish()
            }
        }

        #[allow(dead_code, reason = "the crate's own handles need not use all of these")]
        impl $name {
            /// Sets an attribute on this span alone. Text is redacted.
            $vis fn set_attribute(&self, key: impl Into<opentelemetry::Key>, value: impl Into<opentelemetry::Value>) {
                self.0.set_attribute(|| opentelemetry::KeyValue::new(key, value));
            }

            /// Names the kind of failure, such as `rate_limit`, in case the span fails.
            $vis fn error_type(&self, kind: &'static str) {
                self.0.update(|live| live.error_type = Some(kind.into()));
            }
        }
    };
}

pub(super) use handle;
