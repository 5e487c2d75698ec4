//! What all the channels to one server share: the requests that wait, and how each of them ends.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::json::Json;
use super::message::{Id, Party};
use super::propagation::{Added, Propagation, Refused};
use super::replies::{is_tool_result, read_task};
use super::server_info::ServerInfo;
use super::sync::lock;
use turnscope::mcp::proxy::{self, Call, Reply, SUBSCRIPTIONS_LISTEN, Unfinished, Waiting};
use turnscope::{AlertKind, Outcome, Run};

/// The request by which a client finds out which protocol a server speaks.
pub(super) const PROBE: &str = "server/discover";
pub(super) const UNREADABLE: &str = "its reply could not be read";

/// A request that waits for its response.
pub(super) struct Pending {
    pub(super) call: Call,
    /// The number of the channel on which the response is due.
    pub(super) channel: u64,
    pub(super) session: Option<Arc<str>>,
    pub(super) is_on_pipe: bool,
    pub(super) sender: Party,
    pub(super) id: Id,
    pub(super) progress_token: Option<Id>,
    pub(super) task_id: Option<String>,
    pub(super) has_cursor: bool,
    pub(super) args_hash: Option<u64>,
    pub(super) added: Added,
    /// Something went by that could not be read, and may have been the response.
    pub(super) may_be_answered: bool,
    pub(super) failure: Option<RecoverableFailure>,
    /// The events of the response's stream so far, from any of which a client can resume it.
    pub(super) event_ids: Option<EventIds>,
}

pub(super) type EventIds = Arc<Mutex<std::collections::VecDeque<u64>>>;

/// A failure that the client may still make good, by resuming a stream or sending the call again.
#[derive(Clone, Copy)]
pub(super) struct RecoverableFailure {
    pub(super) outcome: Outcome,
    pub(super) at: Instant,
    pub(super) final_at: Instant,
}

impl Pending {
    /// A probe may never be answered, and a subscription lasts.
    pub(super) fn needs_answer(&self) -> bool {
        !self.may_be_answered && ![PROBE, SUBSCRIPTIONS_LISTEN].contains(&self.call.method())
    }
}

pub(super) struct TapState {
    pub(super) run: Run,
    pub(super) pending: Waiting<Pending>,
    /// Tool calls that HTTP rejected, with a hash of the credentials and session that they had.
    pub(super) rejected: Waiting<(u64, Pending)>,
    pub(super) unfinished: Unfinished,
    pub(super) propagation: Propagation,
    pub(super) server: Mutex<ServerInfo>,
    pub(super) server_has_spoken: AtomicBool,
    /// The client's last request said `"jsonrpc": "2.0"`, so it expects the same of the server.
    pub(super) client_is_strict: AtomicBool,
    pub(super) client_sends_batches: AtomicBool,
    pub(super) channels: AtomicU64,
    pub(super) unread: AtomicU64,
    pub(super) requests: AtomicU64,
    /// How many of the requests are probes that have had no result.
    pub(super) probes: AtomicU64,
}

impl TapState {
    pub(super) fn wait_for(&self, request: Pending) {
        if let Some(oldest) = self.pending.add(request) {
            self.end_unknown(oldest, "too many later requests were waiting");
        }
    }

    /// Ends a request with its response, or with the HTTP error that stands for one.
    pub(super) fn answer(&self, mut request: Pending, response: &Json<'_>, reply: Reply<'_>) {
        let (result, outcome) = (&response["result"], reply.outcome());
        let error_text = match outcome {
            Outcome::Error => &result["content"],
            _ => &response["error"],
        };
        if self.context_was_refused(&request, outcome, error_text.text()) {
            return self.end_refused(request);
        }
        let is_tools = request.call.tool().is_some() || request.call.method() == "tasks/result";
        if is_tools && matches!(reply, Reply::Final(_, Some(_))) && !is_tool_result(result) {
            return self.end_unknown(request, UNREADABLE);
        }
        if request.sender == Party::Client {
            self.follow_task(&request, result, &reply);
            if matches!(outcome, Outcome::Ok | Outcome::Error) {
                self.learn(&mut request, result);
            }
        }
        match outcome {
            // `isError` says nothing about a request that is no tool call.
            Outcome::Error if request.call.tool().is_none() => request.call.end(Outcome::Ok),
            _ => self.unfinished.answer(request.call, reply),
        }
    }

