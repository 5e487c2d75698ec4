//! The attributes that a record's typed fields become.

use opentelemetry::trace::Status;
use opentelemetry::{KeyValue, Value};

use super::outcome::{Ending, Outcome};
use super::run_context::RunContext;
use crate::keys;
use crate::names::Name;

pub(super) struct Attributes(Vec<KeyValue>);

impl Attributes {
    /// Starts with what every span of `run` has.
    pub(super) fn of_run(run: Option<&RunContext>) -> Self {
        let mut attributes = Self(Vec::with_capacity(12));
        if let Some(RunContext { inherited, .. }) = run {
            attributes.maybe(keys::TENANT, inherited.tenant.clone());
            attributes.maybe(keys::CONVERSATION_ID, inherited.conversation.clone());
            attributes.maybe(keys::USER_ID, inherited.user.clone());
            attributes.0.extend_from_slice(&inherited.attributes);
        }
        attributes
    }

    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.push(KeyValue::new(key, value));
    }

    pub(super) fn maybe(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub(super) fn name(&mut self, key: &'static str, name: impl Into<Option<Name>>) {
        self.maybe(key, name.into().map(String::from));
    }

    pub(super) fn count(&mut self, key: &'static str, count: Option<u64>) {
        self.maybe(key, count.map(|count| count.min(i64::MAX as u64) as i64));
    }

    /// Adds the error's attributes, and gives the status, which names the kind of error.
    pub(super) fn end(&mut self, ending: Ending, is_served: bool) -> Status {
        if let Outcome::Protocol(code) = ending.outcome {
            self.set(keys::RPC_STATUS_CODE, code.to_string());
        }
        match ending.error_type {
            // `Ok` outranks the error status that an ERROR log inside the span has left.
            None => Status::Ok,
            Some(_) if is_served && ending.outcome.is_callers_fault() => Status::Unset,
            Some(error_type) => {
                self.set(keys::ERROR_TYPE, error_type.clone());
                Status::error(error_type)
            }
        }
    }

    /// Adds attributes that were set by key, each of which replaces ours of that key.
    pub(super) fn replace(&mut self, by_key: Vec<KeyValue>) {
        if !by_key.is_empty() {
            (self.0).retain(|ours| by_key.iter().all(|theirs| theirs.key != ours.key));
            self.0.extend(by_key);
        }
    }

    pub(super) fn followed_by(mut self, by_key: Vec<KeyValue>) -> Vec<KeyValue> {
        self.replace(by_key);
        self.0
    }
}
