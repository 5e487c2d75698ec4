//! What all spans of a run share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;

use super::history::History;

#[derive(Debug, Default)]
pub(crate) struct RunContext {
    /// None where a caller in another process sent a tenant but no run.
    pub(crate) id: Option<Arc<str>>,
    pub(crate) parent_id: Option<Arc<str>>,
    pub(crate) inherited: Inherited,
    pub(crate) shas: Mutex<Shas>,
    /// Each tool's name, and a hash of its definition.
    pub(crate) tool_shas: Mutex<BTreeMap<String, String>>,
    pub(crate) history: Mutex<History>,
    /// The number of this writer's first turn, which is above 0 in a resumed run.
    pub(crate) first_turn: u32,
    pub(crate) turns: AtomicU32,
    pub(crate) tool_calls: AtomicU64,
    pub(crate) model_calls: AtomicU64,
    /// Model calls, tool calls, requests and sub-agents that the run is waiting for.
    pub(crate) open_calls: AtomicU32,
    /// Set whenever one of its spans starts or ends; the watchdog clears it.
    pub(crate) is_active: AtomicBool,
}

/// What a run passes on to its spans and its sub-agents.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inherited {
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) conversation: Option<Arc<str>>,
    pub(crate) user: Option<Arc<str>>,
    /// Already redacted.
    pub(crate) attributes: Vec<KeyValue>,
}

/// `prompt_sha` and `tools_sha`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shas {
    pub(crate) prompt: Option<Arc<str>>,
    pub(crate) tools: Option<Arc<str>>,
}

impl RunContext {
    /// Makes this the run of a sub-agent of `outer`, which fills in what it was not given. A run
    /// with the same id is another writer's part of `outer`, and no sub-agent.
    pub(crate) fn work_for(&mut self, outer: &Self) {
        if outer.id != self.id {
            self.parent_id = outer.id.clone();
        }
        let (own, outer) = (&mut self.inherited, &outer.inherited);
        for (own, outer) in [
            (&mut own.tenant, &outer.tenant),
            (&mut own.conversation, &outer.conversation),
            (&mut own.user, &outer.user),
        ] {
            *own = own.take().or_else(|| outer.clone());
        }
        for attribute in &outer.attributes {
            if own.attributes.iter().all(|own| own.key != attribute.key) {
                own.attributes.push(attribute.clone());
            }
        }
    }

    pub(crate) fn next_turn(&self) -> u32 {
        (self.first_turn).saturating_add(self.turns.fetch_add(1, Relaxed))
    }
}

impl Shas {
    pub(crate) fn or(self, defaults: &Self) -> Self {
        Self {
            prompt: self.prompt.or_else(|| defaults.prompt.clone()),
            tools: self.tools.or_else(|| defaults.tools.clone()),
        }
    }
}
