//! What the `reqwest-middleware` layer adds to a streamed model call, beside parsing its bytes once.

use std::convert::Infallible;
use std::hint::black_box;

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use serde_json::{Value, json};

use crate::clock::{memory_mib, process_cpu_ns};
use crate::rounds::{Figures, SPANS, figures, measure};
use crate::{Options, case};

const CPU: &str = "process µs/call";
const CHUNKS: usize = 2000;
const CONVERSATION_BYTES: usize = 200_000;

pub fn compare(options: &Options) -> Result<()> {
    let apis = ["chat", "responses", "anthropic", "gemini", "ollama"];
    let mut cases = Vec::new();
    for api in apis {
        for mode in ["bare", "traced", "parse"] {
            cases.push(
                case!(format!("{api}, {mode}") => "models", api, mode, options.size(100), CHUNKS),
            );
        }
    }
    let medians = measure(&cases, options.rounds.min(5))?;
    medians.print("A conversation of 200 KB, answered by a stream of 2,000 chunks");
    for api in apis {
        let cpu = |mode| medians.get(&format!("{api}, {mode}"), CPU);
        let ratio = (cpu("traced") - cpu("bare")) / cpu("parse");
        let verdict = if ratio <= 0.5 { "met" } else { "MISSED" };
        println!("- {api}, added / parse: {ratio:.2} (target 0.5: {verdict})");
    }

    let lengths = [CHUNKS, options.size(1000 * CHUNKS)];
    let cases = lengths
        .map(|chunks| case!(format!("{chunks} chunks") => "models", "chat", "traced", 1, chunks));
    measure(&cases, 1)?.print("Memory as a stream grows");
    Ok(())
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    Bare,
    Traced,
    /// Parses the request and each event's JSON into a `Value`
    Parse,
}

#[derive(clap::Args)]
pub struct Worker {
    api: Api,
    mode: Mode,
    calls: usize,
    chunks: usize,
}

/// A provider in memory, so that no socket's cost and noise are in the figures.
#[derive(Clone)]
struct Provider {
    /// The first event, the one that is repeated, and the last.
    events: [Bytes; 3],
    chunks: usize,
}

impl Provider {
    fn new(api: Api, chunks: usize) -> Self {
        let chat = |delta, reason, usage| {
            format!(
                r#"{{"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1798761600,"model":"gpt-5-2025-08-07","service_tier":"default","system_fingerprint":"fp_0123456789","choices":[{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{reason}}}],"usage":{usage}}}"#
            )
        };
        let gemini = |reason| {
            format!(
                r#"{{"candidates": [{{"content": {{"parts": [{{"text": " word"}}],"role": "model"}},{reason}"index": 0}}],"usageMetadata": {{"promptTokenCount": 50000,"candidatesTokenCount": 2000,"totalTokenCount": 52000}},"modelVersion": "gemini-2.5-pro","responseId": "0123456789abcdefghijkl"}}"#
            )
        };
        let ollama = |end| {
            format!(
                r#"{{"model":"llama3.2","created_at":"2027-01-01T00:00:00.000000Z","message":{{"role":"assistant","content":" word"}},{end}}}"#
            )
        };
        let events: [String; 3] = match api {
            Api::Chat => [
                chat(r#"{"role":"assistant"}"#, "null", "null"),
                chat(r#"{"content":" word"}"#, "null", "null"),
                chat("{}", r#""stop""#, r#"{"prompt_tokens":50000,"completion_tokens":2000}"#),
            ],
            Api::Responses => [
                r#"{"type":"response.created","response":{"id":"resp_1","model":"gpt-5","status":"in_progress"}}"#,
                r#"{"type":"response.output_text.delta","sequence_number":1000,"item_id":"msg_0123456789abcdef0123456789abcdef","output_index":0,"content_index":0,"delta":" word","logprobs":[]}"#,
                r#"{"type":"response.completed","response":{"status":"completed","usage":{"input_tokens":50000,"output_tokens":2000}}}"#,
            ].map(String::from),
            Api::Anthropic => [
                r#"{"type":"message_start","message":{"id":"msg_1","model":"claude-sonnet-4-5","usage":{"input_tokens":50000}}}"#,
                r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}"#,
                r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2000}}"#,
            ].map(String::from),
            Api::Gemini => ["", "", r#""finishReason": "STOP","#].map(gemini),
            Api::Ollama => [
                r#""done":false"#,
                r#""done":false"#,
                r#""done":true,"done_reason":"stop","prompt_eval_count":50000,"eval_count":2000"#,
            ].map(ollama),
        };
        let frame = |event: String| match (api, event.split('"').nth(3)) {
            (Api::Ollama, _) => format!("{event}\n"),
            (Api::Responses | Api::Anthropic, Some(kind)) => {
                format!("event: {kind}\ndata: {event}\n\n")
            }
            _ => format!("data: {event}\n\n"),
        };
        let events = events.map(|event| frame(event).into());
        Self { events, chunks }
    }

    fn chunks(&self) -> impl Iterator<Item = Bytes> + use<> {
        let [first, middle, last] = self.events.clone();
        let middle = std::iter::repeat_n(middle, self.chunks - 2);
        [first].into_iter().chain(middle).chain([last])
    }
}

#[async_trait::async_trait]
impl Middleware for Provider {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let chunks = futures_util::stream::iter(self.chunks().map(Ok::<_, Infallible>));
        let reply = http::Response::builder().header("content-type", "text/event-stream");
        let reply = reply.body(reqwest::Body::wrap_stream(chunks));
        Ok(reply.expect("a valid header").into())
    }
}

