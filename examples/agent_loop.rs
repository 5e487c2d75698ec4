//! The agent of docs/instrument.md: a streamed model, an MCP server, a sub-agent and an approval.
//!
//! `cargo run --example agent_loop -- MODEL TASK SERVER…`, with `OPENAI_API_KEY` or
//! `OPENAI_BASE_URL` set. `SERVER…` is the command of an MCP server on stdio.

#![allow(clippy::print_stdout)]

use anyhow::{Result, bail};
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::CreateChatCompletionRequest;
use futures_util::StreamExt;
use rmcp::model::CallToolRequestParams;
use rmcp::service::{RoleClient, RunningService};
use rmcp::{ServiceExt, transport::TokioChildProcess};
use serde_json::{Value, from_value, json};

const MAX_TURNS: usize = 8;

struct Agent {
    openai: async_openai::Client<OpenAIConfig>,
    model: String,
    server: turnscope::mcp::Client<RunningService<RoleClient, ()>>,
    tools: Vec<Value>,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    // Only needed where async-openai's default features are off, as they are in this repository.
    #[allow(deprecated, reason = "`ring` builds without CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let [_, model, task, program, words @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: agent_loop MODEL TASK SERVER…");
    };
    let mut command = tokio::process::Command::new(program);
    command.args(words);

    let _telemetry = turnscope::init()?;
    let service = ().serve(TokioChildProcess::new(command)?).await?;
    let server = turnscope::mcp::client("tools", service);
    let mut tools = vec![
        function(
            "delegate",
            json!({"type": "object", "properties": {"task": {"type": "string"}}}),
        ),
        function(
            "publish",
            json!({"type": "object", "properties": {"text": {"type": "string"}}}),
        ),
    ];
    for tool in server.list_all_tools().await? {
        tools.push(function(&tool.name, json!(tool.input_schema)));
    }
    let openai = async_openai::Client::new().with_http_service(turnscope::client::openai_service());
    let agent = Agent {
        openai,
        model: model.clone(),
        server,
        tools,
    };
    agent.run("lead", task).await.map(drop)
}

fn function(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

impl Agent {
    async fn run(&self, name: &str, task: &str) -> Result<String> {
        let mut messages = vec![json!({"role": "user", "content": task})];
        let run = turnscope::run(name).goal(task);
        run.trace(async |run| {
            for _ in 0..MAX_TURNS {
                let turn = turnscope::turn().trace(async |_| self.turn(&mut messages).await);
                if let Some(answer) = turn.await? {
                    match answer.is_empty() {
                        true => run.evaluation("answered", 0.0, "fail"),
                        false => run.evaluation("answered", 1.0, "pass"),
                    }
                    return Ok(answer);
                }
            }
            bail!("no answer in {MAX_TURNS} turns")
        })
        .await
    }

    /// The answer, once the model asks for no more tools.
    async fn turn(&self, messages: &mut Vec<Value>) -> Result<Option<String>> {
        let (text, calls) = self.ask(messages).await?;
        if calls.is_empty() {
            return Ok(Some(text));
        }
        let asked = calls.iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
        });
        messages.push(
            json!({"role": "assistant", "content": text, "tool_calls": Value::from_iter(asked)}),
        );
        for call in &calls {
            let result = self.call_tool(call).await;
            let content = result.unwrap_or_else(|error| error.to_string());
            messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": content}));
        }
        Ok(None)
    }

    async fn ask(&self, messages: &[Value]) -> Result<(String, Vec<Call>)> {
        let request: CreateChatCompletionRequest = from_value(json!({
            "model": self.model, "messages": messages, "tools": self.tools,
            "stream_options": {"include_usage": true},
        }))?;
        let mut chunks = self.openai.chat().create_stream(request).await?;

        let (mut text, mut calls) = (String::new(), Vec::<Call>::new());
        while let Some(chunk) = chunks.next().await {
            for choice in chunk?.choices {
                text.extend(choice.delta.content);
                for part in choice.delta.tool_calls.unwrap_or_default() {
                    calls.extend(part.id.map(|id| Call {
                        id,
                        ..Call::default()
                    }));
                    if let (Some(call), Some(function)) = (calls.last_mut(), part.function) {
                        call.name.extend(function.name);
                        call.arguments.extend(function.arguments);
                    }
                }
            }
        }
        println!("{text}");
        Ok((text, calls))
    }

    async fn call_tool(&self, call: &Call) -> Result<String> {
        let arguments: Value = serde_json::from_str(&call.arguments)?;
        let tool = turnscope::tool(&call.name).tool_call_id(&call.id);
        let tool = tool.arguments(&arguments);
        tool.trace(async |span| match call.name.as_str() {
            "delegate" => self.delegate(&arguments).await,
            "publish" => publish(&arguments, &span).await,
            name => self.call_server(name, &arguments).await,
        })
        .await
    }

    async fn call_server(&self, name: &str, arguments: &Value) -> Result<String> {
        let mut request = CallToolRequestParams::new(name.to_owned());
        request.arguments = arguments.as_object().cloned();
        let result = self.server.call_tool(request).await?;
        Ok(serde_json::to_string(&result.content)?)
    }

    async fn delegate(&self, arguments: &Value) -> Result<String> {
        let task = arguments["task"].as_str().unwrap_or_default();
        Box::pin(self.run("helper", task)).await
    }
}

async fn publish(arguments: &Value, span: &turnscope::ToolCall) -> Result<String> {
    let question = format!("Publish {}?", arguments["text"]);
    let approval = turnscope::wait("approval").trace(|_| ask_the_user(question));
    if !approval.await? {
        span.refused();
        bail!("the user said no");
    }
    Ok("published".into())
}

async fn ask_the_user(question: String) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
    Ok(line.transpose()?.is_some_and(|line| line.trim() == "y"))
}
