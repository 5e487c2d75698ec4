//! What a span holds besides its typed fields: whatever came through the OpenTelemetry API.

use std::borrow::Cow;

use opentelemetry::trace::{Event, Link, Status};
use opentelemetry::{Array, KeyValue, Value};
use opentelemetry_sdk::trace::{SpanEvents, SpanLimits, SpanLinks};

use crate::keys;

/// How many attributes an open span holds beyond its limit, which applies when it is exported.
const SPARE_ATTRIBUTES: usize = 1024;

/// Its text is as the application gave it, until a `Scrubber` has been through it.
#[derive(Debug, Default)]
pub(crate) struct Annotations {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) status: Status,
    /// The text of the error that ended the span. It is content, and set only where that is wanted.
    pub(crate) error_text: Option<String>,
    /// Each key once, with its last value.
    pub(crate) attributes: Vec<KeyValue>,
    pub(crate) dropped_attributes: u32,
    pub(crate) events: SpanEvents,
    pub(crate) links: SpanLinks,
}

impl Annotations {
    pub(crate) fn set(&mut self, attribute: KeyValue, limits: &SpanLimits) {
        let room = limits.max_attributes_per_span as usize + SPARE_ATTRIBUTES;
        if let Some(old) = (self.attributes.iter_mut()).find(|old| old.key == attribute.key) {
            *old = attribute;
        } else if self.attributes.len() < room {
            self.attributes.push(attribute);
        } else {
            self.dropped_attributes = self.dropped_attributes.saturating_add(1);
        }
    }

    pub(crate) fn add_event(&mut self, mut event: Event, limits: &SpanLimits) {
        // An evaluation comes last, when a long log has used up the room.
        let share = 1 + usize::from(event.name == keys::EVALUATION_EVENT);
        if self.events.len() < share * limits.max_events_per_span as usize {
            let room = limits.max_attributes_per_event as usize;
            event.dropped_attributes_count = event.attributes.len().saturating_sub(room) as u32;
            event.attributes.truncate(room);
            self.events.events.push(event);
        } else {
            self.events.dropped_count = self.events.dropped_count.saturating_add(1);
        }
    }

    pub(crate) fn add_link(&mut self, link: Link, limits: &SpanLimits) {
        if self.links.len() < limits.max_links_per_span as usize {
            self.links.links.push(link);
        } else {
            self.links.dropped_count = self.links.dropped_count.saturating_add(1);
        }
    }

    /// About how much memory these attributes, events and links hold.
    pub(crate) fn bytes(attributes: &Vec<KeyValue>, events: &[Event], links: &[Link]) -> usize {
        let events = (events.iter())
            .map(|event| size_of_val(event) + event.name.len() + bytes_of(&event.attributes));
        let links = (links.iter()).map(|link| size_of_val(link) + bytes_of(&link.attributes));
        bytes_of(attributes) + events.chain(links).sum::<usize>()
    }
}

fn bytes_of(attributes: &Vec<KeyValue>) -> usize {
    let values = attributes.iter().map(|attribute| match &attribute.value {
        Value::String(text) => text.as_str().len(),
        Value::Array(Array::String(texts)) => texts
            .iter()
            .map(|text| size_of_val(text) + text.as_str().len())
            .sum(),
        Value::Array(Array::I64(numbers)) => size_of_val(&**numbers),
        Value::Array(Array::F64(numbers)) => size_of_val(&**numbers),
        _ => 0,
    });
    attributes.capacity() * size_of::<KeyValue>() + values.sum::<usize>()
}