/// The path and body of a request with twenty tools, whose messages are pieces of source code.
fn request(api: Api) -> (&'static str, Bytes) {
    let source: Vec<char> = include_str!("library.rs").chars().collect();
    let texts = source.chunks(2000).cycle().map(String::from_iter);
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for (text, role) in texts.zip(["user", "assistant"].into_iter().cycle()) {
        let message = match api {
            Api::Gemini => json!({"role": role, "parts": [{"text": text}]}),
            Api::Anthropic => json!({"role": role, "content": [{"type": "text", "text": text}]}),
            _ => json!({"role": role, "content": text}),
        };
        bytes += message.to_string().len();
        messages.push(message);
        if bytes >= CONVERSATION_BYTES {
            break;
        }
    }
    let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}});
    let tool = |number| json!({"name": format!("tool{number}"), "description": "Reads a file.", "parameters": schema});
    let (path, list) = match api {
        Api::Chat => ("/v1/chat/completions", "messages"),
        Api::Responses => ("/v1/responses", "input"),
        Api::Anthropic => ("/v1/messages", "messages"),
        Api::Gemini => ("/v1beta/models/m:streamGenerateContent", "contents"),
        Api::Ollama => ("/api/chat", "messages"),
    };
    let tools = Value::from_iter((0..20).map(tool));
    let body = json!({"model": "m", "stream": true, "tools": tools, list: messages});
    (path, body.to_string().into())
}

impl Worker {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<Figures> {
        let provider = Provider::new(self.api, self.chunks);
        let (path, body) = request(self.api);
        if self.mode == Mode::Parse {
            return self.parse(&provider, &body);
        }
        let telemetry = turnscope::init()?;
        let mut client = ClientBuilder::new(reqwest::Client::new());
        if self.mode == Mode::Traced {
            client = client.with(turnscope::client::TraceModels::new());
        }
        let (client, url) = (
            client.with(provider).build(),
            format!("http://127.0.0.1{path}"),
        );

        let before = process_cpu_ns();
        let calls = turnscope::run("agent").trace(async |_| {
            for _ in 0..self.calls {
                let mut reply = client.post(&url).body(body.clone()).send().await?;
                while let Some(chunk) = reply.chunk().await? {
                    black_box(chunk);
                }
            }
            anyhow::Ok(())
        });
        calls.await?;
        let file = telemetry.events_file().map(ToOwned::to_owned);
        let spans = telemetry.shutdown()?.spans.delivered;
        let cpu = (process_cpu_ns() - before) / 1000.0 / self.calls as f64;

        let rows = std::fs::read_to_string(file.unwrap_or_default())?;
        let billed = rows.matches(r#""output_tokens":2000"#).count();
        ensure!(
            self.mode == Mode::Bare || billed == self.calls,
            "{billed} calls were read"
        );
        let peak = memory_mib("self", "VmHWM");
        Ok(figures([
            (CPU, cpu),
            ("peak MiB", peak),
            (SPANS, spans as f64),
        ]))
    }

    /// Finding the events is not counted.
    fn parse(&self, provider: &Provider, body: &[u8]) -> Result<Figures> {
        let json_of =
            |chunk: Bytes| chunk.slice(chunk.iter().position(|&byte| byte == b'{').unwrap_or(0)..);
        let events: Vec<_> = provider.chunks().map(json_of).collect();
        let before = process_cpu_ns();
        for _ in 0..self.calls {
            for json in events.iter().map(|event| &event[..]).chain([body]) {
                black_box(serde_json::from_slice::<Value>(json)?);
            }
        }
        let cpu = (process_cpu_ns() - before) / 1000.0 / self.calls as f64;
        Ok(figures([(CPU, cpu)]))
    }
}
