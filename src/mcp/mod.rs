//! MCP: one trace across client, proxy and server.
//!
//! | you have | use |
//! |---|---|
//! | an rmcp client or server | `client` and `server` (feature `rmcp`) |
//! | JSON-RPC messages as `serde_json::Value` | [`inject`] and [`extract`] |
//! | the bytes between a client and a server | [`Tap`], as `turnscope proxy` does |

mod call;
mod context;
mod json;
mod reply;
#[cfg(feature = "rmcp")]
mod rmcp;
mod tap;
mod unfinished;
mod waiting;

pub use self::context::{extract, inject};
#[cfg(feature = "rmcp")]
pub use self::rmcp::{
    Client, ClientService, Connection, Server, ask_client, client, client_handler, server,
};
pub use self::tap::{Edits, Exchange, Link, Tap};
pub use crate::span::Caller;
