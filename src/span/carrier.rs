//! A span's context as W3C `traceparent` and `tracestate`, and back.
//!
//! Our `tracestate` entry is `turnscope=` and then `key:value` pairs joined by `;`:
//! `p` the span that wrote it, `r` run id, `t` turn, `c` call id, `a` attempt, `f` a file that a
//! side nearer the agent writes to (repeated).

use std::fmt::Write;
use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::draft::node_around;
use super::handle::Link;
use crate::hex::Hex;
use crate::layer::{Detail, Heritage, Node, Place, RunState};

const VENDOR: &str = "turnscope";
/// W3C allows 256 characters for a value, and 32 entries.
const MAX_VALUE: usize = 256;
const MAX_ENTRIES: usize = 32;
const MAX_FILES: usize = 4;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Carrier {
    pub(crate) traceparent: String,
    /// May be empty.
    pub(crate) tracestate: String,
}

impl Carrier {
    /// Of the current span, whether it is ours or the application's.
    pub(crate) fn current() -> Option<Self> {
        let node = node_around(&tracing::Span::current());
        let ids = Context::map_current(|context| context.span().span_context().clone());
        match node {
            Some(node) if !ids.is_valid() || node.unexported => {
                Some(Self::new(&node.ids, Some(&node)))
            }
            node => ids.is_valid().then(|| Self::new(&ids, node.as_deref())),
        }
    }

    fn new(ids: &SpanContext, node: Option<&Node>) -> Self {
        let span_id = Hex::<16>::new(&ids.span_id().to_bytes());
        let flags = if ids.is_sampled() { "-01" } else { "-00" };
        let traceparent = [
            "00-",
            &Hex::<32>::new(&ids.trace_id().to_bytes()),
            "-",
            &span_id,
            flags,
        ]
        .concat();
        let mut tracestate = node
            .map(|node| own_entry(node, &span_id))
            .unwrap_or_default();
        for (vendor, value) in ids
            .trace_state()
            .into_iter()
            .filter(|(vendor, _)| *vendor != VENDOR)
            .take(MAX_ENTRIES - 1)
        {
            tracestate.extend([
                if tracestate.is_empty() { "" } else { "," },
                vendor,
                "=",
                value,
            ]);
        }
        Self {
            traceparent,
            tracestate,
        }
    }
}

fn own_entry(node: &Node, sender: &str) -> String {
    let mut entry = String::with_capacity(128);
    entry.extend([VENDOR, "=p:", sender]);
    node.update(|live| {
        let Detail::Tool(tool) = &live.detail else {
            return;
        };
        entry.extend([
            ";c:",
            &Hex::<16>::new(&tool.call_id.unwrap_or(node.ids.span_id()).to_bytes()),
        ]);
        if let Some(attempt) = tool.attempt {
            entry.extend([";a:", itoa::Buffer::new().format(attempt)]);
        }
        let callers = tool.callers_files.iter().map(String::as_str);
        let own = node
            .recorder
            .file_fingerprint()
            .filter(|own| !tool.callers_files.iter().any(|file| file == own));
        callers
            .chain(own)
            .take(MAX_FILES)
            .for_each(|file| entry.extend([";f:", file]));
    });
    if let Some(turn) = node.place.turn {
        entry.extend([";t:", itoa::Buffer::new().format(turn)]);
    }
    if let Some(run_id) = node.place.run.as_ref().and_then(|run| run.id.as_deref()) {
        let without = entry.len();
        let _ = write!(entry, ";r:{}", utf8_percent_encode(run_id, ESCAPED));
        if entry.len() > VENDOR.len() + 1 + MAX_VALUE {
            entry.truncate(without);
        }
    }
    entry
}

impl Link {
    pub(crate) fn carrier(&self) -> Option<Carrier> {
        self.0
            .as_deref()
            .map(|node| Carrier::new(&node.ids, Some(node)))
    }
}

/// `TRACEPARENT` and `TRACESTATE` for a subprocess, so that its runs join the current span.
///
/// ```no_run
/// std::process::Command::new("sub-agent").envs(turnscope::trace_env()).status()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn trace_env() -> impl Iterator<Item = (&'static str, String)> {
    Carrier::current().into_iter().flat_map(|carrier| {
        [
            ("TRACEPARENT", carrier.traceparent),
            ("TRACESTATE", carrier.tracestate),
        ]
    })
}

