//! Why a span may not get the place that it would have had with all others at hand.

use super::place::Place;
use super::placer::PLACES_KEPT;
use super::same_call::Fingerprint;
use super::waiting::MAX_WAITING;
use crate::adopt::received::Received;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    /// A span of its tree came after one that ended later had been placed. That is mostly harmless.
    Late,
    /// It had to go without its parent, to make room.
    Crowded,
    /// Its parent has come, but its place is not known.
    Forgotten,
}

impl Doubt {
    /// Whether it makes a row wrong, as far as that shows before `span` has its turn.
    /// `was_awaited` says that calls below it have their rows.
    pub(super) fn does_harm(self, span: &Received, above: &Place, was_awaited: bool) -> bool {
        if self != Self::Late {
            return span.model_call().is_some() || span.tool_call().is_some();
        }
        // A sub-agent is taken for the main one while the calls before it are missing.
        let is_in_tool = above.tool.is_some() || span.tool_call().is_some();
        let views = above
            .call
            .zip(Fingerprint::of(span))
            .filter(|_| !span.is_served());
        (was_awaited && is_in_tool)
            || views.is_some_and(|(outer, inner)| outer.misses_failure_of(inner))
    }

    /// For the alert, if harm was done.
    pub(super) fn message(self) -> String {
        match self {
            Self::Late => "spans came too far out of order: later calls had their rows already, \
                           so a call's turn, agent or outcome is wrong. Send spans as they end"
                .into(),
            Self::Crowded => format!(
                "over {MAX_WAITING} spans waited for their parents, so the oldest were placed \
                 without, and a call may count twice"
            ),
            Self::Forgotten => format!(
                "a call was placed without its parent, which came over {PLACES_KEPT} spans before \
                 it or is its own descendant"
            ),
        }
    }
}
