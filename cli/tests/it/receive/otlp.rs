//! OTLP made to order, as JSON. Times are in milliseconds.

use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde_json::{Value, json};

fn nanos(ms: u64) -> String {
    (1_800_000_000_000_000_000 + ms * 1_000_000).to_string()
}

fn attributes(attributes: &Value) -> Vec<Value> {
    let value = |value: &Value| match value {
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) => json!({"intValue": number.to_string()}),
        text => json!({"stringValue": text}),
    };
    let pairs = attributes.as_object().unwrap().iter();
    pairs
        .map(|(key, given)| json!({"key": key, "value": value(given)}))
        .collect()
}

/// Spans with the same hundreds in their ids are in one trace. A parent of 0 is none.
pub(super) fn span(
    name: &str,
    (id, parent): (u64, u64),
    (start, end): (u64, u64),
    keys: Value,
) -> Value {
    json!({
        "name": name,
        "traceId": format!("{:032x}", 1 + id / 100),
        "spanId": format!("{id:016x}"),
        "parentSpanId": if parent == 0 { String::new() } else { format!("{parent:016x}") },
        "startTimeUnixNano": nanos(start),
        "endTimeUnixNano": nanos(end),
        "attributes": attributes(&keys),
    })
}

pub(super) fn agent(name: &str, ids: (u64, u64), time: (u64, u64)) -> Value {
    let keys = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "gen_ai.usage.input_tokens": 999_999});
    span("invoke_agent", ids, time, keys)
}

/// A call that answers with 10 tokens.
pub(super) fn chat(input_tokens: u64, ids: (u64, u64), time: (u64, u64)) -> Value {
    let keys = json!({
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-5",
        "gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": 10,
    });
    span("chat gpt-5", ids, time, keys)
}

pub(super) fn tool(name: &str, ids: (u64, u64), time: (u64, u64)) -> Value {
    let keys = json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": r#"{"path":"a"}"#});
    span("execute_tool", ids, time, keys)
}

pub(super) fn with(mut span: Value, keys: Value) -> Value {
    span["attributes"]
        .as_array_mut()
        .unwrap()
        .extend(attributes(&keys));
    span
}

pub(super) fn failed(mut span: Value, message: &str) -> Value {
    span["status"] = json!({"code": 2, "message": message});
    span
}

pub(super) fn served(mut span: Value) -> Value {
    span["kind"] = 2.into();
    span
}

/// Two turns, with a good and a failing tool call. Children come before their parent.
pub(super) fn small_run() -> Vec<Value> {
    vec![
        chat(100, (2, 1), (0, 10)),
        tool("read", (3, 1), (11, 12)),
        failed(tool("write", (4, 1), (13, 14)), "the disk is full"),
        chat(200, (5, 1), (15, 20)),
        agent("planner", (1, 0), (0, 21)),
    ]
}

pub(super) const SMALL_RUN: &str = "turn[model:100 read write!tool_result] turn[model:200]";

pub(super) fn log(event: &str, at: u64, keys: Value) -> Value {
    with(
        json!({"observedTimeUnixNano": nanos(at), "attributes": attributes(&keys)}),
        json!({"event.name": event}),
    )
}

pub(super) fn traces(library: &str, spans: &[Value]) -> Value {
    json!({"resourceSpans": [{"scopeSpans": [{"scope": {"name": library}, "spans": spans}]}]})
}

pub(super) fn logs(library: &str, records: &[Value]) -> Value {
    json!({"resourceLogs": [{"scopeLogs": [{"scope": {"name": library}, "logRecords": records}]}]})
}

pub(super) fn protobuf(message: &Value) -> Vec<u8> {
    match message.get("resourceLogs") {
        Some(_) => serde_json::from_value::<LogsData>(message.clone())
            .unwrap()
            .encode_to_vec(),
        None => serde_json::from_value::<TracesData>(message.clone())
            .unwrap()
            .encode_to_vec(),
    }
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packer, bytes).unwrap();
    packer.finish().unwrap()
}
