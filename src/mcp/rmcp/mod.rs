//! Wrappers for rmcp's clients and servers.

mod client;
mod connection;
mod replies;
mod server;
mod server_requests;

pub use self::client::{Client, client};
pub use self::connection::Connection;
pub use self::server::{Server, server};
pub use self::server_requests::{ClientService, ask_client, client_handler};
