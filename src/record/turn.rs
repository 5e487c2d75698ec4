//! A turn. It has no fields but its number, which is part of its position.

use super::attributes::Attributes;
use super::position::{Position, RowBase};
use crate::events::row::SPANS;

pub(super) fn add_attributes(position: &Position, out: &mut Attributes) {
    out.maybe("turnscope.turn", position.turn.map(i64::from));
}

pub(crate) fn write_turn_row(base: &RowBase<'_>, out: &mut Vec<u8>) {
    base.span_row("turn").write_line(SPANS, out);
}
