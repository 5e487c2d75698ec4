//! The agent's connections to its three servers.

use std::process::Stdio;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rmcp::model::{CallToolRequestParams, Tool};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use turnscope::mcp::Client;

use crate::model::{ToolRequest, http_client};
use crate::servers::ServerName;

struct Connection {
    client: Client<RunningService<RoleClient, ()>>,
    process: Child,
    tools: OnceLock<Vec<Tool>>,
}

pub(crate) struct Toolbox(Vec<Connection>);

impl Toolbox {
    pub(crate) async fn start() -> Result<Self> {
        let servers = [ServerName::Files, ServerName::Shell, ServerName::Reports];
        let connections = servers.map(connect);
        Ok(Self(futures_util::future::try_join_all(connections).await?))
    }

    /// Every server's tools, as OpenAI's API wants them.
    pub(crate) async fn list(&self) -> Result<Value> {
        let mut all = Vec::new();
        for connection in &self.0 {
            let tools = connection.client.list_all_tools().await?;
            all.extend(tools.iter().map(|tool| {
                json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}})
            }));
            let _ = connection.tools.set(tools);
        }
        Ok(all.into())
    }

    /// The text for the model, as an `Err` if the call failed in any way.
    pub(crate) async fn call(&self, request: &ToolRequest) -> Result<String, String> {
        let offers = |connection: &&Connection| {
            connection
                .tools
                .get()
                .into_iter()
                .flatten()
                .any(|tool| tool.name == request.name)
        };
        // The client wrapper makes the span by itself. This one adds a label and the model's id,
        // and the two become one.
        let mut span = turnscope::tool(&request.name).tool_call_id(&request.id);
        if let Some(label) = request.arguments["path"]
            .as_str()
            .or(request.arguments["command"].as_str())
        {
            span = span.label(label);
        }
        let Some(Connection { client, .. }) = self.0.iter().find(offers) else {
            return span
                .trace(async |_| Err(format!("there is no tool named {}", request.name)))
                .await;
        };
        let mut params = CallToolRequestParams::new(request.name.clone());
        params.arguments = request.arguments.as_object().cloned();
        let result = span
            .server(client.server())
            .trace(|_| client.call_tool(params))
            .await;

        let result = result.map_err(|error| error.to_string())?;
        let text = result
            .content
            .iter()
            .filter_map(|block| Some(block.as_text()?.text.as_str()))
            .collect();
        if result.is_error == Some(true) {
            Err(text)
        } else {
            Ok(text)
        }
    }

    /// Each server exits when its input ends, after it has sent its spans.
    pub(crate) async fn stop(self) -> Result<()> {
        let stop = |mut connection: Connection| async move {
            connection.client.into_inner().cancel().await?;
            anyhow::Ok(connection.process.wait().await?)
        };
        futures_util::future::try_join_all(self.0.into_iter().map(stop))
            .await
            .map(drop)
    }
}

/// A server is this same program, with the same options.
async fn connect(server: ServerName) -> Result<Connection> {
    let mut process = Command::new(std::env::current_exe()?)
        .args(["--serve", server.as_str()])
        .args(std::env::args_os().skip(1))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = process.stdout.take().context("no stdout")?;
    let service = if server == ServerName::Reports {
        let url = BufReader::new(output)
            .lines()
            .next_line()
            .await?
            .context("the reports server did not start")?;
        let http = http_client(&url)?;
        let config = StreamableHttpClientTransportConfig::with_uri(url);
        ().serve(StreamableHttpClientTransport::with_client(http, config))
            .await?
    } else {
        ().serve((output, process.stdin.take().context("no stdin")?))
            .await?
    };
    Ok(Connection {
        client: turnscope::mcp::client(server.as_str(), service),
        process,
        tools: OnceLock::new(),
    })
}
