//! Clears spans of content and secrets before they are encoded, sent or spooled.

use std::borrow::Cow;
use std::collections::HashSet;

use opentelemetry::trace::{Event, Link, Status};
use opentelemetry::{Array, InstrumentationScope, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanLimits};

use super::annotations::Annotations;
use super::detail::Detail;
use super::ended::{Ended, scope};
use crate::keys;
use crate::redact::{Harmless, Redactor, is_content_event, is_content_key, is_secret_name};

pub(crate) struct Scrubber {
    pub(crate) redactor: Redactor,
    pub(crate) capture_content: bool,
    pub(crate) limits: SpanLimits,
    value_length_limit: Option<usize>,
    scope: InstrumentationScope,
    harmless: Harmless,
}

/// In what respect a key is harmless.
#[derive(Hash)]
enum Question {
    Kept,
    Number,
    Text,
}

impl Scrubber {
    pub(crate) fn new(
        redactor: Redactor,
        capture_content: bool,
        limits: SpanLimits,
        value_length_limit: Option<usize>,
    ) -> Self {
        Self {
            redactor,
            capture_content,
            limits,
            value_length_limit,
            scope: scope(),
            harmless: Harmless::new(),
        }
    }

    /// The span as it may leave the process. A record's typed fields are never scanned.
    pub(crate) fn export(&self, ended: Ended) -> SpanData {
        let mut span = match ended {
            Ended::Record(record) if matches!(record.detail, Detail::Application(_)) => {
                record.into_span(self.scope.clone())
            }
            Ended::Record(mut record) => {
                self.annotations(&mut record.annotations);
                return self.limit(record.into_span(self.scope.clone()));
            }
            Ended::Span(mut span) => {
                // The SDK keeps every value of a key, and OTLP wants the last one alone.
                let mut seen = HashSet::new();
                span.attributes.reverse();
                span.attributes.retain(|pair| seen.insert(pair.key.clone()));
                span.attributes.reverse();
                *span
            }
        };
        if !is_named_by_id(&span) {
            self.text(&mut span.name);
        }
        let is_error_type = |text: &str| {
            let is_it = |pair: &KeyValue| pair.key.as_str() == keys::ERROR_TYPE;
            (span.attributes.iter()).any(|pair| is_it(pair) && pair.value.as_str() == text)
        };
        if let Status::Error { description } = &mut span.status
            && !is_error_type(description)
        {
            self.text(description);
        }
        move_totals(&mut span.attributes);
        let (events, links) = (&mut span.events.events, &mut span.links.links);
        self.parts(&mut span.attributes, events, links);
        self.limit(span)
    }

    pub(crate) fn annotations(&self, annotations: &mut Annotations) {
        let Annotations { events, links, .. } = annotations;
        let (events, links) = (&mut events.events, &mut links.links);
        self.parts(&mut annotations.attributes, events, links);
        annotations.name.iter_mut().for_each(|name| self.text(name));
    }

    /// Sets an attribute of an open span, unless it is content that would be removed anyway.
    pub(crate) fn admit(&self, mut attribute: KeyValue, annotations: &mut Annotations) {
        if self.drops(&attribute) {
            return;
        }
        self.cut_if_huge(&mut attribute);
        annotations.set(attribute, &self.limits);
    }

    fn drops(&self, attribute: &KeyValue) -> bool {
        let is_text = matches!(attribute.value, Value::String(_) | Value::Array(_));
        let key = attribute.key.as_str();
        let is_kept = || !is_content_key(key) || is_identifier(key);
        is_text && !self.capture_content && !self.harmless.check((Question::Kept, key), is_kept)
    }

    pub(crate) fn admit_event(&self, mut event: Event, annotations: &mut Annotations) {
        if self.drops_event(&event) {
            return;
        }
        if event.name.len() > self.redactor.window() {
            self.text(&mut event.name);
        }
        event
            .attributes
            .iter_mut()
            .for_each(|field| self.cut_if_huge(field));
        annotations.add_event(event, &self.limits);
    }

    /// A huge text is redacted and cut at once, so that it does not fill the queue.
    fn cut_if_huge(&self, attribute: &mut KeyValue) {
        let window = self.redactor.window();
        if matches!(&attribute.value, Value::String(text) if text.as_str().len() > window) {
            self.value(attribute);
        }
    }

    fn drops_event(&self, event: &Event) -> bool {
        let is_name = |pair: &&KeyValue| matches!(pair.key.as_str(), "event.name" | "target");
        let mut names = event.attributes.iter().filter(is_name);
        !self.capture_content
            && (is_content_event(&event.name)
                || names.any(|pair| is_content_event(&pair.value.as_str())))
    }

    pub(crate) fn attributes(&self, attributes: &mut Vec<KeyValue>) {
        attributes.retain(|attribute| !self.drops(attribute));
        for attribute in attributes {
            let key = attribute.key.as_str();
            // `tracing-opentelemetry` exports a `u64` as a string, which backends do not add up.
            if let Value::String(text) = &attribute.value
                && key.contains("usage.")
                && key.ends_with("tokens")
                && let Ok(tokens) = text.as_str().parse()
            {
                attribute.value = Value::I64(tokens);
            } else if !is_identifier(key) {
                self.value(attribute);
            }
        }
    }

