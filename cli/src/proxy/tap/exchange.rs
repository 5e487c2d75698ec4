//! What HTTP adds to a channel: statuses, calls that are sent again, and streams that are resumed.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use http::{Method, StatusCode, request};

use super::channel::Channel;
use super::json::Json;
use super::message::Party;
use super::propagation::Edits;
use super::replies::read_error;
use super::state::{EventIds, Pending, RecoverableFailure, TapState};
use super::sync::lock;
use turnscope::Outcome;
use turnscope::mcp::proxy::HttpContext;

/// How long a client has to resume a stream, or to send a call again in a new session.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(30);
/// How long a client has to come back with new credentials, for which a user may have to log in.
const TIME_TO_AUTHORIZE: Duration = Duration::from_secs(300);
/// How many events a client may lag behind the proxy when it resumes a stream.
const MAX_EVENT_IDS: usize = 1024;

fn hash(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(value)
}

/// One Streamable HTTP request and its reply. Dropping it is the client's going away.
pub(crate) struct Exchange {
    channel: Channel,
    ends_session: bool,
    /// A hash of the credentials and the session, one of which a client changes to try again.
    identity: u64,
    last_event_id: Option<u64>,
    status: StatusCode,
    /// The JSON-RPC error in the body of an HTTP error.
    error: Option<Outcome>,
    event_ids: Option<EventIds>,
    retry: Duration,
}

impl Exchange {
    pub(super) fn new(state: &Arc<TapState>, head: &request::Parts) -> Self {
        let session = head.headers.get("mcp-session-id");
        let session = session.map(|id| Arc::from(String::from_utf8_lossy(id.as_bytes())));
        let last_event_id = head.headers.get("last-event-id");
        Self {
            ends_session: head.method == Method::DELETE,
            identity: hash((head.headers.get(AUTHORIZATION), &session)),
            last_event_id: last_event_id.map(|id| hash(id.as_bytes())),
            channel: Channel::new(state, Some(HttpContext::read(head)), session),
            status: StatusCode::OK,
            error: None,
            event_ids: None,
            retry: Duration::ZERO,
        }
    }

    /// For what needs no knowledge of HTTP: events, and messages that are too large.
    pub(crate) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Reads the request's body. A call that was rejected before is superseded by this one.
    pub(crate) fn request_body(&self, body: &[u8]) -> Edits {
        let (edits, state) = (self.channel.client_sent(body), &self.channel.state);
        let pending = state.pending.lock();
        let own = (pending.iter().rev()).filter(|request| request.channel == self.channel.number);
        let superseded = own.filter_map(|request| {
            state.rejected.take(|(identity, earlier)| {
                *identity != self.identity
                    && earlier.call.tool() == request.call.tool()
                    && earlier.args_hash == request.args_hash
            })
        });
        let superseded: Vec<_> = superseded.collect();
        drop(pending);
        for (_, mut earlier) in superseded {
            if let Some(failure) = earlier.failure {
                earlier.call.backdate_end(failure.at);
                earlier.call.end_uncounted(failure.outcome);
            }
        }
        edits
    }

    /// Notes the status of the reply.
    pub(crate) fn reply_status(&mut self, status: StatusCode) {
        let (channel, state) = (&self.channel, &self.channel.state);
        self.status = status;
        state.server_has_spoken.store(true, Relaxed);
        if status.is_success() && self.ends_session {
            for request in state.pending.take_all(|request| channel.reaches(request)) {
                state.abandon(request, Outcome::Cancelled);
            }
        }
        if let Some(event_id) = self.last_event_id.filter(|_| status.is_success()) {
            self.resume(event_id);
        }
    }

    /// Reads a reply that is no event stream. `is_whole` is false if it broke off.
    pub(crate) fn reply_body(&mut self, body: &[u8], is_whole: bool) {
        if !self.status.is_success() {
            return self.error_body(body);
        }
        // Other replies, such as OAuth documents, are no messages.
        let is_ours = |request: &Pending| request.channel == self.channel.number;
        if !self.channel.state.pending.lock().iter().any(is_ours) || body.trim_ascii().is_empty() {
            return;
        }
        if !is_whole || self.status == StatusCode::ACCEPTED {
            self.channel.server_broke_off(body);
        } else if !self.channel.server_sent(body) {
            self.channel.may_have_answered_any();
        }
    }

