//! All that a rig agent needs for turnscope: a run around each prompt, and a traced MCP client.

use anyhow::Result;
use futures_util::TryStreamExt;
use rig_agent::prelude::{Agent, MultiTurnStreamItem};
use rig_core::message::ToolName;
use rig_core::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use rmcp::model::CallToolRequestParams;
use serde_json::Value;
use turnscope::mcp::Client;

/// Turns, model calls and tool calls all come from rig's own spans.
pub async fn ask(agent: &Agent, question: &str) -> Result<String> {
    let run = turnscope::run("assistant").goal(question);
    let response = run.trace(async |_| agent.prompt(question).await).await?;
    Ok(response.output().to_owned())
}

/// rig takes the span that is current when the stream is made, so make it inside the run.
pub async fn ask_streamed(
    agent: &Agent,
    question: &str,
    mut show: impl FnMut(MultiTurnStreamItem),
) -> Result<()> {
    let run = turnscope::run("assistant").goal(question);
    run.trace(async |_| {
        let mut stream = agent.prompt(question).stream();
        while let Some(item) = stream.try_next().await? {
            show(item);
        }
        Ok(())
    })
    .await
}

/// The server's tools, called through turnscope's client. It joins rig's span for the call, and
/// adds the server's name, the sizes, the kind of failure and the context in `_meta`.
pub async fn mcp_tools(server: &Client) -> Result<Vec<DynamicTool>> {
    let mut tools = Vec::new();
    for tool in server.list_all_tools().await? {
        let (server, name) = (server.clone(), tool.name.to_string());
        tools.push(DynamicTool::new(
            ToolName::new(name.clone())?,
            tool.description.as_deref().unwrap_or_default(),
            tool.schema_as_json_value(),
            move |arguments| Box::pin(call(server.clone(), name.clone(), arguments)),
        ));
    }
    Ok(tools)
}

async fn call(
    server: Client,
    tool: String,
    arguments: Value,
) -> Result<ToolOutput, ToolExecutionError> {
    let mut params = CallToolRequestParams::new(tool);
    params.arguments = arguments.as_object().cloned();
    let result = server.call_tool(params).await;
    let result = result.map_err(|error| ToolExecutionError::provider(error.to_string()))?;
    let output = rig_rmcp::mcp_result_output(&result)?;
    if result.is_error == Some(true) {
        return Err(ToolExecutionError::other("the tool failed").with_model_output(output));
    }
    Ok(output)
}
