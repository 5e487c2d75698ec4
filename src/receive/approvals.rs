//! The Agents SDK has no span for a call that was denied approval. It just asks the model again.

use opentelemetry::trace::SpanId;

use super::output::Output;
use super::place::below;
use crate::adopt::agents_sdk::SdkSpan;
use crate::adopt::asked::AskedCall;
use crate::adopt::received::{Received, key};
use crate::record::{Outcome, Position};

/// A run's calls that wait for approval, and where their rows go if they are denied.
#[derive(Default)]
pub(super) struct Approvals(Vec<(AskedCall, Position)>);

impl Approvals {
    /// For each of the SDK's calls and waits in `run`, with the id and number of its turn.
    pub(super) fn add(
        &mut self,
        call: &mut Received,
        run: &Position,
        turn: Option<(SpanId, Option<u32>)>,
        output: &Output,
    ) {
        let made = call.tool_call().map(AskedCall::of);
        if call.begins_turn() {
            let starts_afresh = call.sdk == Some(SdkSpan::Prompted(None));
            for (denied, position) in self.0.drain(..).filter(|_| !starts_afresh) {
                output.end_asked(position, denied, Outcome::Refused, None);
            }
        } else if let Some(at) = (self.0.iter()).position(|(own, _)| Some(own) == made.as_ref()) {
            self.0.remove(at);
        } else if let Some((waiting, (turn, number))) = call.asked.pop().zip(turn) {
            let position = Position {
                parent_id: Some(turn),
                ancestor_id: Some(turn),
                turn: number,
                ..below(run, key(("denied", call.key())).into(), call.end)
            };
            self.0.push((waiting, position));
        }
    }
}
