//! Starts the span of each request on a channel, and adds its context.

use std::sync::atomic::Ordering::Relaxed;

use turnscope::mcp::Caller;
use turnscope::mcp::proxy::{
    self, BAGGAGE, Call, CallBuilder, META, TOOL_CALL_IDS, TRACEPARENT, TRACESTATE,
};

use super::channel::Channel;
use super::json::Json;
use super::message::{Id, PROTOCOL_VERSION, Party, says_jsonrpc};
use super::propagation::{Added, Edits};
use super::state::{PROBE, Pending};
use super::sync::lock;

impl Channel {
    pub(super) fn request(
        &self,
        sender: Party,
        id: Id,
        method: &str,
        message: &Json<'_>,
        edits: &mut Edits,
    ) {
        let (params, state) = (&message["params"], &self.state);
        let call = self.start(sender, &id, method, params);
        let mut added = Added::default();
        if sender == Party::Client {
            state.requests.fetch_add(1, Relaxed);
            state.client_is_strict.store(says_jsonrpc(message), Relaxed);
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
            is_on_pipe: self.http.is_none(),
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
}
