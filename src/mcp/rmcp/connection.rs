//! The things that a client wrapper can stand on.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, GetPromptRequestParams, GetPromptResult,
    ReadResourceRequestParams, ReadResourceResult,
};
use rmcp::service::{MaybeSendFuture, RunningService};
use rmcp::{Peer, RoleClient, Service, ServiceError};

/// A connection to a server: a `RunningService`, a bare `Peer`, or an `Arc` of or a reference to
/// either. Only a `RunningService` answers `input_required` rounds by itself.
pub trait Connection: sealed::Rounds {
    /// The connection's peer.
    fn peer(&self) -> &Peer<RoleClient>;
}

impl Connection for Peer<RoleClient> {
    fn peer(&self) -> &Peer<RoleClient> {
        self
    }
}

impl<S: Service<RoleClient>> Connection for RunningService<RoleClient, S> {
    fn peer(&self) -> &Peer<RoleClient> {
        self
    }
}

impl<C: Connection> Connection for Arc<C> {
    fn peer(&self) -> &Peer<RoleClient> {
        C::peer(self)
    }
}

impl<C: Connection> Connection for &C {
    fn peer(&self) -> &Peer<RoleClient> {
        C::peer(self)
    }
}

/// Declares the requests that can take several rounds, and hands each to the connection's own
/// method of that name.
macro_rules! rounds {
    ($($name:ident($params:ty) -> $result:ty;)*) => {
        pub trait Rounds {
            $(fn $name(&self, params: $params) -> impl Reply<$result>;)*
        }
        impl Rounds for Peer<RoleClient> {
            $(fn $name(&self, params: $params) -> impl Reply<$result> { Peer::$name(self, params) })*
        }
        impl<S: Service<RoleClient>> Rounds for RunningService<RoleClient, S> {
            $(fn $name(&self, params: $params) -> impl Reply<$result> { RunningService::$name(self, params) })*
        }
        impl<C: Rounds> Rounds for Arc<C> {
            $(fn $name(&self, params: $params) -> impl Reply<$result> { C::$name(self, params) })*
        }
        impl<C: Rounds> Rounds for &C {
            $(fn $name(&self, params: $params) -> impl Reply<$result> { C::$name(self, params) })*
        }
    };
}

mod sealed {
    use super::*;

    pub trait Reply<T>: Future<Output = Result<T, ServiceError>> + MaybeSendFuture {}
    impl<T, F: Future<Output = Result<T, ServiceError>> + MaybeSendFuture> Reply<T> for F {}

    rounds! {
        call_tool(CallToolRequestParams) -> CallToolResult;
        get_prompt(GetPromptRequestParams) -> GetPromptResult;
        read_resource(ReadResourceRequestParams) -> ReadResourceResult;
    }
}