    /// Ends a request that got no response.
    pub(super) fn abandon(&self, mut request: Pending, mut outcome: Outcome) {
        if request.may_be_answered {
            return self.end_unknown(request, UNREADABLE);
        }
        let is_first_call =
            request.call.tool().is_some() && self.propagation.is_unproven(&request.added);
        if outcome == Outcome::Disconnected
            && request.is_on_pipe
            && is_first_call
            && lock(&self.server).has_answered
        {
            self.stop_adding_context("ended in a call, perhaps because of");
        }
        if let Some(failure) = request.failure {
            request.call.backdate_end(failure.at);
            outcome = failure.outcome;
        }
        request.call.end(outcome);
    }

    /// Ends a request whose outcome the proxy cannot tell. A tool call then leaves a gap.
    pub(super) fn end_unknown(&self, request: Pending, why: &str) {
        let task = (request.task_id.as_deref()).and_then(|id| self.unfinished.take_task(id));
        for call in [Some(request.call), task].into_iter().flatten() {
            if call.tool().is_some() {
                let message = format!("a tool call through the proxy has no row: {why}");
                call.report_gap(message);
            }
            call.end_unfinished();
        }
    }

    pub(super) fn end_refused(&self, request: Pending) {
        self.end_unknown(request, "the server refused the added trace context");
    }

    /// Stops adding context if the server may have failed the request for it. Says if that is certain.
    pub(super) fn context_was_refused(
        &self,
        request: &Pending,
        outcome: Outcome,
        error_text: &[u8],
    ) -> bool {
        let tool = request.call.tool();
        let refused = (self.propagation).was_refused(&request.added, tool, outcome, error_text);
        match refused {
            Refused::Yes => self.stop_adding_context("refused"),
            Refused::Perhaps => self.stop_adding_context("may have refused"),
            Refused::No => {}
        }
        refused == Refused::Yes
    }

    pub(super) fn stop_adding_context(&self, what_it_did: &str) {
        if self.propagation.stop() {
            let message = format!(
                "the server {what_it_did} the trace context in `_meta`, so the proxy adds no more. \
                 With --no-trace-context it adds none from the start"
            );
            self.alert(AlertKind::ContextRefused, message);
        }
    }

    pub(super) fn alert(&self, kind: AlertKind, message: String) {
        proxy::alert(&self.run, kind, message);
    }

    /// `state` is a task as `tasks/get` returns it.
    pub(super) fn task_reported(&self, id: &str, state: &Json<'_>) {
        if let Some(reply) = read_task(state) {
            self.unfinished.task_ended(id, reply);
        }
    }

    fn follow_task(&self, request: &Pending, result: &Json<'_>, reply: &Reply<'_>) {
        let Some(task) = &request.task_id else { return };
        match (request.call.method(), reply.outcome()) {
            ("tasks/get", Outcome::Ok) => self.task_reported(task, result),
            ("tasks/get", failure) => self.unfinished.poll_failed(task, failure),
            ("tasks/cancel", Outcome::Ok) => self.unfinished.task_cancelled(task),
            ("tasks/result", _) => self.unfinished.task_ended(task, reply.clone()),
            _ => {}
        }
    }

    fn learn(&self, request: &mut Pending, result: &Json<'_>) {
        let mut server = lock(&self.server);
        server.learn(request.call.method(), result);
        request.call.rename_server(&server.name);
        match request.call.method() {
            PROBE => _ = self.probes.fetch_sub(1, Relaxed),
            "tools/list" if result["tools"].is_present() => {
                let sha = server.learn_tools(&result["tools"], request.has_cursor);
                proxy::record_tools(&self.run, result["tools"].text(), sha);
            }
            _ => {}
        }
    }
}
