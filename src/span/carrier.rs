//! Writes a span's context as W3C `traceparent` and `tracestate`, in the form that `Caller` reads.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::handle::RawHandle;
use super::parent::live_around;
use crate::ids::Hex;
use crate::layer::LiveSpan;
use crate::propagation::{MAX_ENTRIES, MAX_FILES, MAX_VALUE, VENDOR, traceparent};
use crate::record::Detail;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Carrier {
    pub(crate) traceparent: String,
    /// May be empty.
    pub(crate) tracestate: String,
}

impl Carrier {
    /// Of the current span, whether it is ours or the application's. A request for `tool` is the
    /// call of a tool span around it only if that has the same name.
    pub(crate) fn current(tool: Option<&str>) -> Option<Self> {
        let live = live_around(&tracing::Span::current());
        Context::map_current(|context| {
            let span = context.span();
            let ids = match &live {
                Some(live) if !span.span_context().is_valid() || live.is_hidden => {
                    &live.position.ids
                }
                _ => span.span_context(),
            };
            ids.is_valid()
                .then(|| Self::new(ids, live.as_deref(), tool))
        })
    }

    fn new(ids: &SpanContext, live: Option<&LiveSpan>, tool: Option<&str>) -> Self {
        let mut digits = Hex::new();
        let span_id = &*digits.format(&ids.span_id().to_bytes());
        let ours = live.map(|live| own_entry(live, span_id, tool));
        let mut tracestate = ours.unwrap_or_default();
        if let Some(vendors) = live.and_then(|live| live.vendors.as_deref()) {
            tracestate.extend([",", vendors]);
        } else {
            let others = (ids.trace_state().into_iter()).filter(|(vendor, _)| *vendor != VENDOR);
            for (vendor, value) in others.take(MAX_ENTRIES - 1) {
                let comma = if tracestate.is_empty() { "" } else { "," };
                tracestate.extend([comma, vendor, "=", value]);
            }
        }
        Self {
            traceparent: traceparent(ids),
            tracestate,
        }
    }
}

fn own_entry(live: &LiveSpan, sender: &str, tool: Option<&str>) -> String {
    let mut entry = String::with_capacity(128);
    entry.extend([VENDOR, "=p:", sender]);
    live.update(|state| {
        let Detail::ToolCall(call) = &state.detail else {
            return;
        };
        if tool.is_some_and(|tool| tool != call.name) {
            return;
        }
        let call_id = call.call_id.unwrap_or(live.position.ids.span_id());
        entry.extend([";c:", Hex::new().format(&call_id.to_bytes())]);
        if let Some(attempt) = call.attempt {
            entry.extend([";a:", itoa::Buffer::new().format(attempt)]);
        }
        let callers = call.callers_files.iter().map(String::as_str);
        let own = live.tracker.recorder.file_fingerprint();
        let own = own.filter(|own| callers.clone().all(|file| file != *own));
        for file in callers.chain(own).take(MAX_FILES) {
            entry.extend([";f:", file]);
        }
    });
    if let Some(turn) = live.position.turn {
        entry.extend([";t:", itoa::Buffer::new().format(turn)]);
    }
    if let Some(run_id) = live.position.run_id() {
        let without = entry.len();
        entry.push_str(";r:");
        entry.extend(utf8_percent_encode(run_id, ESCAPED));
        if entry.len() > VENDOR.len() + 1 + MAX_VALUE {
            entry.truncate(without);
        }
    }
    entry
}

impl RawHandle {
    #[cfg(any(feature = "rmcp", feature = "cli"))]
    pub(crate) fn carrier(&self) -> Option<Carrier> {
        let live = self.0.as_deref()?;
        Some(Carrier::new(&live.position.ids, Some(live), None))
    }
}

/// `TRACEPARENT` and `TRACESTATE` for a subprocess, so that its runs join the current span.
///
/// ```no_run
/// std::process::Command::new("sub-agent").envs(turnscope::trace_env()).status()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn trace_env() -> impl Iterator<Item = (&'static str, String)> {
    Carrier::current(None).into_iter().flat_map(|carrier| {
        [
            ("TRACEPARENT", carrier.traceparent),
            ("TRACESTATE", carrier.tracestate),
        ]
    })
}
