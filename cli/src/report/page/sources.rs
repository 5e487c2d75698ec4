//! What the page is made from.

use crate::money::Prices;
use crate::read::Inputs;
use crate::report::figures::Report;
use crate::runs::{Gap, GapKind, Picked, SelectArgs};

pub(in crate::report) struct Sources<'a> {
    pub(in crate::report) report: &'a Report<'a>,
    pub(in crate::report) inputs: &'a Inputs,
    pub(in crate::report) picked: &'a Picked,
    pub(in crate::report) select: &'a SelectArgs,
    pub(in crate::report) prices: &'a Prices,
}

/// What makes the figures too low. The runs that never ended have a figure of their own.
pub(super) fn missing_evidence(picked: &Picked) -> Vec<String> {
    let mut gaps = picked.gaps();
    gaps.retain(|gap| gap.kind != GapKind::NeverEnded);
    Gap::describe(&gaps)
}
