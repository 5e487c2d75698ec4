//! Follows the messages on one pair of pipes, or in one HTTP exchange.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use turnscope::mcp::proxy::{HttpContext, Reply, SUBSCRIPTIONS_LISTEN};
use turnscope::{AlertKind, Outcome};

use super::json::{BYTE_ORDER_MARK, Json};
use super::message::{Id, Party, may_be_reply, may_be_tool_call, says_jsonrpc};
use super::propagation::Edits;
use super::replies::read_response;
use super::state::{Pending, TapState};

/// One pair of pipes of a [`Tap`](super::Tap). Show it each whole message before passing the
/// message on.
pub(crate) struct Channel {
    pub(super) state: Arc<TapState>,
    pub(super) number: u64,
    pub(super) http: Option<HttpContext>,
    session: Option<Arc<str>>,
}

impl Channel {
    pub(super) fn new(
        state: &Arc<TapState>,
        http: Option<HttpContext>,
        session: Option<Arc<str>>,
    ) -> Self {
        Self {
            state: Arc::clone(state),
            number: state.channels.fetch_add(1, Relaxed),
            http,
            session,
        }
    }

    /// Returns the edits that put the trace context into the message.
    pub(crate) fn client_sent(&self, message: &[u8]) -> Edits {
        let mut edits = Edits::default();
        let json = Json::parse(message);
        if !json.is_some_and(|json| self.follow(Party::Client, &json, &mut edits)) {
            self.count_unread(message);
            if may_be_tool_call(message) {
                self.report_unread_request();
            }
        }
        edits
    }

    /// Says whether this was JSON-RPC. It goes to the client as it is.
    pub(crate) fn server_sent(&self, message: &[u8]) -> bool {
        let json = Json::parse(message);
        if json.is_none() && may_be_reply(message) {
            self.reply_unread();
            return false;
        }
        self.read_from_server(message, json.as_ref())
    }

    /// Like [`server_sent`](Self::server_sent), for the last bytes before the connection was lost.
    /// Half a reply is then a failure that the client sees too.
    pub(crate) fn server_broke_off(&self, message: &[u8]) {
        self.read_from_server(message, Json::parse(message).as_ref());
    }

    /// Notes a message from the client that was too large to show.
    pub(crate) fn request_unread(&self) {
        self.state.unread.fetch_add(1, Relaxed);
        self.report_unread_request();
    }

    /// Notes a message from the server that cannot be read. It may have answered any call that
    /// waits here, so one that gets no other answer is a gap and not a failure.
    pub(crate) fn reply_unread(&self) {
        self.state.unread.fetch_add(1, Relaxed);
        self.may_have_answered_any();
    }

    /// Whether [`client_sent`](Self::client_sent) may still return edits.
    pub(crate) fn adds_context(&self) -> bool {
        self.state.propagation.is_on()
    }

    /// For a client whose framing would break if a message grew.
    pub(crate) fn stop_adding_context(&self) {
        self.state.propagation.stop();
    }

    /// Whether a request that came on this channel still waits for its response.
    pub(crate) fn has_open_calls(&self) -> bool {
        let pending = self.state.pending.lock();
        (pending.iter()).any(|request| request.channel == self.number && request.needs_answer())
    }

    /// Ends the calls that can no longer be answered.
    pub(crate) fn close(&self, outcome: Outcome) {
        for request in self.take_unanswered() {
            self.state.abandon(request, outcome);
        }
    }

    pub(super) fn take_unanswered(&self) -> impl Iterator<Item = Pending> {
        // In a session, the client answers the server in an exchange of its own.
        self.state.pending.take_all(|request| {
            request.channel == self.number
                && (request.sender == Party::Client || request.session.is_none())
        })
    }

    pub(super) fn session(&self) -> Option<&Arc<str>> {
        self.session.as_ref()
    }

    /// Whether an id on this channel can mean that request.
    pub(super) fn reaches(&self, request: &Pending) -> bool {
        request.channel == self.number
            || (request.session.is_some() && request.session.as_ref() == self.session())
    }

    /// Says whether each message in `json` was JSON-RPC.
    pub(super) fn follow(&self, sender: Party, json: &Json<'_>, edits: &mut Edits) -> bool {
        let mut understood = true;
        if sender == Party::Client && json.is_array() {
            self.state.client_sends_batches.store(true, Relaxed);
        }
        for message in json.batch() {
            let is_strict = self.state.client_is_strict.load(Relaxed);
            if sender == Party::Server && is_strict && !says_jsonrpc(message) {
                self.note_ignored(message);
                understood = false;
                continue;
            }
            match (message["method"].string(), Id::read(&message["id"])) {
                (Some(method), Some(id)) => self.request(sender, id, &method, message, edits),
                (Some(method), None) => self.notification(sender, &method, &message["params"]),
                (None, id) => understood &= self.response(sender, id.as_ref(), message),
            }
        }
        understood
    }

