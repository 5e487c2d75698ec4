//! Numbers the attempts at a request to a model, whoever retries it.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::fork::PerProcess;
use crate::names::Name;
use crate::record::{ModelCallRecord, Wire};
use crate::sync::lock;

/// Most failed requests are never sent again, so the oldest are forgotten.
const MAX_REMEMBERED: usize = 1024;

struct Failed {
    key: u64,
    attempt: u32,
    provider: Option<Name>,
    model: Option<Name>,
    purpose: Option<Name>,
}

#[derive(Default)]
pub(crate) struct FailedRequests(PerProcess<Mutex<VecDeque<Failed>>>);

impl FailedRequests {
    /// Numbers a call that has just been given its request.
    pub(crate) fn number(&self, call: &mut ModelCallRecord) {
        let key = call.request.and_then(|request| request.key);
        let mut failed = lock(self.0.get());
        let found = failed.iter().position(|failed| Some(failed.key) == key);
        let Some(earlier) = found.and_then(|index| failed.remove(index)) else {
            call.attempt = Some(1);
            return;
        };
        call.attempt = Some(earlier.attempt.saturating_add(1));
        // Only the first attempt joins a wrapper around the retries, and learns these from it.
        if call.wire != Wire::Unseen && !call.joined {
            call.purpose = earlier.purpose;
            if call.model == earlier.model {
                call.provider = earlier.provider;
            }
        }
    }

    /// Remembers that `call` has failed. Only the first time counts.
    pub(crate) fn add(&self, call: &mut ModelCallRecord) {
        let Some(key) = call.request.as_mut().and_then(|request| request.key.take()) else {
            return;
        };
        let mut failed = lock(self.0.get());
        if failed.len() == MAX_REMEMBERED {
            failed.pop_front();
        }
        failed.push_back(Failed {
            key,
            attempt: call.attempt.unwrap_or(1),
            provider: call.provider.clone(),
            model: call.model.clone(),
            purpose: call.purpose.clone(),
        });
    }
}
