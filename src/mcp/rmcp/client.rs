//! The client wrapper: a span for each request, and its context in `_meta`.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::baggage::BaggageExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ClientRequest,
    CompleteRequestParams, CompleteResult, GetMeta, GetPromptRequestParams, GetPromptResult,
    GetTaskParams, GetTaskResult, JsonObject, ListPromptsResult, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, Prompt,
    ReadResourceRequestParams, ReadResourceResult, RequestMetaObject, RequestParamsMeta, Resource,
    ResourceTemplate, ServerResult, SubscriptionFilter, Tool, UpdateTaskParams,
};
use rmcp::service::Subscription;
use rmcp::{Peer, RoleClient, ServiceError};
use serde::Serialize;

use super::connection::Connection;
use super::replies::{ToolReply, classify, outcome_of, report_task};
use crate::keys::{TENANT, TOOLS_CALL};
use crate::mcp::call::{Call, CallBuilder};
use crate::mcp::unfinished::Unfinished;
use crate::model::tool_shas;
use crate::span::{RawHandle, Side};

/// A server whose listing has more pages than this is taken to loop.
const MAX_PAGES: usize = 10_000;
const TOOLS_LIST: &str = "tools/list";

type Response<T> = Result<T, ServiceError>;

/// Wraps the connection to the server that spans and rows will call `server`.
///
/// ```no_run
/// # async fn example(transport: tokio::io::DuplexStream) -> anyhow::Result<()> {
/// use rmcp::{ServiceExt, model::CallToolRequestParams};
///
/// let files = turnscope::mcp::client("files", ().serve(transport).await?);
/// let result = files.call_tool(CallToolRequestParams::new("Read")).await?;
/// # Ok(()) }
/// ```
pub fn client<C: Connection>(server: impl Into<Arc<str>>, connection: C) -> Client<C> {
    Client {
        connection,
        server: server.into(),
        timeout: None,
        sends_baggage: false,
        unfinished: Arc::default(),
    }
}

/// A traced rmcp client. Its methods take and return what rmcp's of the same name do.
#[derive(Clone)]
pub struct Client<C = Peer<RoleClient>> {
    connection: C,
    server: Arc<str>,
    timeout: Option<Duration>,
    sends_baggage: bool,
    unfinished: Arc<Unfinished>,
}

macro_rules! listings {
    ($($method:literal $page:ident, $all:ident -> $result:ident.$items:ident: $item:ident;)*) => {$(
        #[doc = concat!("One page of `", $method, "`.")]
        pub async fn $page(&self, params: Option<PaginatedRequestParams>) -> Response<$result> {
            let mut params = params.unwrap_or_default();
            let call = self.start($method, None, params.meta_or_default());
            let span = call.raw().clone();
            let page = self.request(call, self.peer().$page(Some(params))).await?;
            if $method == TOOLS_LIST {
                record_tools(&span, &page.$items);
            }
            Ok(page)
        }

        #[doc = concat!("Every page of `", $method, "`, each with its own span.")]
        pub async fn $all(&self) -> Response<Vec<$item>> {
            let (mut all, mut params) = (Vec::new(), PaginatedRequestParams::default());
            for _ in 0..MAX_PAGES {
                let page = self.$page(Some(params.clone())).await?;
                all.extend(page.$items);
                params.cursor = page.next_cursor;
                if params.cursor.is_none() {
                    return Ok(all);
                }
            }
            Err(ServiceError::ListPaginationExceeded { max_pages: MAX_PAGES })
        }
    )*};
}

impl<C: Connection> Client<C> {
    /// Cancels a request that takes longer, with `ServiceError::Timeout`. There is no default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Also sends the current OpenTelemetry baggage and the run's tenant, which by default stay in
    /// this process.
    #[must_use]
    pub fn send_baggage(mut self) -> Self {
        self.sends_baggage = true;
        self
    }

    /// The name that spans and rows give the server.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The peer, for its information and for notifications. Requests made on it are not traced.
    pub fn peer(&self) -> &Peer<RoleClient> {
        self.connection.peer()
    }

    /// Gives the connection back, for instance to close it.
    pub fn into_inner(self) -> C {
        self.connection
    }

