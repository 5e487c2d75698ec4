//! Asks a rig agent a question, and traces the run.
//!
//! ```text
//! OPENAI_API_KEY=… cargo run -- MODEL "What is in Cargo.toml?" MCP_SERVER_COMMAND…
//! ```
//!
//! `OPENAI_BASE_URL` names another OpenAI-compatible endpoint.

use anyhow::{Result, bail};
use rig_agent::AgentBuilder;
use rig_core::providers::openai::OpenAI;
use rig_example::{ask, mcp_tools};
use rmcp::ServiceExt;
use rmcp::transport::TokioChildProcess;

#[tokio::main]
async fn main() -> Result<()> {
    let _telemetry = turnscope::init()?;

    let words: Vec<_> = std::env::args().skip(1).collect();
    let [model, question, program, arguments @ ..] = &words[..] else {
        bail!("usage: rig-example MODEL QUESTION MCP_SERVER_COMMAND…");
    };
    let mut command = tokio::process::Command::new(program);
    command.args(arguments);
    let connection = ().serve(TokioChildProcess::new(command)?).await?;
    let server = turnscope::mcp::client("tools", connection.peer().clone());

    let agent = AgentBuilder::new(OpenAI::from_env()?.chat(model))
        .default_max_turns(8)
        .dynamic_tools(mcp_tools(&server).await?)
        .build();
    let answer = ask(&agent, question).await;
    connection.cancel().await?;
    println!("{}", answer?);
    Ok(())
}
