//! The JSON that Jaeger's page downloads, as OTLP JSON.

use serde_json::{Value, json};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `traces` is the file's `data`.
pub(super) fn to_otlp(traces: &Value) -> Value {
    let spans = items(traces)
        .flat_map(|trace| items(&trace["spans"]).map(move |span| resource(trace, span)));
    json!({"resourceSpans": spans.collect::<Vec<_>>()})
}

fn resource(trace: &Value, span: &Value) -> Value {
    let tag = |key: &str| {
        items(&span["tags"])
            .find(|tag| tag["key"] == key)
            .map(|tag| &tag["value"])
    };
    let id = |id: &Value, digits: usize| id.as_str().map(|id| format!("{id:0>digits$}"));
    let nanos = |micros: &Value| micros.as_u64().unwrap_or(0).saturating_mul(1000);
    let parent = items(&span["references"]).find(|reference| reference["refType"] == "CHILD_OF");
    let event = |log: &Value| {
        let name = items(&log["fields"])
            .find(|field| field["key"] == "event")
            .map(|field| &field["value"]);
        json!({"name": name, "timeUnixNano": nanos(&log["timestamp"]), "attributes": attributes(&log["fields"])})
    };
    let has_failed = tag("error").is_some_and(|error| *error == true || error == "true");
    let process = &trace["processes"][span["processID"].as_str().unwrap_or_default()];
    let service = json!([{"key": "service.name", "value": process["serviceName"]}]);
    let converted = json!({
        "traceId": id(&span["traceID"], 32),
        "spanId": id(&span["spanID"], 16),
        "parentSpanId": parent.and_then(|parent| id(&parent["spanID"], 16)),
        "name": span["operationName"],
        "kind": tag("span.kind").and_then(Value::as_str).map(|kind| format!("SPAN_KIND_{}", kind.to_uppercase())),
        "startTimeUnixNano": nanos(&span["startTime"]),
        "endTimeUnixNano": nanos(&span["startTime"]).saturating_add(nanos(&span["duration"])),
        "attributes": attributes(&span["tags"]),
        "events": items(&span["logs"]).map(event).collect::<Vec<_>>(),
        "status": {"code": if has_failed { 2 } else { 0 }},
    });
    let scope = json!({"name": tag("otel.scope.name").or(tag("otel.library.name"))});
    json!({"resource": {"attributes": attributes(&service)}, "scopeSpans": [{"scope": scope, "spans": [converted]}]})
}

/// The receiver reads a number from its text as well.
fn attributes(tags: &Value) -> Vec<Value> {
    let attribute = |tag: &Value| {
        let text = tag["value"]
            .as_str()
            .map_or_else(|| tag["value"].to_string(), str::to_owned);
        json!({"key": tag["key"], "value": {"stringValue": text}})
    };
    items(tags)
        .filter(|tag| !tag["value"].is_null())
        .map(attribute)
        .collect()
}
