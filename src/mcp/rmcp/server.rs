//! The server wrapper: a span for each request, as a child of its caller's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};

use rmcp::model::*;
use rmcp::service::{MaybeSendFuture, NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{RoleServer, ServerHandler};

use super::replies::{classify, outcome_of, report_task};
use crate::Outcome;
use crate::keys::TOOLS_CALL;
use crate::mcp::call::{Call, CallBuilder, HttpContext, TOOL_CALL_IDS};
use crate::mcp::context;
use crate::mcp::reply::Reply;
use crate::mcp::unfinished::Unfinished;
use crate::retry::Policy;
use crate::span::Side;
use crate::sync::lock;

type Response<T> = Result<T, ErrorData>;
type Context = RequestContext<RoleServer>;

/// The open tasks of each server. Streamable HTTP makes a handler for each request, and a task outlives them.
static TASKS: LazyLock<Mutex<HashMap<Arc<str>, Arc<Unfinished>>>> = LazyLock::new(Mutex::default);

/// Wraps the handler of the server that spans and rows will call `name`.
///
/// ```no_run
/// # struct Files;
/// # impl rmcp::ServerHandler for Files {}
/// # async fn example() -> anyhow::Result<()> {
/// use rmcp::{ServiceExt, transport::stdio};
///
/// turnscope::mcp::server("files", Files).serve(stdio()).await?.waiting().await?;
/// # Ok(()) }
/// ```
pub fn server<H: ServerHandler>(name: impl Into<Arc<str>>, handler: H) -> Server<H> {
    Server {
        handler,
        name: name.into(),
        policy: None,
    }
}

/// A traced `ServerHandler`, for any of rmcp's transports.
#[derive(Clone, Debug)]
pub struct Server<H> {
    handler: H,
    name: Arc<str>,
    policy: Option<Policy>,
}

impl<H> Server<H> {
    /// Refuses the tool calls that [`Policy::check`] refuses, before the handler sees them.
    #[must_use]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    fn builder<'a>(
        &'a self,
        method: &'a str,
        name: Option<&'a str>,
        context: &Context,
    ) -> CallBuilder<'a> {
        let http = context
            .extensions
            .get::<http::request::Parts>()
            .map(HttpContext::read);
        CallBuilder::new(Side::Server, Some(&self.name), method, name)
            .request_id(&context.id)
            .protocol_version(context.protocol_version())
            .received(context::read(&context.meta), http.as_ref())
    }

    fn start(
        &self,
        method: &str,
        name: Option<&str>,
        context: &Context,
    ) -> InFlight<impl Fn() -> bool + use<H>> {
        let call = self.builder(method, name, context).request();
        let token = context.ct.clone();
        InFlight(call, move || token.is_cancelled())
    }

    fn tasks(&self) -> Arc<Unfinished> {
        Arc::clone(lock(&TASKS).entry(Arc::clone(&self.name)).or_default())
    }
}

/// A request's span, and whether the client has cancelled the request.
struct InFlight<F>(Call, F);

impl<F: Fn() -> bool> InFlight<F> {
    async fn run<T>(self, handler: impl Future<Output = Response<T>>) -> Response<T> {
        let Self(call, is_cancelled) = self;
        let reply = call.wrap(pin!(handler)).await;
        call.end(if is_cancelled() {
            Outcome::Cancelled
        } else {
            outcome_of(&reply)
        });
        reply
    }
}

/// The handler is called inside `async`, because it may work, or panic, before it returns a future.
macro_rules! requests {
    ($($method:literal $name:ident($($params:ident: $type:ty)?) -> $result:ty;)*) => {$(
        async fn $name(&self, $($params: $type,)? context: Context) -> Response<$result> {
            let in_flight = self.start($method, None, &context);
            in_flight.run(async { self.handler.$name($($params,)? context).await }).await
        }
    )*};
}

macro_rules! notifications {
    ($($name:ident($($params:ident: $type:ty)?);)*) => {$(
        fn $name(
            &self,
            $($params: $type,)?
            context: NotificationContext<RoleServer>,
        ) -> impl Future<Output = ()> + MaybeSendFuture + '_ {
            self.handler.$name($($params,)? context)
        }
    )*};
}