    /// Calls a tool: one span and one row, however many `input_required` rounds it takes.
    pub async fn call_tool(&self, mut params: CallToolRequestParams) -> Response<CallToolResult> {
        let call = self.start_tool(&mut params);
        self.tool_call(call, pin!(self.connection.call_tool(params)))
            .await
    }

    /// Sends one round. After `InputRequired` or `Task` the span stays open, until the last round
    /// or until [`get_task`](Self::get_task) tells the outcome. Dropping the client abandons it.
    pub async fn call_tool_once(
        &self,
        mut params: CallToolRequestParams,
    ) -> Response<CallToolResponse> {
        let call = self.start_tool(&mut params);
        self.tool_call(call, pin!(self.peer().call_tool_once(params)))
            .await
    }

    listings! {
        "tools/list" list_tools, list_all_tools -> ListToolsResult.tools: Tool;
        "prompts/list" list_prompts, list_all_prompts -> ListPromptsResult.prompts: Prompt;
        "resources/list" list_resources, list_all_resources -> ListResourcesResult.resources: Resource;
        "resources/templates/list" list_resource_templates, list_all_resource_templates
            -> ListResourceTemplatesResult.resource_templates: ResourceTemplate;
    }

    /// `prompts/get`.
    pub async fn get_prompt(
        &self,
        mut params: GetPromptRequestParams,
    ) -> Response<GetPromptResult> {
        let call = self.start(
            "prompts/get",
            Some(&params.name),
            params.meta.get_or_insert_default(),
        );
        self.request(call, self.connection.get_prompt(params)).await
    }

    /// `resources/read`.
    pub async fn read_resource(
        &self,
        mut params: ReadResourceRequestParams,
    ) -> Response<ReadResourceResult> {
        let call = self.start("resources/read", None, params.meta_or_default());
        self.request(call, self.connection.read_resource(params))
            .await
    }

    /// `completion/complete`.
    pub async fn complete(&self, mut params: CompleteRequestParams) -> Response<CompleteResult> {
        let call = self.start("completion/complete", None, params.meta_or_default());
        self.request(call, self.peer().complete(params)).await
    }

    /// `tasks/get`. A task that has ended ends the tool call that began it.
    pub async fn get_task(&self, mut params: GetTaskParams) -> Response<GetTaskResult> {
        let call = self.start("tasks/get", None, params.meta_or_default());
        let task = params.task_id.clone();
        let reply = self.request(call, self.peer().get_task(params)).await;
        report_task(&self.unfinished, &task, reply.as_ref());
        reply
    }

    /// `tasks/update`.
    pub async fn update_task(&self, mut params: UpdateTaskParams) -> Response<()> {
        let call = self.start("tasks/update", None, params.meta_or_default());
        self.request(call, self.peer().update_task(params)).await
    }

    /// `tasks/cancel`. The tool call that began the task ends as cancelled.
    pub async fn cancel_task(&self, mut params: CancelTaskParams) -> Response<()> {
        let call = self.start("tasks/cancel", None, params.meta_or_default());
        let task = params.task_id.clone();
        let reply = self.request(call, self.peer().cancel_task(params)).await;
        reply.inspect(|()| self.unfinished.task_cancelled(&task))
    }

    /// `subscriptions/listen`, with a span until it is acknowledged. rmcp gives no way to send
    /// context with it.
    pub async fn listen(&self, notifications: SubscriptionFilter) -> Response<Subscription> {
        let call = self.builder("subscriptions/listen", None).request();
        self.request(call, self.peer().listen(notifications)).await
    }