/// The span in another process that sent a request, from [`extract`](crate::mcp::extract).
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) ids: SpanContext,
    /// From baggage, where the user opted in.
    pub(crate) tenant: Option<Arc<str>>,
    run_id: Option<Arc<str>>,
    turn: Option<u32>,
    /// Set if the sender is a turnscope tool span, which has a row for this same call.
    call: Option<Call>,
}

#[derive(Clone, Debug)]
struct Call {
    id: SpanId,
    attempt: Option<u32>,
    files: Vec<String>,
}

impl Caller {
    pub(crate) fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let (trace_id, span_id, flags) = parse_traceparent(traceparent.trim())?;
        let entries = || {
            tracestate
                .unwrap_or_default()
                .split(',')
                .take(MAX_ENTRIES)
                .filter_map(|entry| entry.trim().split_once('='))
        };
        let ours = entries()
            .find(|(vendor, value)| *vendor == VENDOR && value.len() <= MAX_VALUE)
            .map_or("", |(_, value)| value);
        let all = |key: &'static str| {
            ours.split(';')
                .filter_map(move |pair| pair.strip_prefix(key))
        };
        let one = |key| all(key).next();
        // A hop that only copies `tracestate` passes on an entry about some other call.
        let direct = one("p:").and_then(|id| SpanId::from_hex(id).ok()) == Some(span_id);
        let call_id = one("c:")
            .filter(|_| direct)
            .and_then(|id| SpanId::from_hex(id).ok());
        let others = TraceState::from_key_value(entries().filter(|(vendor, _)| *vendor != VENDOR))
            .unwrap_or_default();
        Some(Self {
            ids: SpanContext::new(trace_id, span_id, flags, true, others),
            tenant: None,
            run_id: one("r:").map(|id| percent_decode_str(id).decode_utf8_lossy().into()),
            turn: one("t:").and_then(|turn| turn.parse().ok()),
            call: call_id.map(|id| Call {
                id,
                attempt: one("a:").and_then(|attempt| attempt.parse().ok()),
                files: all("f:")
                    .filter(|file| file.bytes().all(|byte| byte.is_ascii_hexdigit()))
                    .take(MAX_FILES)
                    .map(str::to_owned)
                    .collect(),
            }),
        })
    }

    /// The caller's ids, to make it the parent of a span of your own.
    pub fn span_context(&self) -> &SpanContext {
        &self.ids
    }

    pub(crate) fn has_run(&self) -> bool {
        self.run_id.is_some()
    }

    /// Puts the receiving span into the caller's run and call.
    pub(super) fn place(&mut self, place: &mut Place, detail: &mut Detail) {
        if place.run.is_none() && (self.run_id.is_some() || self.tenant.is_some()) {
            let heritage = Heritage {
                tenant: self.tenant.take(),
                ..Heritage::default()
            };
            place.run = Some(Arc::new(RunState {
                id: self.run_id.take(),
                heritage,
                ..RunState::default()
            }));
            place.turn = self.turn;
        }
        // A proxy's own run is in another trace, so it is no ancestor.
        place.ancestor_id = None;
        if let (Some(call), Detail::Tool(tool)) = (self.call.take(), detail) {
            place.ancestor_id = Some(self.ids.span_id());
            (tool.call_id, tool.attempt, tool.callers_files) =
                (Some(call.id), call.attempt, call.files);
        }
    }
}

/// Stricter than the SDK's propagator, which does not check the lengths of ids.
fn parse_traceparent(text: &str) -> Option<(TraceId, SpanId, TraceFlags)> {
    let mut parts = text.split('-');
    let mut hex = |len| {
        parts.next().filter(|part| {
            part.len() == len
                && part
                    .bytes()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        })
    };
    let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let (trace_id, span_id) = (
        TraceId::from_hex(trace_id).ok()?,
        SpanId::from_hex(span_id).ok()?,
    );
    let well_formed = version != "ff" && (version != "00" || parts.next().is_none());
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    (well_formed && trace_id != TraceId::INVALID && span_id != SpanId::INVALID)
        .then_some((trace_id, span_id, flags))
}
