//! Follows the messages on one pair of pipes, or in one HTTP exchange.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use turnscope::mcp::Caller;
use turnscope::mcp::proxy::{
    self, BAGGAGE, Call, CallBuilder, HttpContext, META, SUBSCRIPTIONS_LISTEN, TOOL_CALL_IDS,
    TRACEPARENT, TRACESTATE,
};
use turnscope::{AlertKind, Outcome};

use super::json::Json;
use super::message::{Id, PROTOCOL_VERSION, Party, may_be_reply, may_be_tool_call};
use super::propagation::{Added, Edits};
use super::replies::read_response;
use super::state::{PROBE, Pending, TapState, UNREADABLE};
use super::sync::lock;

/// One pair of pipes of a [`Tap`](super::Tap). Show it each whole message before passing the
/// message on.
pub(crate) struct Channel {
    pub(super) state: Arc<TapState>,
    pub(super) number: u64,
    http: Option<HttpContext>,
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
        for message in json.batch() {
            match (message["method"].string(), Id::read(&message["id"])) {
                (Some(method), Some(id)) => self.request(sender, id, &method, message, edits),
                (Some(method), None) => self.notification(sender, &method, &message["params"]),
                (None, id) => understood &= self.response(sender, id.as_ref(), message),
            }
        }
        understood
    }

    fn read_from_server(&self, message: &[u8], json: Option<&Json<'_>>) -> bool {
        let understood =
            json.is_some_and(|json| self.follow(Party::Server, json, &mut Edits::default()));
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

    fn request(&self, sender: Party, id: Id, method: &str, message: &Json<'_>, edits: &mut Edits) {
        let (params, state) = (&message["params"], &self.state);
        let call = self.start(sender, &id, method, params);
        let mut added = Added::default();
        if sender == Party::Client {
            state.requests.fetch_add(1, Relaxed);
            state.probes.fetch_add(u64::from(method == PROBE), Relaxed);
            if state.propagation.applies_to(params, call.tool().is_some())
                && let Some(context) = call.context()
            {
                added = state.propagation.add(&context, params, edits);
            }
        }
        let task_id = params["taskId"]
            .string()
            .filter(|_| sender == Party::Client);
        state.wait_for(Pending {
            call,
            channel: self.number,
            session: self.session().cloned(),
            sender,
            id,
            progress_token: Id::read(&params[META]["progressToken"]),
            task_id: task_id.map(String::from),
            has_cursor: params["cursor"].is_given(),
            args_hash: params["arguments"].measure().map(|(_, hash)| hash),
            added,
            may_be_answered: false,
            failure: None,
            event_ids: None,
        });
    }

    fn start(&self, sender: Party, id: &Id, method: &str, params: &Json<'_>) -> Call {
        let (meta, name) = (&params[META], params["name"].string());
        let [traceparent, tracestate, baggage, version] =
            [TRACEPARENT, TRACESTATE, BAGGAGE, PROTOCOL_VERSION].map(|key| meta[key].string());
        let traceparent = traceparent.as_deref();
        let tool = (name.as_deref()).filter(|_| method == "tools/call" && sender == Party::Client);
        let round = params["requestState"].string();
        if let Some(tool) = tool.filter(|_| round.is_some() || params["inputResponses"].is_given())
            && let Some(call) = (self.state.unfinished).resume(tool, round.as_deref(), traceparent)
        {
            return call;
        }

        let caller = proxy::caller(traceparent, tracestate.as_deref(), baggage.as_deref())
            .or_else(|| (sender == Party::Server).then(|| self.only_open_call())?);
        let server = lock(&self.state.server);
        let target = tool.or(name.as_deref().filter(|_| method == "prompts/get"));
        let start = CallBuilder::proxied(&self.state.run, &server.name, method, target)
            .request_id(id)
            .protocol_version(version.as_deref().or(server.protocol_version.as_deref()))
            .received(caller, self.http.as_ref());
        if tool.is_none() {
            return start.request();
        }
        let id = TOOL_CALL_IDS.iter().find_map(|key| meta[key].string());
        let empty = (!params["arguments"].is_given())
            .then(|| Json::parse(b"{}"))
            .flatten();
        let arguments = empty.as_ref().unwrap_or(&params["arguments"]);
        let tools_sha = server.tools_sha.clone();
        let call = start.measured_tool(arguments, arguments.measure(), tools_sha, id.as_deref());
        call.called_by(traceparent)
    }

    /// The call for which the server must be asking, if only one is open.
    fn only_open_call(&self) -> Option<Caller> {
        let pending = self.state.pending.lock();
        let mut open = (pending.iter())
            .filter(|request| request.channel == self.number && request.call.tool().is_some());
        let only = open.next().filter(|_| open.next().is_none())?;
        let [traceparent, tracestate] = only.call.context()?;
        proxy::caller(Some(&traceparent), Some(&tracestate), None)
    }

    /// Says whether the message was a response that the official clients can read.
    fn response(&self, sender: Party, id: Option<&Id>, message: &Json<'_>) -> bool {
        let (has_result, reply) = (message["result"].is_present(), read_response(message));
        let is_readable = reply.is_some();
        match id {
            Some(id) if has_result || message["error"].is_present() => {
                let Some(request) = self.take(sender.other(), id) else {
                    return is_readable;
                };
                (self.state.server_has_spoken).fetch_or(sender == Party::Server, Relaxed);
                match reply {
                    Some(reply) => self.state.answer(request, message, reply),
                    None => self.state.end_unknown(request, UNREADABLE),
                }
            }
            _ if sender == Party::Client => {}
            Some(id) => self.may_have_answered(|it| self.reaches(it) && it.id.resembles(id)),
            None if has_result => self.may_have_answered_any(),
            None => {}
        }
        is_readable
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
