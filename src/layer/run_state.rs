//! What all spans of a run share.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;

use super::CurrentTurn;
use crate::keys;

/// What a run passes on to its spans and its sub-agents.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heritage {
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) conversation: Option<Arc<str>>,
    pub(crate) user: Option<Arc<str>>,
    pub(crate) attributes: Vec<KeyValue>,
}

impl Heritage {
    /// Fills in what a sub-agent's run was not given.
    pub(crate) fn inherit(&mut self, parent: &Self) {
        for (own, inherited) in [
            (&mut self.tenant, &parent.tenant),
            (&mut self.conversation, &parent.conversation),
            (&mut self.user, &parent.user),
        ] {
            *own = own.take().or_else(|| inherited.clone());
        }
        for attribute in &parent.attributes {
            if self.attributes.iter().all(|own| own.key != attribute.key) {
                self.attributes.push(attribute.clone());
            }
        }
    }

    pub(crate) fn attributes(&self) -> impl Iterator<Item = KeyValue> {
        [
            (keys::TENANT, &self.tenant),
            (keys::CONVERSATION_ID, &self.conversation),
            (keys::USER_ID, &self.user),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some(KeyValue::new(key, value.clone()?)))
        .chain(self.attributes.iter().cloned())
    }
}

/// `prompt_sha` and `tools_sha`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shas {
    pub(crate) prompt: Option<Arc<str>>,
    pub(crate) tools: Option<Arc<str>>,
}

impl Shas {
    pub(crate) fn or(self, defaults: &Self) -> Self {
        Self {
            prompt: self.prompt.or_else(|| defaults.prompt.clone()),
            tools: self.tools.or_else(|| defaults.tools.clone()),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RunState {
    /// None where a caller in another process sent a tenant but no run.
    pub(crate) id: Option<Arc<str>>,
    pub(crate) parent_id: Option<Arc<str>>,
    pub(crate) heritage: Heritage,
    pub(crate) shas: Mutex<Shas>,
    pub(crate) turns: AtomicU32,
    pub(crate) inferred_turn: CurrentTurn,
    pub(crate) tool_calls: AtomicU64,
    pub(crate) model_calls: AtomicU64,
    /// Model calls, tool calls, requests and sub-agents that the run is waiting for.
    pub(crate) open_calls: AtomicU32,
    /// Set whenever one of its spans starts or ends; the watchdog clears it.
    pub(crate) stirred: AtomicBool,
}
