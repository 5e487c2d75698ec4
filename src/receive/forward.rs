//! What is exported of a received span besides its typed fields.
//!
//! Libraries put prompts under any key, in events and in status messages, so no list of content
//! keys would be complete. Only what is known to hold none goes on.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, Status};
use opentelemetry::{KeyValue, Value};
use opentelemetry_proto::tonic::common::v1::{self as otlp, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;

use crate::adopt::received::{Received, Role, is_word, text};
use crate::keys;
use crate::record::{Annotations, Outcome, Scrubber, bounded};

/// The `service.name` that the span came with. All spans leave under the run's.
const SOURCE_SERVICE: &str = "turnscope.source.service";

fn is_free_of_content(key: &str) -> bool {
    matches!(
        key,
        keys::AGENT_NAME
            | keys::CONVERSATION_ID
            | keys::MCP_METHOD
            | keys::PROTOCOL_VERSION
            | keys::REQUEST_ID
            | keys::TRANSPORT
            | "code.function.name"
            | "db.operation.name"
            | "db.system.name"
            | "gen_ai.request.max_tokens"
            | "gen_ai.request.temperature"
            | "gen_ai.request.top_p"
            | "http.method"
            | "http.request.method"
            | "http.response.status_code"
            | "http.route"
            | "http.status_code"
            | "rpc.method"
            | "rpc.system"
            | "server.address"
            | "server.port"
            | "session.id"
    )
}

pub(super) fn time(nanos: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}

pub(super) fn annotations(
    span: &Span,
    received: &Received,
    service: Option<&str>,
    scrubber: &Scrubber,
) -> Box<Annotations> {
    let mut annotations = Box::<Annotations>::default();
    let is_recorded = matches!(received.role, Role::Recorded(..));
    let keeps_all = is_recorded || scrubber.capture_content;
    // A span that merges into another must not pass for a call of its own in the backend.
    let is_counted = |key: &str| {
        let prefixes = [
            keys::USAGE_PREFIX,
            "llm.token_count.",
            keys::OPERATION,
            "openinference.span.kind",
        ];
        prefixes.iter().any(|prefix| key.starts_with(prefix))
    };
    let is_kept =
        |key: &str| is_recorded || is_free_of_content(key) || (keeps_all && !is_counted(key));
    let kept = span.attributes.iter().filter(|pair| is_kept(&pair.key));
    let service = service.map(|service| KeyValue::new(SOURCE_SERVICE, bounded::<String>(service)));
    for attribute in kept.filter_map(attribute).chain(service) {
        scrubber.admit(attribute, &mut annotations);
    }
    for event in span.events.iter().filter(|_| keeps_all) {
        let attributes = event.attributes.iter().filter_map(attribute).collect();
        let event = Event::new(
            event.name.clone(),
            time(event.time_unix_nano),
            attributes,
            0,
        );
        annotations.add_event(event, &scrubber.limits);
    }
    annotations.name = Some(
        match keeps_all {
            true => bounded(&span.name),
            false => name_without_content(span),
        }
        .into(),
    );
    if received.outcome != Outcome::Ok {
        annotations.status = Status::error(received.error_type.clone().unwrap_or_default());
    }
    annotations
}

/// Programs format their data into names. The conventions' names are an operation and a target,
/// such as `GET /users/{id}`. The target is kept if an attribute shows that it is no content.
fn name_without_content(span: &Span) -> String {
    let end = span.name.replace("::", "__").find([' ', ':']);
    let (operation, rest) = span.name.split_at(end.unwrap_or(span.name.len()));
    let target = rest.trim_start_matches([' ', ':']);
    let is_target = |pair: &otlp::KeyValue| {
        let key = pair.key.as_str();
        (is_free_of_content(key) || key == keys::REQUEST_MODEL || key == keys::TOOL_NAME)
            && pair
                .value
                .as_ref()
                .and_then(text)
                .is_some_and(|text| text == target)
    };
    if !operation.split('/').all(is_word) {
        "…".into()
    } else if target.is_empty() || span.attributes.iter().any(is_target) {
        bounded(&span.name)
    } else {
        bounded(&format!("{operation} …"))
    }
}

fn attribute(pair: &otlp::KeyValue) -> Option<KeyValue> {
    let any = pair.value.as_ref()?;
    let as_text = |any| text(any).map(|text| text.into_owned().into());
    let is_text =
        |item: &otlp::AnyValue| matches!(item.value, Some(any_value::Value::StringValue(_)));
    let value = match any.value.as_ref()? {
        any_value::Value::BoolValue(flag) => Value::Bool(*flag),
        any_value::Value::IntValue(number) => Value::I64(*number),
        any_value::Value::DoubleValue(number) => Value::F64(*number),
        any_value::Value::ArrayValue(list) if list.values.iter().all(is_text) => Value::Array(
            opentelemetry::Array::String(list.values.iter().filter_map(as_text).collect()),
        ),
        _ => Value::String(as_text(any)?),
    };
    Some(KeyValue::new(pair.key.clone(), value))
}
