//! Trace context in `params._meta`.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::keys;
use crate::record::bounded;
use crate::span::{Caller, Carrier};

pub const META: &str = "_meta";
pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
pub const BAGGAGE: &str = "baggage";

/// Writes the current span's context into a JSON-RPC request, making `params` and `_meta` as
/// needed. Outside any span, or where either is not an object, the request stays as it is.
///
/// ```
/// # fn send(_: &serde_json::Value) -> std::io::Result<String> { Ok(String::new()) }
/// let mut request = serde_json::json!({"id": 1, "method": "tools/call", "params": {"name": "Read"}});
/// turnscope::tool("Read").server("files").trace_blocking(|_| {
///     turnscope::mcp::inject(&mut request);
///     send(&request)
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn inject(request: &mut Value) {
    fn object_at<'a>(
        object: &'a mut Map<String, Value>,
        key: &str,
    ) -> Option<&'a mut Map<String, Value>> {
        let value = object.entry(key).or_insert(Value::Null);
        if value.is_null() {
            *value = Map::new().into();
        }
        value.as_object_mut()
    }
    let is_tool_call = request["method"] == keys::TOOLS_CALL;
    let tool = request["params"]["name"].as_str().filter(|_| is_tool_call);
    if let Some(carrier) = Carrier::current(Some(tool.unwrap_or_default()))
        && let Some(params) = request
            .as_object_mut()
            .and_then(|request| object_at(request, "params"))
        && let Some(meta) = object_at(params, META)
    {
        write(carrier, meta);
    }
}

/// The span that sent a JSON-RPC request, if the request says so in a valid form.
///
/// ```
/// # let request = serde_json::json!({});
/// let caller = turnscope::mcp::extract(&request);
/// turnscope::tool("Read").served_for(caller).trace_blocking(|_| std::fs::read_to_string("Cargo.toml"))?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn extract(request: &Value) -> Option<Caller> {
    read(request["params"][META].as_object()?)
}

pub(super) fn write(carrier: Carrier, meta: &mut Map<String, Value>) {
    meta.insert(TRACEPARENT.into(), carrier.traceparent.into());
    if carrier.tracestate.is_empty() {
        meta.remove(TRACESTATE);
    } else {
        meta.insert(TRACESTATE.into(), carrier.tracestate.into());
    }
}

pub(super) fn read(meta: &Map<String, Value>) -> Option<Caller> {
    let text = |key| meta.get(key).and_then(Value::as_str);
    caller(text(TRACEPARENT), text(TRACESTATE), text(BAGGAGE))
}

pub fn caller(
    traceparent: Option<&str>,
    tracestate: Option<&str>,
    baggage: Option<&str>,
) -> Option<Caller> {
    let mut caller = Caller::parse(traceparent?, tracestate)?;
    let mut members = baggage
        .unwrap_or_default()
        .split(',')
        .filter_map(|member| member.split_once('='));
    if let Some((_, tenant)) = members.find(|(key, _)| key.trim() == keys::TENANT) {
        let tenant = tenant.split(';').next().unwrap_or_default().trim();
        caller.tenant = Some(bounded(&percent_decode_str(tenant).decode_utf8_lossy()));
    }
    Some(caller)
}