    /// Any request, such as `ping` or one of your own. As in rmcp, the server is not told if this
    /// one is dropped or times out.
    pub async fn send_request(&self, mut request: ClientRequest) -> Response<ServerResult> {
        if let ClientRequest::CallToolRequest(tool_call) = &mut request {
            let call = self.start_tool(&mut tool_call.params);
            return self
                .tool_call(call, pin!(self.peer().send_request(request)))
                .await;
        }
        let (method, mut meta) = (request.method().to_owned(), RequestMetaObject::new());
        let call = self.start(&method, None, &mut meta);
        request.get_meta_mut().extend(meta);
        let (polled, cancelled) = match &request {
            ClientRequest::GetTaskRequest(poll) => (Some(poll.params.task_id.clone()), None),
            ClientRequest::CancelTaskRequest(cancel) => (None, Some(cancel.params.task_id.clone())),
            _ => (None, None),
        };
        let span = call.raw().clone();
        let reply = self.request(call, self.peer().send_request(request)).await;
        match (&reply, polled, cancelled) {
            (Ok(ServerResult::ListToolsResult(page)), ..) => record_tools(&span, &page.tools),
            (Ok(_), _, Some(task)) => self.unfinished.task_cancelled(&task),
            (Ok(ServerResult::GetTaskResult(state)), Some(task), _) => {
                report_task(&self.unfinished, &task, Ok::<_, &ServiceError>(state));
            }
            (Err(error), Some(task), _) => report_task(&self.unfinished, &task, Err(error)),
            _ => {}
        }
        reply
    }

    fn builder<'a>(&'a self, method: &'a str, name: Option<&'a str>) -> CallBuilder<'a> {
        let version = self
            .peer()
            .peer_info()
            .map(|info| info.protocol_version.clone());
        CallBuilder::new(Side::Client, Some(&self.server), method, name).protocol_version(version)
    }

    fn start(&self, method: &str, name: Option<&str>, meta: &mut RequestMetaObject) -> Call {
        let call = self.builder(method, name).request();
        self.propagate(&call, meta);
        call
    }

    fn start_tool(&self, params: &mut CallToolRequestParams) -> Call {
        let state = params.request_state.as_deref();
        let call = (state.is_some() || params.input_responses.is_some())
            .then(|| self.unfinished.resume(&params.name, state, None))
            .flatten()
            .unwrap_or_else(|| {
                let none = JsonObject::new();
                let arguments = params.arguments.as_ref().unwrap_or(&none);
                self.builder(TOOLS_CALL, Some(&params.name))
                    .tool(None, |span| span.arguments(arguments))
            });
        self.propagate(&call, params.meta_or_default());
        call
    }

    fn propagate(&self, call: &Call, meta: &mut RequestMetaObject) {
        call.inject(meta);
        if self.sends_baggage {
            let tenant = call.raw().summary().and_then(|summary| summary.tenant);
            let tenant = tenant.map(|tenant| {
                format!(
                    "{TENANT}={}",
                    utf8_percent_encode(&tenant, NON_ALPHANUMERIC)
                )
            });
            let current = Context::map_current(|context| context.baggage().to_string());
            let members = [meta.get_baggage(), Some(&current), tenant.as_deref()];
            let members: Vec<_> = members
                .into_iter()
                .flatten()
                .filter(|text| !text.is_empty())
                .collect();
            if !members.is_empty() {
                let baggage = members.join(",");
                meta.set_baggage(baggage);
            }
        }
    }

    async fn request<T>(&self, call: Call, sent: impl Future<Output = Response<T>>) -> Response<T> {
        let reply = call.wrap(pin!(self.with_timeout(pin!(sent)))).await;
        call.end(outcome_of(&reply));
        reply
    }

    async fn tool_call<T: ToolReply>(
        &self,
        call: Call,
        sent: Pin<&mut impl Future<Output = Response<T>>>,
    ) -> Response<T> {
        let reply = call.wrap(pin!(self.with_timeout(sent))).await;
        self.unfinished.answer(call, classify(&reply));
        reply
    }

    /// Applies the time-out. It drops rmcp's future, which cancels the request.
    async fn with_timeout<T>(&self, sent: impl Future<Output = Response<T>>) -> Response<T> {
        let Some(timeout) = self.timeout else {
            return sent.await;
        };
        let reply = tokio::time::timeout(timeout, sent).await;
        reply.unwrap_or(Err(ServiceError::Timeout { timeout }))
    }
}

/// Gives the span's run a hash of each tool. Outside a run, nothing is serialised.
fn record_tools(span: &RawHandle, tools: &impl Serialize) {
    let shas = || tool_shas(&serde_json::to_vec(tools).unwrap_or_default());
    span.tool_shas(std::iter::once_with(shas).flatten());
}

impl<C> fmt::Debug for Client<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}
