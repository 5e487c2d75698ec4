//! Reads a caller's context from W3C `traceparent` and `tracestate`.
//!
//! Our `tracestate` entry is `turnscope=` and then `key:value` pairs joined by `;`:
//! `p` the span that wrote it, `r` run id, `t` turn, `c` call id, `a` attempt, `f` a file that a
//! side nearer the agent writes to (repeated).

use std::sync::Arc;

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use percent_encoding::percent_decode_str;

use crate::ids::Hex;

pub(crate) const VENDOR: &str = "turnscope";
/// W3C allows 256 characters for a key or a value, and 32 entries.
pub(crate) const MAX_VALUE: usize = 256;
pub(crate) const MAX_ENTRIES: usize = 32;
pub(crate) const MAX_FILES: usize = 4;
/// `sampled` and `random-trace-id`. W3C has a vendor clear the flags that it does not know.
const KNOWN_FLAGS: u8 = 0b11;

/// The span in another process that sent a request, from [`extract`](crate::mcp::extract).
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) ids: SpanContext,
    /// Other vendors' entries, where `ids` cannot hold them all: the SDK refuses some valid keys.
    pub(crate) vendors: Option<Arc<str>>,
    /// From baggage, where the user opted in.
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) run_id: Option<Arc<str>>,
    pub(crate) turn: Option<u32>,
    /// Set if the sender is a turnscope tool span, which has a row for this same call.
    pub(crate) call: Option<CallersCall>,
}

#[derive(Clone, Debug)]
pub(crate) struct CallersCall {
    pub(crate) id: SpanId,
    pub(crate) attempt: Option<u32>,
    pub(crate) files: Vec<String>,
}

impl Caller {
    pub(crate) fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let (trace_id, span_id, flags) = parse_traceparent(traceparent.trim())?;
        let entries = (tracestate.unwrap_or_default().split(','))
            .filter_map(|entry| entry.trim().split_once('='))
            .filter(|(key, value)| is_valid_entry(key, value))
            .take(MAX_ENTRIES);
        let (ours, others): (Vec<_>, Vec<_>) = entries.partition(|(vendor, _)| *vendor == VENDOR);
        let pairs = ours.first().map_or("", |(_, value)| value).split(';');
        let pairs: Vec<_> = pairs.filter_map(|pair| pair.split_at_checked(2)).collect();
        let all = |key: &'static str| {
            (pairs.iter()).filter_map(move |&(name, value)| (name == key).then_some(value))
        };
        let one = |key| all(key).next();
        let id = |key| one(key).and_then(|id| SpanId::from_hex(id).ok());

        let others = others.iter().copied();
        let sdk_takes = |entry: &(&str, &str)| TraceState::from_key_value([*entry]).is_ok();
        let state = TraceState::from_key_value(others.clone().filter(sdk_takes));
        let vendors = others.clone().any(|entry| !sdk_takes(&entry)).then(|| {
            let entries = others.take(MAX_ENTRIES - 1);
            let entries: Vec<_> = entries.map(|(key, value)| [key, value].join("=")).collect();
            entries.join(",").into()
        });
        // A hop that only copies `tracestate` passes on an entry about some other call.
        let call_id = id("c:").filter(|_| id("p:") == Some(span_id));
        Some(Self {
            ids: SpanContext::new(trace_id, span_id, flags, true, state.unwrap_or_default()),
            vendors,
            tenant: None,
            run_id: one("r:").map(|id| percent_decode_str(id).decode_utf8_lossy().into()),
            turn: one("t:").and_then(|turn| turn.parse().ok()),
            call: call_id.map(|id| CallersCall {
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
}

pub(crate) fn traceparent(ids: &SpanContext) -> String {
    let (mut trace_id, mut span_id, mut flags) = (Hex::new(), Hex::new(), Hex::new());
    let trace_id = trace_id.format(&ids.trace_id().to_bytes());
    let span_id = span_id.format(&ids.span_id().to_bytes());
    let flags = flags.format(&[ids.trace_flags().to_u8()]);
    ["00-", trace_id, "-", span_id, "-", flags].concat()
}

fn is_valid_entry(key: &str, value: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    [key, value]
        .map(str::len)
        .iter()
        .all(|len| (1..=MAX_VALUE).contains(len))
        && key.bytes().take(1).all(is_plain)
        && (key.bytes()).all(|byte| is_plain(byte) || b"_-*/@".contains(&byte))
        && (value.bytes()).all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=')
}

/// Stricter than the SDK's propagator, which does not check the lengths of ids.
fn parse_traceparent(text: &str) -> Option<(TraceId, SpanId, TraceFlags)> {
    let mut parts = text.split('-');
    let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let mut hex = |len| (parts.next()).filter(|part| part.len() == len && part.bytes().all(is_hex));
    let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let trace_id = TraceId::from_hex(trace_id).ok()?;
    let span_id = SpanId::from_hex(span_id).ok()?;
    let well_formed = version != "ff" && (version != "00" || parts.next().is_none());
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()? & KNOWN_FLAGS);
    (well_formed && trace_id != TraceId::INVALID && span_id != SpanId::INVALID)
        .then_some((trace_id, span_id, flags))
}
