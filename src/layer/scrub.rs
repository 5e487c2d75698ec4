//! Clears ended spans of content and secrets before they are encoded, sent or spooled.

use std::borrow::Cow;

use opentelemetry::trace::{Event, Status};
use opentelemetry::{Array, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::SpanData;

use super::Recorder;
use super::filter::is_rmcp;
use crate::keys;
use crate::redact::{Redactor, is_content_event, is_content_key, is_secret_name};

pub(crate) fn scrub(recorder: &Recorder, span: &mut SpanData) {
    let redactor = &recorder.redactor;
    // The application's own layer passes rmcp's events on; ours does not.
    span.events.events.retain(|event| {
        !event
            .attributes
            .iter()
            .any(|pair| pair.key.as_str() == "target" && is_rmcp(&pair.value.as_str()))
    });
    if !recorder.capture_content {
        span.events.events.retain(|event| !is_content(event));
    }
    for event in &mut span.events.events {
        clean_in_place(redactor, &mut event.name);
    }
    if !has_our_name(span) {
        clean_in_place(redactor, &mut span.name);
    }
    if let Status::Error { description } = &mut span.status {
        clean_in_place(redactor, description);
    }
    keep_last_of_each_key(&mut span.attributes);
    let of_events = span
        .events
        .events
        .iter_mut()
        .map(|event| &mut event.attributes);
    let of_links = span.links.links.iter_mut().map(|link| &mut link.attributes);
    for attributes in std::iter::once(&mut span.attributes)
        .chain(of_events)
        .chain(of_links)
    {
        attributes.retain_mut(|attribute| scrub_attribute(recorder, attribute));
    }
}

fn is_content(event: &Event) -> bool {
    let is_name = |pair: &&KeyValue| matches!(pair.key.as_str(), "event.name" | "target");
    let mut names = event.attributes.iter().filter(is_name);
    is_content_event(&event.name) || names.any(|pair| is_content_event(&pair.value.as_str()))
}

/// Such a name holds no free text.
fn has_our_name(span: &SpanData) -> bool {
    let is_tool = |name| {
        let is_named =
            |pair: &KeyValue| pair.key.as_str() == keys::TOOL_NAME && pair.value.as_str() == name;
        span.attributes.iter().any(is_named)
    };
    [keys::RUN_SPAN, keys::TURN_SPAN, keys::MODEL_SPAN].contains(&&*span.name)
        || [keys::TOOL_SPAN_PREFIX, keys::SERVED_SPAN_PREFIX]
            .iter()
            .any(|prefix| span.name.strip_prefix(prefix).is_some_and(is_tool))
}

/// OTLP wants each key once, but the SDK keeps every value: rig records a stream's tokens twice.
fn keep_last_of_each_key(attributes: &mut Vec<KeyValue>) {
    for index in (0..attributes.len()).rev() {
        let key = attributes[index].key.as_str();
        if attributes[index + 1..]
            .iter()
            .any(|later| later.key.as_str() == key)
        {
            attributes.remove(index);
        }
    }
}

/// Says whether to keep the attribute.
fn scrub_attribute(recorder: &Recorder, attribute: &mut KeyValue) -> bool {
    let key = attribute.key.as_str();
    if is_identifier(key) {
        return true;
    }
    let is_text = matches!(attribute.value, Value::String(_) | Value::Array(_));
    if is_text && !recorder.capture_content && is_content_key(key) {
        return false;
    }
    // `tracing-opentelemetry` exports a `u64` as a string, which backends do not add up.
    if key.starts_with(keys::USAGE_PREFIX)
        && let Ok(tokens) = attribute.value.as_str().parse()
    {
        attribute.value = Value::I64(tokens);
    }
    clean_value(&recorder.redactor, attribute);
    true
}

/// Identifiers must arrive as they are.
fn is_identifier(key: &str) -> bool {
    matches!(
        key,
        keys::RUN_ID
            | keys::TENANT
            | keys::SERVER
            | keys::OUTCOME
            | keys::PURPOSE
            | keys::PROMPT_SHA
            | keys::TOOLS_SHA
            | keys::REQUEST_ID
            | keys::PROTOCOL_VERSION
            | keys::TRANSPORT
            | keys::OPERATION
            | keys::TOOL_NAME
            | keys::TOOL_CALL_ID
            | keys::MCP_METHOD
            | keys::PROVIDER
            | keys::REQUEST_MODEL
            | keys::RESPONSE_MODEL
            | keys::FINISH_REASONS
            | keys::AGENT_NAME
            | keys::CONVERSATION_ID
            | keys::USER_ID
    )
}

pub(crate) fn clean_value(redactor: &Redactor, attribute: &mut KeyValue) {
    let texts: &mut [StringValue] = match &mut attribute.value {
        Value::String(text) => std::slice::from_mut(text),
        Value::Array(Array::String(texts)) => texts,
        Value::Bool(_) => return,
        number => {
            if is_secret_name(attribute.key.as_str()) {
                *number = redactor.marker().into();
            }
            return;
        }
    };
    for text in texts {
        if let Cow::Owned(clean) = redactor.clean_field(attribute.key.as_str(), text.as_str()) {
            *text = clean.into();
        }
    }
}

fn clean_in_place(redactor: &Redactor, text: &mut Cow<'static, str>) {
    if !text.is_empty()
        && let Cow::Owned(clean) = redactor.clean(text)
    {
        *text = clean.into();
    }
}
