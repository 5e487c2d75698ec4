//! Requests from a server to its client: sampling, elicitation, roots and ping.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use rmcp::model::{ClientResult, GetMeta, ProtocolVersion, ServerNotification, ServerRequest};
use rmcp::service::{NotificationContext, RequestContext, ServiceRole};
use rmcp::{ErrorData, Peer, RoleClient, RoleServer, Service, ServiceError};

use super::replies::outcome_of;
use crate::mcp::call::CallBuilder;
use crate::span::Side;

/// Sends a request from a server's handler to its client, with a span and its context.
///
/// Protocol 2026-07-28 has `input_required` rounds instead, which need nothing from you.
pub async fn ask_client(
    peer: &Peer<RoleServer>,
    mut request: ServerRequest,
) -> Result<ClientResult, ServiceError> {
    let call = CallBuilder::new(Side::Client, None, request.method(), None).request();
    call.inject(request.get_meta_mut());
    let reply = call.wrap(pin!(peer.send_request(request))).await;
    call.end(outcome_of(&reply));
    reply
}

/// Wraps a `ClientHandler`, so that what `server` asks of it has a span too.
pub fn client_handler<S: Service<RoleClient>>(
    server: impl Into<Arc<str>>,
    handler: S,
) -> ClientService<S> {
    let server = server.into();
    ClientService { handler, server }
}

/// A traced `ClientHandler`. Call `serve` on it as on the handler.
#[derive(Clone, Debug)]
pub struct ClientService<S> {
    handler: S,
    server: Arc<str>,
}

impl<S: Service<RoleClient>> Service<RoleClient> for ClientService<S> {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let start = CallBuilder::new(Side::Server, Some(&self.server), request.method(), None)
            .request_id(&context.id);
        // A request inside an `input_required` result has no context, but runs inside its call's span.
        let inside_rmcp = tracing::Span::current()
            .metadata()
            .is_none_or(|span| crate::keys::is_rmcp_target(span.target()));
        let call = match crate::mcp::context::read(&context.meta) {
            None if !inside_rmcp => start.request(),
            caller => start.received(caller, None).request(),
        };
        let reply = call
            .wrap(pin!(async {
                self.handler.handle_request(request, context).await
            }))
            .await;
        call.end(outcome_of(&reply));
        reply
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        context: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        self.handler
            .handle_notification(notification, context)
            .await
    }

    fn get_info(&self) -> <RoleClient as ServiceRole>::Info {
        self.handler.get_info()
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        self.handler.supported_protocol_versions()
    }
}
