//! MCP: one trace across client, proxy and server.
//!
//! | you have | use |
//! |---|---|
//! | an rmcp client or server | `client` and `server` (feature `rmcp`) |
//! | JSON-RPC messages as `serde_json::Value` | [`inject`] and [`extract`] |
//! | a client or server that you cannot edit | the command `turnscope proxy` |

// `call`, `reply`, `unfinished` and `waiting` serve the wrappers and the proxy, and are public
// only through the hidden `proxy`.
#![cfg_attr(not(feature = "cli"), allow(unreachable_pub))]
#![cfg_attr(not(any(feature = "rmcp", feature = "cli")), allow(dead_code))]

#[allow(missing_docs)]
mod call;
#[allow(missing_docs)]
mod context;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod proxy;
#[allow(missing_docs)]
mod reply;
#[cfg(feature = "rmcp")]
mod rmcp;
#[allow(missing_docs)]
mod unfinished;
#[allow(missing_docs)]
mod waiting;

pub use self::context::{extract, inject};
#[cfg(feature = "rmcp")]
pub use self::rmcp::{
    Client, ClientService, Connection, Server, ask_client, client, client_handler, server,
};
pub use crate::span::Caller;