    fn parts(&self, attributes: &mut Vec<KeyValue>, events: &mut Vec<Event>, links: &mut [Link]) {
        // The application's own layer passes rmcp's events on; ours does not.
        let is_rmcp = |pair: &KeyValue| {
            pair.key.as_str() == "target" && keys::is_rmcp_target(&pair.value.as_str())
        };
        events.retain(|event| !event.attributes.iter().any(is_rmcp) && !self.drops_event(event));
        for event in events {
            self.text(&mut event.name);
            self.attributes(&mut event.attributes);
        }
        for link in links {
            self.attributes(&mut link.attributes);
        }
        self.attributes(attributes);
    }

    fn value(&self, attribute: &mut KeyValue) {
        let key = attribute.key.as_str();
        let texts: &mut [StringValue] = match &mut attribute.value {
            Value::String(text) => std::slice::from_mut(text),
            Value::Array(Array::String(texts)) => texts,
            Value::Bool(_) => return,
            number => {
                if !self
                    .harmless
                    .check((Question::Number, key), || !is_secret_name(key))
                {
                    *number = self.redactor.marker().into();
                }
                return;
            }
        };
        for text in texts {
            if let Some(clean) = self.changed(key, text.as_str()) {
                *text = clean.into();
            }
        }
    }

    fn text(&self, text: &mut Cow<'static, str>) {
        if let Some(clean) = self.changed("", text) {
            *text = clean.into();
        }
    }

    /// The redacted text, if it is not the same.
    fn changed(&self, key: &str, text: &str) -> Option<String> {
        let mut clean = None;
        self.harmless.check((Question::Text, key, text), || {
            if let Cow::Owned(changed) = self.redactor.clean_field(key, text) {
                clean = Some(changed);
            }
            clean.is_none()
        });
        clean
    }

    /// The limit applies last, and never pushes out our attributes or the conventions'.
    fn limit(&self, mut span: SpanData) -> SpanData {
        let limit = self.limits.max_attributes_per_span as usize;
        if span.attributes.len() > limit {
            let is_ours = |key: &str| {
                let prefixes = ["turnscope.", "gen_ai.usage.", "gen_ai.response.", "rpc."];
                is_identifier(key) || prefixes.iter().any(|prefix| key.starts_with(prefix))
            };
            (span.attributes).sort_by_key(|pair| !is_ours(pair.key.as_str()));
            let excess = span.attributes.split_off(limit).len() as u32;
            span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(excess);
        }
        if let Some(characters) = self.value_length_limit {
            let of_events = span
                .events
                .events
                .iter_mut()
                .map(|event| &mut event.attributes);
            let of_links = span.links.links.iter_mut().map(|link| &mut link.attributes);
            let all = of_events.chain(of_links).chain([&mut span.attributes]);
            all.flatten()
                .for_each(|pair| truncate(&mut pair.value, characters));
        }
        span
    }
}

/// Cuts names and ids too, as OpenTelemetry's length limit does.
fn truncate(value: &mut Value, characters: usize) {
    let texts: &mut [StringValue] = match value {
        Value::String(text) => std::slice::from_mut(text),
        Value::Array(Array::String(texts)) => texts,
        _ => return,
    };
    for text in texts {
        if let Some((end, _)) = text.as_str().char_indices().nth(characters) {
            *text = text.as_str()[..end].to_owned().into();
        }
    }
}

/// Whether the name is one of ours, which holds a tool's name at most and no free text.
fn is_named_by_id(span: &SpanData) -> bool {
    let name = (span.name.strip_prefix("tool.")).or_else(|| span.name.strip_prefix("tools/call "));
    let is_tool = |pair: &KeyValue| pair.key.as_str() == keys::TOOL_NAME;
    name.is_some_and(|name| {
        (span.attributes.iter()).any(|pair| is_tool(pair) && pair.value.as_str() == name)
    })
}

/// Backends add usage up over a trace, so a parent's totals leave the usage keys.
fn move_totals(attributes: &mut Vec<KeyValue>) {
    let is_mark = |pair: &KeyValue| pair.key.as_str() == keys::USAGE_IS_TOTAL;
    let Some(mark) = attributes.iter().position(is_mark) else {
        return;
    };
    attributes.remove(mark);
    for attribute in attributes {
        if let Some(part) = attribute.key.as_str().strip_prefix(keys::USAGE_PREFIX) {
            attribute.key = format!("gen_ai.aggregated_usage.{part}").into();
        }
    }
}

/// Identifiers must arrive as they are, also where a framework or another provider sets them.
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
            | keys::RESPONSE_ID
            | keys::RESPONSE_MODEL
            | keys::FINISH_REASONS
            | keys::AGENT_NAME
            | keys::CONVERSATION_ID
            | keys::USER_ID
            | keys::ERROR_TYPE
    )
}
