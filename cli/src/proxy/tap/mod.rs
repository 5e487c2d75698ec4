//! The part of a proxy that knows MCP. It does no I/O of its own.
//!
//! The tap is an observer: it reads replies as leniently as the official clients do, and what it
//! cannot read is a gap in the evidence, never a failed call.

mod channel;
mod exchange;
mod json;
mod message;
mod propagation;
mod replies;
mod requests;
mod server_info;
mod state;
mod sync;
#[cfg(test)]
#[path = "../../../../tests/it/support/captured.rs"]
mod test_support;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub(crate) use self::channel::Channel;
pub(crate) use self::exchange::Exchange;
use self::state::{Pending, TapState};
use self::sync::lock;
use turnscope::{AlertKind, Outcome, Run};

/// The largest message to show to a tap. A larger one is streamed on as it came.
pub(crate) const MAX_MESSAGE: usize = 64 * 1024 * 1024;

/// Traces the traffic to one server from the bytes of its messages.
#[derive(Clone)]
pub(crate) struct Tap(Arc<TapState>);

impl Tap {
    /// Calls whose client has no run of its own belong to `run`.
    pub(crate) fn new(run: &Run, server: &str) -> Self {
        let state = TapState {
            run: run.clone(),
            pending: Default::default(),
            rejected: Default::default(),
            unfinished: Default::default(),
            propagation: Default::default(),
            server: Default::default(),
            server_has_spoken: false.into(),
            client_is_strict: false.into(),
            client_sends_batches: false.into(),
            channels: 0.into(),
            unread: 0.into(),
            requests: 0.into(),
            probes: 0.into(),
        };
        lock(&state.server).name = server.into();
        Self(Arc::new(state))
    }

    /// Lets the name that the server reports replace the one given.
    #[must_use]
    pub(crate) fn named_by_server(self) -> Self {
        lock(&self.0.server).may_name_itself = true;
        self
    }

    /// Leaves every message as it is.
    #[must_use]
    pub(crate) fn without_context(self) -> Self {
        self.0.propagation.stop();
        self
    }

    /// A channel for a connection that carries every message, as stdio does.
    pub(crate) fn pipe(&self) -> Channel {
        Channel::new(&self.0, None, None)
    }

    /// Follows one Streamable HTTP request and its reply.
    pub(crate) fn http(&self, request: &http::request::Parts) -> Exchange {
        Exchange::new(&self.0, request)
    }

    /// How many requests the clients have sent.
    pub(crate) fn requests(&self) -> u64 {
        self.0.requests.load(Relaxed)
    }

    /// Whether the only requests were `server/discover` probes that got no result. An older server
    /// may meet one with an error, with silence or by exiting, and the client then starts anew.
    pub(crate) fn was_only_probed(&self) -> bool {
        self.requests() > 0 && self.requests() == self.0.probes.load(Relaxed)
    }

    /// Whether the server has sent a JSON-RPC message, what may have been one, or any HTTP reply.
    pub(crate) fn server_has_spoken(&self) -> bool {
        self.0.server_has_spoken.load(Relaxed)
    }

    /// Raises an alert about the proxy itself.
    pub(crate) fn alert(&self, kind: AlertKind, message: String) {
        self.0.alert(kind, message);
    }

    /// Ends the HTTP calls whose client has not come back for them by `now`.
    pub(crate) fn expire(&self, now: Instant) {
        let is_due = |request: &Pending| request.failure.is_some_and(|it| it.final_at <= now);
        self.abandon(is_due, Outcome::Disconnected);
    }

    /// Ends every call that is still open, and raises an alert if messages went by untraced.
    pub(crate) fn close(&self, outcome: Outcome) {
        self.abandon(|_| true, outcome);
        self.0.unfinished.end_all(outcome);
        let unread = self.0.unread.swap(0, Relaxed);
        if unread > 0 {
            let message =
                format!("{unread} messages were passed on untraced: not JSON-RPC, or too large");
            self.alert(AlertKind::MessagesUntraced, message);
        }
    }

    fn abandon(&self, wanted: impl Fn(&Pending) -> bool, outcome: Outcome) {
        let rejected = self.0.rejected.take_all(|(_, request)| wanted(request));
        let rejected = rejected.map(|(_, request)| request);
        for request in rejected.chain(self.0.pending.take_all(&wanted)) {
            self.0.abandon(request, outcome);
        }
    }
}
