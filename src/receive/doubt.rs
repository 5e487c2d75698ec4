//! Why a span may not get the place that it would have had with all others at hand.

use super::invocations::CONVERSATIONS_KEPT;
use super::place::Place;
use super::placer::PLACES_KEPT;
use super::run_history::TURNS_KEPT;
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
    /// It is a tool call whose turn is forgotten.
    OldTurn,
    /// It is an agent whose conversation's run is forgotten.
    OldConversation,
    /// Its parent never came, and it may be of more than one agent.
    Orphan,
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
            Self::OldTurn => format!(
                "a tool call has no turn, since over {TURNS_KEPT} others began before it came"
            ),
            Self::OldConversation => format!(
                "an agent has a new run, and may have had one before: over {CONVERSATIONS_KEPT} \
                 other conversations came between"
            ),
            Self::Orphan => "agents' spans never came, as after a kill, so a call may be in \
                             another agent's run"
                .into(),
        }
    }
}
