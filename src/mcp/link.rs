//! Follows the messages on one pair of pipes, or in one HTTP exchange.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use http::StatusCode;
use opentelemetry::KeyValue;

use super::call::{Call, Start};
use super::context::{self, Http};
use super::json::{Json, pick};
use super::message::{Edits, Id, Message, Request};
use super::reply::{Judged, Verdict};
use super::tap::Shared;
use crate::Outcome;
use crate::keys::{self, TOOLS_CALL};
use crate::span::{Caller, Side};

#[derive(Clone, Copy, PartialEq)]
enum Party {
    Client,
    Server,
}

/// A request that waits for its response.
pub(super) struct Asked {
    link: u64,
    session: Option<Arc<str>>,
    by: Party,
    id: Id,
    progress_token: Option<Id>,
    task_id: Option<String>,
    has_cursor: bool,
}

/// One pair of pipes or one HTTP exchange of a [`Tap`](super::Tap). Show it each whole message
/// before passing the message on. Dropping it cancels the calls that wait on it.
pub struct Link {
    tap: Arc<Shared>,
    number: u64,
    http: Option<Http>,
    status: AtomicU16,
    resumable: AtomicBool,
}

impl Link {
    pub(super) fn new(tap: &Arc<Shared>, http: Option<Http>) -> Self {
        Self {
            tap: Arc::clone(tap),
            number: tap.links.fetch_add(1, Relaxed),
            http,
            status: AtomicU16::new(StatusCode::OK.as_u16()),
            resumable: AtomicBool::new(false),
        }
    }