    /// Notes the id of an event, from which the client can resume the stream.
    pub(crate) fn event_id(&mut self, id: &[u8]) {
        if self.event_ids.is_none() {
            let ids = self.event_ids.insert(EventIds::default());
            for request in self.channel.state.pending.lock().iter_mut() {
                if request.channel == self.channel.number {
                    request.event_ids = Some(Arc::clone(ids));
                }
            }
        }
        let mut ids = lock(self.event_ids.get_or_insert_default());
        ids.truncate(MAX_EVENT_IDS - 1);
        ids.push_front(hash(id));
    }

    /// Notes how long the server tells the client to wait before it resumes the stream.
    pub(crate) fn retry_after(&mut self, retry: Duration) {
        self.retry = retry.min(Duration::from_secs(3600));
    }

    /// Ends the calls that the proxy could not pass on, through no fault of the server's.
    pub(crate) fn failed_in_proxy(&self) {
        for request in self.channel.take_unanswered() {
            (self.channel.state.requests).fetch_sub(1, Relaxed);
            (self.channel.state).end_unknown(request, "the proxy could not open a connection");
        }
    }

    /// Ends the calls that can no longer be answered, or starts the time in which they still can.
    pub(crate) fn close(&mut self, outcome: Outcome) {
        let (state, status) = (&self.channel.state, self.status);
        if status.is_success() && self.event_ids.is_some() {
            return self.suspend(recoverable(outcome, TIME_TO_RECONNECT + self.retry));
        }
        if status == StatusCode::ACCEPTED && self.channel.session().is_some() {
            // The response may come on the session's own stream.
            return self.channel.may_have_answered_any();
        }
        for mut request in self.channel.take_unanswered() {
            if status == StatusCode::ACCEPTED {
                state.end_unknown(request, "the HTTP+SSE transport of 2024 is not followed");
            } else if status.is_success() {
                state.abandon(request, outcome);
            } else if status.is_redirection() {
                request.call.end_unfinished();
            } else {
                if self.error.is_none() {
                    request.call.http_status(status);
                }
                let outcome = self.error.unwrap_or(Outcome::Disconnected);
                let Some(time) = (self.time_to_resend()).filter(|_| request.call.tool().is_some())
                else {
                    request.call.end(outcome);
                    continue;
                };
                request.failure = Some(recoverable(outcome, time));
                if let Some((_, oldest)) = state.rejected.add((self.identity, request)) {
                    state.abandon(oldest, outcome);
                }
            }
        }
    }

    /// The time for a client to send its request again, where the specification tells it to.
    fn time_to_resend(&self) -> Option<Duration> {
        match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Some(TIME_TO_AUTHORIZE),
            StatusCode::NOT_FOUND => self.channel.session().map(|_| TIME_TO_RECONNECT),
            _ => None,
        }
    }

    /// An HTTP error answers its whole exchange, and its JSON-RPC error often has no id.
    fn error_body(&mut self, body: &[u8]) {
        let json = Json::parse(body);
        self.error = json.as_ref().and_then(|json| read_error(&json["error"]));
        if self.time_to_resend().is_some() {
            return;
        }
        if let Some(json) = json.filter(|json| self.error.is_some() && json["id"].is_given()) {
            self.channel
                .follow(Party::Server, &json, &mut Edits::default());
        }
        let outcome = self.error.unwrap_or(Outcome::Disconnected);
        self.channel.check_for_refusal(outcome, body);
    }

    fn suspend(&self, failure: RecoverableFailure) {
        for request in self.channel.state.pending.lock().iter_mut() {
            if request.channel == self.channel.number && request.sender == Party::Client {
                request.failure.get_or_insert(failure);
            }
        }
    }

    /// Takes over the calls of the stream that had this event.
    fn resume(&mut self, event_id: u64) {
        let mut pending = self.channel.state.pending.lock();
        let had_event = |request: &&Pending| {
            request.session.as_ref() == self.channel.session()
                && (request.event_ids.as_ref()).is_some_and(|ids| lock(ids).contains(&event_id))
        };
        let Some(broken) = pending.iter().rfind(had_event) else {
            return;
        };
        let broken_channel = broken.channel;
        self.event_ids.clone_from(&broken.event_ids);
        for request in pending.iter_mut().filter(|it| it.channel == broken_channel) {
            (request.channel, request.failure) = (self.channel.number, None);
        }
    }
}

fn recoverable(outcome: Outcome, time_to_recover: Duration) -> RecoverableFailure {
    let at = Instant::now();
    RecoverableFailure {
        outcome,
        at,
        final_at: at + time_to_recover,
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.close(Outcome::Cancelled);
    }
}
