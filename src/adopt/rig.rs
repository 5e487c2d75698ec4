//! What rig records in place of the conventions' keys, and what it means by recording nothing.

use tracing::Metadata;

use super::genai::GenAi;
use crate::keys;
use crate::record::{Outcome, bounded};

const TOOL_OUTCOME: &str = "gen_ai.tool.call.outcome";

#[derive(Default)]
pub(crate) struct Rig {
    pub(crate) is_tool_call: bool,
    is_model_call: bool,
    has_reply: bool,
}

impl Rig {
    pub(crate) fn new(span: &Metadata<'_>) -> Self {
        Self {
            is_tool_call: span.fields().field(TOOL_OUTCOME).is_some(),
            is_model_call: span.fields().field("rig.provider_request_id").is_some(),
            has_reply: false,
        }
    }

    /// Whether this is the span around each model call of an agent's loop.
    pub(crate) fn begins_turn(span: &Metadata<'_>) -> bool {
        span.target() == "rig::agent_chat"
    }

    pub(crate) fn read(&mut self, key: &str, text: &str, facts: &mut GenAi) {
        match key {
            keys::RESPONSE_ID | keys::RESPONSE_MODEL => self.has_reply = true,
            "gen_ai.tool.error.type" => facts.error_type = Some(bounded(text)),
            TOOL_OUTCOME => {
                facts.outcome = Some(match text.to_ascii_lowercase().as_str() {
                    "ok" | "success" => Outcome::Ok,
                    "skipped" | "denied" => Outcome::Refused,
                    _ => Outcome::Error,
                });
            }
            _ => {}
        }
    }

    /// rig records nothing of a model call that fails or is dropped: it names the provider when the
    /// request is made, and only the reply is missing.
    pub(crate) fn lacks_reply(&self, facts: &GenAi) -> bool {
        let was_sent = self.is_model_call && facts.model.provider.is_some();
        was_sent && !self.has_reply && facts.usage().is_none()
    }
}