    /// Returns what to send to the server: the same bytes, with `traceparent` and `tracestate`
    /// set in each request.
    pub fn client_sent<'a>(&self, message: &'a [u8]) -> Cow<'a, [u8]> {
        let mut edits = Edits::new(message);
        if !self.read(Party::Client, message, Some(&mut edits)) && !is_blank(message) {
            self.count_unread();
        }
        edits.apply()
    }

    /// Says whether this was JSON-RPC. It goes to the client as it is.
    pub fn server_sent(&self, message: &[u8]) -> bool {
        let understood = self.read(Party::Server, message, None);
        self.tap.server_has_spoken.fetch_or(understood, Relaxed);
        // Over HTTP there are also error pages and OAuth documents, which nobody expects traced.
        let expected =
            || self.http.is_none() || (self.status().is_success() && self.has_open_calls());
        if !understood && !is_blank(message) && expected() {
            self.count_unread();
        }
        understood
    }

    /// Counts a message from the client that went by without being shown, because of its size.
    pub fn request_unread(&self) {
        self.count_unread();
    }

    /// Counts such a message from the server. It may have answered any call that waits here, so
    /// those that get no other answer are not recorded as failed.
    pub fn reply_unread(&self) {
        self.count_unread();
        self.tap.server_has_spoken.store(true, Relaxed);
        let mut calls = self.tap.asked.calls();
        for (_, call) in calls
            .iter_mut()
            .filter(|(asked, _)| asked.link == self.number)
        {
            call.may_be_answered();
        }
    }

    /// Notes the status of the HTTP reply.
    pub fn http_status(&self, status: StatusCode) {
        self.status.store(status.as_u16(), Relaxed);
        self.tap.server_has_spoken.store(true, Relaxed);
        if status.is_success() && self.http.as_ref().is_some_and(|http| http.ends_session) {
            self.tap
                .asked
                .end(|asked| self.reaches(asked), Outcome::Cancelled);
        }
    }

    /// Notes that the reply's events have ids. In a session the client can then resume the stream,
    /// so its calls outlive this exchange.
    pub fn can_be_resumed(&self) {
        self.resumable.store(self.session().is_some(), Relaxed);
    }

    /// Whether a request that came on this link still waits for its response.
    pub fn has_open_calls(&self) -> bool {
        self.tap
            .asked
            .calls()
            .iter()
            .rev()
            .any(|(asked, _)| asked.link == self.number)
    }

    /// Ends the calls that can no longer be answered.
    pub fn close(&self, outcome: Outcome) {
        if self.resumable.load(Relaxed) {
            return;
        }
        // In a session, the client answers the server in an exchange of its own.
        let stranded = |asked: &Asked, _: &Call| {
            asked.link == self.number && (asked.by == Party::Client || asked.session.is_none())
        };
        let status = self.status();
        while let Some((_, call)) = self.tap.asked.take(stranded) {
            if !status.is_success() {
                call.http_status(status);
            }
            if status == StatusCode::ACCEPTED {
                // The HTTP+SSE transport of 2024 answers on another stream, which is not followed.
                self.count_unread();
                call.end_unfinished();
            } else if status.is_redirection() {
                call.end_unfinished();
            } else if status.is_success() {
                call.end(outcome);
            } else {
                call.end(Outcome::Disconnected);
            }
        }
    }

    fn count_unread(&self) {
        self.tap.unread.fetch_add(1, Relaxed);
    }

    fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status.load(Relaxed)).unwrap_or_default()
    }

    fn session(&self) -> Option<&Arc<str>> {
        self.http.as_ref()?.session.as_ref()
    }

    /// Whether an id on this link can mean that request.
    fn reaches(&self, asked: &Asked) -> bool {
        asked.link == self.number
            || (asked.session.is_some() && asked.session.as_ref() == self.session())
    }

    fn take(&self, by: Party, id: &Id) -> Option<(Asked, Call)> {
        let fits = |asked: &Asked| asked.id == *id && asked.by == by && self.reaches(asked);
        (self
            .tap
            .asked
            .take(|asked, _| asked.link == self.number && fits(asked)))
        .or_else(|| self.tap.asked.take(|asked, _| fits(asked)))
    }

    fn read<'a>(&self, from: Party, bytes: &'a [u8], mut edits: Option<&mut Edits<'a>>) -> bool {
        let Ok(json) = str::from_utf8(bytes).map(Json::new) else {
            return false;
        };
        let mut follow = |json| {
            let message = Message::read(json);
            message
                .map(|message| self.follow(from, message, edits.as_deref_mut()))
                .is_some()
        };
        if json.text().starts_with('[') {
            json.items()
                .is_some_and(|batch| batch.filter(|&item| !follow(item)).count() == 0)
        } else {
            follow(json)
        }
    }

    fn follow<'a>(&self, from: Party, message: Message<'a>, edits: Option<&mut Edits<'a>>) {
        let other = match from {
            Party::Client => Party::Server,
            Party::Server => Party::Client,
        };
        match message {
            Message::Request(request) => self.request(from, *request, edits),
            Message::Response { id, result, judged } => {
                match id.and_then(|id| self.take(other, &id)) {
                    Some((asked, call)) => self.response(&asked, call, result, judged),
                    // An HTTP error answers its whole exchange, and often has no id.
                    None if !self.status().is_success() => {
                        if let (Verdict::Ended(outcome), None) = (judged.0, result) {
                            self.tap
                                .asked
                                .end(|asked| asked.link == self.number, outcome);
                        }
                    }
                    None => {}
                }
            }
            Message::Notification { method, params } => match &*method {
                "notifications/cancelled" => self.cancelled(from, params),
                "notifications/progress" => self.progress(other, params),
                "notifications/tasks" | "notifications/tasks/status" => {
                    let [id] = pick(params, ["taskId"]);
                    if let Some((id, state)) = id.and_then(Json::string).zip(params) {
                        self.tap.unfinished.task_reported(&id, state);
                    }
                }
                _ => {}
            },
        }
    }

    fn request<'a>(&self, by: Party, request: Request<'a>, edits: Option<&mut Edits<'a>>) {
        if by == Party::Client {
            self.tap.requests.fetch_add(1, Relaxed);
        }
        let call = self.start(by, &request);
        if let Some((edits, carrier)) = edits.zip(call.carrier()) {
            request.set_trace_keys(&carrier.traceparent, &carrier.tracestate, edits);
        }
        let asked = Asked {
            link: self.number,
            session: self.session().cloned(),
            by,
            id: request.id,
            progress_token: request.progress_token,
            task_id: request.task_id.map(String::from),
            has_cursor: request.has_cursor,
        };
        self.tap.asked.add(asked, call);
    }

    fn start(&self, by: Party, request: &Request<'_>) -> Call {
        let traceparent = request.traceparent.and_then(Json::string);
        let tracestate = request.tracestate.and_then(Json::string);
        let tool = (request.name.as_deref())
            .filter(|_| request.method == TOOLS_CALL && by == Party::Client);
        let state = request.request_state.as_deref();
        if let Some(tool) = tool.filter(|_| state.is_some() || request.has_input_responses)
            && let Some(call) = self
                .tap
                .unfinished
                .resume(tool, state, traceparent.as_deref())
        {
            return call;
        }

        let caller = context::caller(
            traceparent.as_deref(),
            tracestate.as_deref(),
            request.baggage.as_deref(),
        );
        let caller = caller.or_else(|| {
            (by == Party::Server)
                .then(|| self.only_open_call())
                .flatten()
        });
        let learned = self.tap.learned();
        let version = request
            .protocol_version
            .as_deref()
            .or(learned.protocol_version.as_deref());
        let server = Arc::clone(&learned.server);
        let name = tool.or(request
            .name
            .as_deref()
            .filter(|_| request.method == "prompts/get"));
        let start = Start::new(Side::Proxy, Some(&server), &request.method, name)
            .request_id(&request.id)
            .protocol_version(version)
            .received(caller, self.http.as_ref())
            .proxied(&self.tap.run, learned.tools_sha.clone());
        drop(learned);
        match tool {
            Some(_) => start
                .tool(&request.arguments.unwrap_or(Json::new("{}")))
                .called_by(traceparent.as_deref()),
            None => start.request(),
        }
    }

    /// The call for which the server must be asking, if only one is open.
    fn only_open_call(&self) -> Option<Caller> {
        let calls = self.tap.asked.calls();
        let mut open = (calls.iter())
            .filter(|(asked, call)| asked.link == self.number && call.tool().is_some());
        let carrier = open.next().filter(|_| open.next().is_none())?.1.carrier()?;
        Caller::parse(&carrier.traceparent, Some(&carrier.tracestate))
    }

    fn response(&self, asked: &Asked, call: Call, result: Option<Json<'_>>, judged: Judged<'_>) {
        let unfinished = &self.tap.unfinished;
        let task = asked
            .task_id
            .as_deref()
            .filter(|_| asked.by == Party::Client);
        match (call.method(), task, result) {
            ("tasks/get", Some(task), Some(state)) => unfinished.task_reported(task, state),
            ("tasks/cancel", Some(task), Some(_)) => unfinished.task_cancelled(task),
            ("tasks/result", Some(task), _) => unfinished.task_ended(task, judged.clone()),
            ("tools/list", _, Some(page)) => self.tap.learn_tools(page, asked.has_cursor),
            ("initialize" | "server/discover", _, Some(info)) => self.tap.learn_server(info),
            _ => {}
        }
        match judged {
            // `isError` says nothing about a request that is no tool call.
            (Verdict::Ended(Outcome::Error), _) if call.tool().is_none() => call.end(Outcome::Ok),
            (verdict, content) => unfinished.settle(call, verdict, content),
        }
    }

    fn cancelled(&self, from: Party, params: Option<Json<'_>>) {
        let [id] = pick(params, ["requestId"]);
        if let Some((_, call)) = id.and_then(Id::read).and_then(|id| self.take(from, &id)) {
            call.end(Outcome::Cancelled);
        }
    }

    /// The notification's `message` is content, and is left out.
    fn progress(&self, of: Party, params: Option<Json<'_>>) {
        let [token, progress, total] = pick(params, ["progressToken", "progress", "total"]);
        let Some(token) = token.and_then(Id::read) else {
            return;
        };
        let calls = self.tap.asked.calls();
        let wanted =
            |asked: &Asked| asked.progress_token.as_ref() == Some(&token) && asked.by == of;
        if let Some((_, call)) = calls
            .iter()
            .rfind(|(asked, _)| wanted(asked) && self.reaches(asked))
        {
            let number = |(key, value): (&'static str, Option<Json<'_>>)| {
                Some(KeyValue::new(key, value?.parse::<f64>()?))
            };
            let numbers = [("progress", progress), ("total", total)]
                .into_iter()
                .filter_map(number);
            call.link()
                .add_event(keys::PROGRESS_EVENT, numbers.collect());
        }
    }
}

fn is_blank(message: &[u8]) -> bool {
    message.trim_ascii().is_empty()
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close(Outcome::Cancelled);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
