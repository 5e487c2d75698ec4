//! turnscope's own spans: a proxy's under `turnscope run`, and any that are imported.

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;

use super::received::{Attributes, Received, RecordedRun, Role};
use crate::keys;
use crate::record::{Detail, Outcome, WaitRecord};

pub(crate) const LIBRARY: &str = "turnscope";

/// Adds what the conventions have no key for.
pub(crate) fn read_span(attributes: Attributes<'_>, span: &mut Received) {
    let failure = attributes
        .text(keys::OUTCOME)
        .filter(|outcome| outcome != "ok");
    if failure.as_deref() == Some("unfinished") {
        return span.role = Role::Other(SpanKind::Client);
    } else if failure.is_some() {
        span.outcome = Outcome::from_row(failure.as_deref(), span.error_type.as_deref());
    }
    if let (Role::Agent(_), Some(id)) = (&span.role, attributes.name(keys::RUN_ID)) {
        let case = attributes
            .name("case")
            .map(|case| KeyValue::new("case", case.into_string()));
        span.recorded_run = Some(Box::new(RecordedRun {
            id: id.into(),
            goal: attributes.name("turnscope.goal").map(Into::into),
            attributes: Vec::from_iter(case),
        }));
    } else if let Some(reason) = attributes.name("turnscope.reason") {
        span.role = Role::Call(Detail::Wait(WaitRecord { reason }));
    }
    match (&mut span.role, attributes.name(keys::SERVER)) {
        (Role::Call(Detail::ToolCall(call)), _) => {
            call.label = attributes.name("turnscope.label").map(Into::into);
            call.bytes_in = attributes.count("turnscope.bytes_in");
            call.bytes_out = attributes.count("turnscope.bytes_out");
            call.structured_bytes = attributes.count("turnscope.structured_bytes");
            call.attempt = attributes
                .count("turnscope.attempt")
                .and_then(|attempt| attempt.try_into().ok());
        }
        (Role::Agent(_), Some(server)) if span.outcome == Outcome::Error => {
            span.role = Role::FailedServer(server)
        }
        (Role::Agent(_), Some(_)) => span.role = Role::Other(SpanKind::Internal),
        _ => {}
    }
}