// A method that rmcp adds and this does not forward would hide the handler's own.
#[deny(clippy::missing_trait_methods)]
#[allow(deprecated, reason = "older clients still send these requests")]
impl<H: ServerHandler> ServerHandler for Server<H> {
    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: Context,
    ) -> Response<CallToolResponse> {
        let none = JsonObject::new();
        let arguments = params.arguments.as_ref().unwrap_or(&none);
        let id = (TOOL_CALL_IDS.iter()).find_map(|&key| context.meta.get(key)?.as_str());
        let call = self
            .builder(TOOLS_CALL, Some(&params.name), &context)
            .tool(id, |span| span.arguments(arguments));
        let allowed = self
            .policy
            .as_ref()
            .map(|policy| policy.check(&params.name, arguments));
        let token = context.ct.clone();
        let handler = pin!(async {
            allowed.transpose()?;
            self.handler.call_tool(params, context).await
        });
        let reply = call.wrap(handler).await;
        match classify(&reply) {
            // rmcp lets a cancelled handler run on, and drops its reply.
            _ if token.is_cancelled() => call.end(Outcome::Cancelled),
            // The next round may reach another replica, so the one that ends the call counts it.
            Reply::InputRequired(_) => call.end_unfinished(),
            Reply::Final(outcome, output) => call.end_with(outcome, output),
            task => self.tasks().answer(call, task),
        }
        reply
    }

    async fn get_task(&self, params: GetTaskParams, context: Context) -> Response<GetTaskResult> {
        let in_flight = self.start("tasks/get", None, &context);
        let task = params.task_id.clone();
        let reply = in_flight
            .run(async { self.handler.get_task(params, context).await })
            .await;
        report_task(&self.tasks(), &task, reply.as_ref());
        reply
    }

    async fn cancel_task(&self, params: CancelTaskParams, context: Context) -> Response<()> {
        let (in_flight, task) = (
            self.start("tasks/cancel", None, &context),
            params.task_id.clone(),
        );
        let reply = in_flight
            .run(async { self.handler.cancel_task(params, context).await })
            .await;
        reply.inspect(|()| self.tasks().task_cancelled(&task))
    }

    async fn get_prompt(
        &self,
        params: GetPromptRequestParams,
        context: Context,
    ) -> Response<GetPromptResponse> {
        let in_flight = self.start("prompts/get", Some(&params.name), &context);
        in_flight
            .run(async { self.handler.get_prompt(params, context).await })
            .await
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: Context,
    ) -> Response<CustomResult> {
        let in_flight = self.start(&request.method, None, &context);
        in_flight
            .run(async { self.handler.on_custom_request(request, context).await })
            .await
    }

    async fn listen(&self, context: SubscriptionContext) -> Response<()> {
        let in_flight = self.start("subscriptions/listen", None, context.request_context());
        in_flight
            .run(async { self.handler.listen(context).await })
            .await
    }

    requests! {
        "ping" ping() -> ();
        "initialize" initialize(params: InitializeRequestParams) -> InitializeResult;
        "server/discover" discover() -> DiscoverResult;
        "completion/complete" complete(params: CompleteRequestParams) -> CompleteResult;
        "logging/setLevel" set_level(params: SetLevelRequestParams) -> ();
        "tools/list" list_tools(params: Option<PaginatedRequestParams>) -> ListToolsResult;
        "prompts/list" list_prompts(params: Option<PaginatedRequestParams>) -> ListPromptsResult;
        "resources/list" list_resources(params: Option<PaginatedRequestParams>) -> ListResourcesResult;
        "resources/templates/list" list_resource_templates(params: Option<PaginatedRequestParams>) -> ListResourceTemplatesResult;
        "resources/read" read_resource(params: ReadResourceRequestParams) -> ReadResourceResponse;
        "resources/directory/read" read_resource_directory(params: ReadResourceDirectoryRequestParams) -> ReadResourceDirectoryResult;
        "resources/subscribe" subscribe(params: SubscribeRequestParams) -> ();
        "resources/unsubscribe" unsubscribe(params: UnsubscribeRequestParams) -> ();
        "tasks/update" update_task(params: UpdateTaskParams) -> ();
        "skills/list" list_skills(params: Option<PaginatedRequestParams>) -> ListSkillsResult;
        "skills/get" get_skill(params: GetSkillRequestParams) -> GetSkillResult;
    }

    notifications! {
        on_cancelled(params: CancelledNotificationParam);
        on_progress(params: ProgressNotificationParam);
        on_initialized();
        on_roots_list_changed();
        on_custom_notification(notification: CustomNotification);
    }

    fn get_info(&self) -> ServerConfig {
        self.handler.get_info()
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.handler.get_tool(name)
    }

    fn negotiate_initialize(&self, params: &InitializeRequestParams) -> Response<InitializeResult> {
        self.handler.negotiate_initialize(params)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        self.handler.supported_protocol_versions()
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        self.handler.accepted_subscription_filter(requested)
    }
}