    fn read_from_server(&self, message: &[u8], json: Option<&Json<'_>>) -> bool {
        // On a pipe, the official clients skip a byte-order mark's line, and a batch that they did not ask for.
        let is_skipped = |json: &Json<'_>| {
            let is_unasked = json.is_array() && !self.state.client_sends_batches.load(Relaxed);
            (self.http.is_none() && self.state.client_is_strict.load(Relaxed))
                && (is_unasked || message.starts_with(BYTE_ORDER_MARK))
        };
        let understood = match json {
            Some(json) if is_skipped(json) => {
                json.batch().for_each(|message| self.note_ignored(message));
                false
            }
            Some(json) => self.follow(Party::Server, json, &mut Edits::default()),
            None => false,
        };
        if understood {
            self.state.server_has_spoken.store(true, Relaxed);
        } else {
            self.count_unread(message);
        }
        understood
    }

    fn count_unread(&self, message: &[u8]) {
        let is_blank = message.trim_ascii().is_empty();
        self.state.unread.fetch_add(u64::from(!is_blank), Relaxed);
    }

    fn report_unread_request(&self) {
        let message = "the proxy could not read a request, which may have been a tool call";
        self.state.alert(AlertKind::TelemetryGap, message.into());
    }

    pub(super) fn may_have_answered_any(&self) {
        self.may_have_answered(|request| request.channel == self.number);
    }

    fn may_have_answered(&self, wanted: impl Fn(&Pending) -> bool) {
        for request in self.state.pending.lock().iter_mut() {
            if request.sender == Party::Client && wanted(request) {
                request.may_be_answered = true;
                self.state.server_has_spoken.store(true, Relaxed);
            }
        }
    }

    /// The very same id comes first, on this channel and then in its session.
    fn take(&self, sender: Party, id: &Id) -> Option<Pending> {
        let take = |fits: &dyn Fn(&Pending) -> bool| {
            let wanted = |request: &Pending| request.sender == sender && fits(request);
            self.state.pending.take(wanted)
        };
        take(&|request| request.channel == self.number && request.id == *id)
            .or_else(|| take(&|request| request.id == *id && self.reaches(request)))
            .or_else(|| take(&|request| self.reaches(request) && request.id.resembles(id)))
    }

    /// Says whether the message was a response that the official clients can read.
    fn response(&self, sender: Party, id: Option<&Id>, message: &Json<'_>) -> bool {
        match (id, read_response(message)) {
            (Some(id), Some(reply)) => {
                if let Some(request) = self.take(sender.other(), id) {
                    self.state.answer(request, message, reply);
                }
            }
            (None, Some(Reply::Final(outcome, None))) if sender == Party::Server => {
                self.check_for_refusal(outcome, message["error"].text());
            }
            _ if sender == Party::Client => return false,
            _ => {
                self.note_ignored(message);
                return false;
            }
        }
        true
    }

    /// Notes JSON from the server that the official clients ignore. The real reply may follow, as
    /// after a line of a log. If none does, this may have been it.
    fn note_ignored(&self, message: &Json<'_>) {
        match Id::read(&message["id"]).filter(|_| !message["method"].is_present()) {
            Some(id) => self.may_have_answered(|it| self.reaches(it) && it.id.resembles(&id)),
            None if message["result"].is_present() => self.may_have_answered_any(),
            None => {}
        }
    }

    /// An error with no id may be about the context of any request that waits here.
    pub(super) fn check_for_refusal(&self, outcome: Outcome, error_text: &[u8]) {
        let waiting: Vec<_> = self.take_unanswered().collect();
        for request in waiting.into_iter().rev() {
            match self
                .state
                .context_was_refused(&request, outcome, error_text)
            {
                true => self.state.end_refused(request),
                false => self.state.wait_for(request),
            }
        }
    }

    fn notification(&self, sender: Party, method: &str, params: &Json<'_>) {
        match method {
            "notifications/cancelled" => self.cancelled(sender, params),
            "notifications/progress" => self.progress(sender.other(), params),
            "notifications/tasks" | "notifications/tasks/status" => {
                if let Some(id) = params["taskId"].string() {
                    self.state.task_reported(&id, params);
                }
            }
            _ => {}
        }
    }

    /// A party cancels its own requests, but a server also ends a client's subscription this way.
    fn cancelled(&self, sender: Party, params: &Json<'_>) {
        let Some(id) = Id::read(&params["requestId"]) else {
            return;
        };
        let is_subscription = |request: &Pending| {
            request.call.method() == SUBSCRIPTIONS_LISTEN
                && self.reaches(request)
                && request.id.resembles(&id)
        };
        let request = self.take(sender, &id);
        if let Some(mut request) = request.or_else(|| self.state.pending.take(is_subscription)) {
            request.failure = None;
            // A server that ignores what it cannot parse makes its client give up on each call.
            (self.state).context_was_refused(&request, Outcome::Cancelled, b"");
            self.state.abandon(request, Outcome::Cancelled);
        }
    }

    /// The notification's `message` is content, and is left out.
    fn progress(&self, requester: Party, params: &Json<'_>) {
        let Some(token) = Id::read(&params["progressToken"]) else {
            return;
        };
        let pending = self.state.pending.lock();
        let wanted = |request: &&Pending| {
            (request.progress_token.as_ref()).is_some_and(|own| own.resembles(&token))
                && request.sender == requester
                && self.reaches(request)
        };
        if let Some(request) = pending.iter().rfind(wanted) {
            let number = |key| Some((key, params[key].scalar().parse().ok()?));
            (request.call).progress(["progress", "total"].into_iter().filter_map(number));
        }
    }
}
