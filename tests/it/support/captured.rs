//! Looks into the rows and spans that a test captured.

use opentelemetry::Value as Attribute;
use opentelemetry_sdk::trace::SpanData;
use serde_json::Value;

/// The tool rows that one side wrote, in the file's order.
pub(crate) fn rows(events: &str, side: &str) -> Vec<Value> {
    let rows = events
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row["mcp_method"] == "tools/call" && row["side"] == side)
        .collect()
}

/// Those rows as `tool:channel`.
pub(crate) fn outcomes(events: &str, side: &str) -> Vec<String> {
    let describe = |row: &Value| {
        format!(
            "{}:{}",
            row["tool"].as_str().unwrap(),
            row["error_channel"].as_str().unwrap_or("ok")
        )
    };
    rows(events, side).iter().map(describe).collect()
}

/// The only span with this name.
pub(crate) fn named<'a>(spans: &'a [SpanData], name: &str) -> &'a SpanData {
    let found: Vec<_> = spans.iter().filter(|span| span.name == name).collect();
    assert_eq!(
        found.len(),
        1,
        "{name} among {:?}",
        spans.iter().map(|span| &span.name).collect::<Vec<_>>()
    );
    found[0]
}

pub(crate) fn attribute(span: &SpanData, key: &str) -> Option<Attribute> {
    let mut values = span
        .attributes
        .iter()
        .filter(|pair| pair.key.as_str() == key);
    let value = values.next().map(|pair| pair.value.clone());
    assert!(values.next().is_none(), "{key} is on {} twice", span.name);
    value
}

#[track_caller]
pub(crate) fn assert_child_of(spans: &[SpanData], child: &str, parent: &str) {
    let (child, parent) = (named(spans, child), &named(spans, parent).span_context);
    assert_eq!(
        (child.span_context.trace_id(), child.parent_span_id),
        (parent.trace_id(), parent.span_id())
    );
}
