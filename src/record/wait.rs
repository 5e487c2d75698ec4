//! A wait for a person or a rate limit.

use super::attributes::Attributes;
use super::position::RowBase;
use crate::events::SpanRow;
use crate::events::row::SPANS;
use crate::names::Name;

#[derive(Clone, Debug)]
pub(crate) struct WaitRecord {
    pub(crate) reason: Name,
}

impl WaitRecord {
    pub(super) fn add_attributes(self, out: &mut Attributes) {
        out.name("turnscope.reason", self.reason);
    }

    pub(crate) fn write_row(&self, base: &RowBase<'_>, out: &mut Vec<u8>) {
        let row = SpanRow {
            reason: Some(self.reason.as_str().into()),
            ..base.span_row("wait")
        };
        row.write_line(SPANS, out);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_row(row: &SpanRow<'_>) -> Self {
        let reason = super::position::owned(&row.reason).unwrap_or_default();
        Self { reason }
    }
}
