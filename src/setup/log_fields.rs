//! Redacts the fields of the log one by one, before they are quoted and joined.

use std::fmt;
use std::sync::Arc;

use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};

use crate::layer::Recorder;
use crate::redact::{MARKER, is_content_event, is_content_key};

const EVENT_NAME: &str = "event.name";

pub(super) struct RedactedFields(pub(super) Arc<Recorder>);

impl<'writer> FormatFields<'writer> for RedactedFields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut texts = Texts::default();
        fields.record(&mut texts);
        let hides_content = !self.0.scrubber.capture_content;
        let is_all_content = texts.0.iter().any(Text::names_content_event);
        let mut out = DefaultVisitor::new(writer, true);
        for text in &texts.0 {
            let key = text.field.name();
            let is_content = is_content_key(key) || is_all_content && !text.names_content_event();
            let clean = match hides_content && is_content {
                true => MARKER.into(),
                false => self
                    .0
                    .scrubber
                    .redactor
                    .clean_field_to(key, &text.value, usize::MAX),
            };
            match text.is_quoted {
                true => out.record_str(&text.field, &clean),
                false => out.record_debug(&text.field, &format_args!("{clean}")),
            }
        }
        out.finish()
    }
}

struct Text {
    field: Field,
    value: String,
    is_quoted: bool,
}

impl Text {
    fn names_content_event(&self) -> bool {
        matches!(self.field.name(), "message" | EVENT_NAME) && is_content_event(&self.value)
    }
}

#[derive(Default)]
struct Texts(Vec<Text>);

impl Texts {
    fn push(&mut self, field: &Field, value: String, is_quoted: bool) {
        self.0.push(Text {
            field: field.clone(),
            value,
            is_quoted,
        });
    }
}

impl Visit for Texts {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.push(field, value.to_owned(), true);
    }

    fn record_error(&mut self, field: &Field, error: &(dyn std::error::Error + 'static)) {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let chain: Vec<_> = chain.map(ToString::to_string).collect();
        self.push(field, chain.join(": "), false);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.push(field, format!("{value:?}"), false);
    }
}
