//! A traced rmcp server.
//!
//! `cargo run --example mcp_server` serves on stdio, and `… -- http` on Streamable HTTP.

#![allow(clippy::print_stdout)]

use std::sync::Arc;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{ErrorData, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use tokio::io::AsyncReadExt;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    text: String,
}

struct Echo;

#[tool_router]
impl Echo {
    #[tool(description = "Returns the text")]
    fn echo(&self, Parameters(input): Parameters<Input>) -> String {
        input.text
    }

    #[tool(description = "Fails with a result that the model gets to see")]
    fn fail(&self, Parameters(input): Parameters<Input>) -> Result<String, String> {
        Err(input.text)
    }

    #[tool(description = "Fails with a JSON-RPC error")]
    fn reject(&self, Parameters(input): Parameters<Input>) -> Result<String, ErrorData> {
        Err(ErrorData::internal_error(input.text, None))
    }
}

#[tool_handler]
impl ServerHandler for Echo {}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let _telemetry = turnscope::init()?;
    let traced = || turnscope::mcp::server("echo", Echo);

    if std::env::args().nth(1).as_deref() != Some("http") {
        traced()
            .serve(rmcp::transport::stdio())
            .await?
            .waiting()
            .await?;
        return Ok(());
    }
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(traced()), sessions, Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    eprintln!("Press Enter to stop.");
    let mut keyboard = tokio::io::stdin();
    tokio::select! {
        served = axum::serve(listener, axum::Router::new().nest_service("/mcp", service)) => served?,
        _ = keyboard.read_u8() => {}
    }
    Ok(())
}
