//! MCP: one trace across client, proxy and server.
//!
//! | you have | use |
//! |---|---|
//! | an rmcp client or server | `client` and `server` (feature `rmcp`) |
//! | JSON-RPC messages as `serde_json::Value` | [`inject`] and [`extract`] |
//! | a client or server that you cannot edit | the command `turnscope proxy` |

// The wrappers and the tap each use only a part of what they share.
#![cfg_attr(not(all(feature = "rmcp", feature = "cli")), allow(dead_code))]

mod call;
mod context;
mod json;
mod reply;
#[cfg(feature = "rmcp")]
mod rmcp;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod tap;
mod unfinished;
mod waiting;

pub use self::context::{extract, inject};
#[cfg(feature = "rmcp")]
pub use self::rmcp::{
    Client, ClientService, Connection, Server, ask_client, client, client_handler, server,
};
pub use crate::span::Caller;
