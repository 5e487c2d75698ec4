//! A scriptable model on loopback. It speaks five APIs, and keeps a ledger of what it billed.
//!
//! It needs no runtime, and other test crates include it with `#[path]`.

#![allow(dead_code, unreachable_pub)]

mod anthropic;
mod gemini;
mod http;
mod ollama;
mod openai_chat;
mod openai_responses;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use self::http::Response;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

impl Api {
    pub const ALL: [Self; 5] = [
        Self::Chat,
        Self::Responses,
        Self::Anthropic,
        Self::Gemini,
        Self::Ollama,
    ];

    fn of(path: &str) -> Option<Self> {
        let endings = [
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            ("/messages", Self::Anthropic),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
            ("/api/chat", Self::Ollama),
        ];
        let found = endings.iter().find(|(ending, _)| path.ends_with(ending));
        found.map(|&(_, api)| api)
    }
}

/// A request for a model's answer.
#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    /// With its query.
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub model: String,
    pub stream: bool,
}

impl Request {
    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let tools = items(&self.body["tools"]).flat_map(|tool| {
            let group = items(&tool["functionDeclarations"]).chain(items(&tool["tools"]));
            group.chain([tool, &tool["function"]])
        });
        tools.filter_map(|tool| tool["name"].as_str()).collect()
    }

    /// How many tool results the conversation holds, which tells a script how far it has come.
    pub fn tool_results(&self) -> usize {
        let lists = ["messages", "input", "contents"].into_iter();
        let messages = lists.flat_map(|key| items(&self.body[key]));
        let all = messages.flat_map(|message| {
            let parts = items(&message["content"]).chain(items(&message["parts"]));
            parts.chain([message])
        });
        all.filter(|item| {
            let kind = item["type"].as_str().unwrap_or_default();
            item["role"] == "tool"
                || kind == "tool_result"
                || kind.ends_with("_call_output")
                || item.get("functionResponse").is_some()
        })
        .count()
    }

    /// Whether the body, as JSON, holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Tokens by turnscope's rule: the cache is part of `input`, and reasoning is part of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Part of `cache_write`.
    pub cache_write_1h: u64,
    pub reasoning: u64,
}

impl Tokens {
    /// Without the splits that `api` cannot report.
    fn as_reported_by(mut self, api: Api) -> Self {
        if api != Api::Anthropic {
            self.cache_write_1h = 0;
        }
        if matches!(api, Api::Gemini | Api::Ollama) {
            self.cache_write = 0;
        }
        if api == Api::Ollama {
            (self.cache_read, self.reasoning) = (0, 0);
        }
        self
    }
}

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
    /// The group of tools that it belongs to, in the Responses API.
    pub namespace: Option<String>,
}

/// What the model does with a request.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// By default, figures that differ from call to call and use every split.
    pub tokens: Option<Tokens>,
    /// By default, the model that was asked for.
    pub model: Option<String>,
    pub fault: Option<Fault>,
}

/// No reply with a fault is billed.
#[derive(Clone, Debug)]
pub enum Fault {
    /// This HTTP status, with this message in the API's error format.
    Status(u16, String),
    /// The stream ends in good order, but before its finish reason.
    Cut,
    /// The connection closes in the middle of the body.
    Disconnect,
    /// The stream reports an error with this message, after a status of 200.
    InStream(String),
    /// A status of 200, with this content type and body.
    Raw(&'static str, Vec<u8>),
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn call(name: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub fn status(status: u16) -> Self {
        Self::default().fault(Fault::Status(status, "The mock refuses.".into()))
    }

    pub fn and_call(mut self, name: impl Into<String>, arguments: Value) -> Self {
        self.calls.push(ToolCall {
            name: name.into(),
            arguments,
            namespace: None,
        });
        self
    }

    pub fn tokens(mut self, tokens: Tokens) -> Self {
        self.tokens = Some(tokens);
        self
    }

    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    pub fn fault(mut self, fault: Fault) -> Self {
        self.fault = Some(fault);
        self
    }
}

/// One answered call.
#[derive(Clone, Debug)]
pub struct Bill {
    pub api: Api,
    /// Ollama does not send it.
    pub id: String,
    /// The model that answered.
    pub model: String,
    pub tokens: Tokens,
    /// In the API's word. The Responses API has none, so this is Chat's there.
    pub finish_reason: &'static str,
    pub text: String,
    /// Each with its id.
    pub calls: Vec<(String, ToolCall)>,
}

impl Bill {
    fn new(request: &Request, reply: &Reply, number: u64) -> Self {
        let tokens = reply.tokens.unwrap_or(Tokens {
            input: 1000 + 101 * number,
            output: 50 + 7 * number,
            cache_read: 400 + number,
            cache_write: 200 + number,
            cache_write_1h: 30 + number,
            reasoning: 10 + number,
        });
        let (id, call_id, stop, tool_stop) = match request.api {
            Api::Chat => ("chatcmpl-", "call_", "stop", "tool_calls"),
            Api::Responses => ("resp_", "call_", "stop", "tool_calls"),
            Api::Anthropic => ("msg_", "toolu_", "end_turn", "tool_use"),
            Api::Gemini => ("gemini-", "call_", "STOP", "STOP"),
            Api::Ollama => ("ollama-", "call_", "stop", "stop"),
        };
        let calls = reply.calls.iter().cloned().enumerate();
        Self {
            api: request.api,
            id: format!("{id}{number:04}"),
            model: reply.model.as_ref().unwrap_or(&request.model).clone(),
            tokens: tokens.as_reported_by(request.api),
            finish_reason: [tool_stop, stop][usize::from(reply.calls.is_empty())],
            text: reply.text.clone(),
            calls: calls
                .map(|(index, call)| (format!("{call_id}{number:04}x{index}"), call))
                .collect(),
        }
    }
}

/// An answer in one API's format, both ways.
struct Wire {
    plain: Value,
    /// The stream's events before the finish reason.
    opening: Vec<Value>,
    closing: Vec<Value>,
}

/// `text` in the pieces that a stream brings.
fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    characters.chunks(5).map(String::from_iter).collect()
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

struct State {
    script: Script,
    seed: u64,
    requests: Vec<Request>,
    bills: Vec<Bill>,
}

pub struct Model {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Model {
    /// A model whose every reply `script` decides.
    pub fn start(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let model = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new(Mutex::new(State {
                script: Box::new(script),
                seed: 1,
                requests: Vec::new(),
                bills: Vec::new(),
            })),
        };
        let state = Arc::clone(&model.state);
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                let answer = move |request| state.lock().unwrap().answer(request);
                thread::spawn(move || http::serve(&connection, answer));
            }
        });
        model
    }

    /// A model that gives these replies in turn, and a short text after them.
    pub fn replying(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies = replies.into_iter().collect::<Vec<_>>().into_iter();
        Self::start(move |_| replies.next().unwrap_or_else(|| Reply::text("Done.")))
    }

    /// Chooses the bytes at which replies are split into chunks.
    pub fn seed(self, seed: u64) -> Self {
        self.state.lock().unwrap().seed = seed;
        self
    }

    /// The base URL, without `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Every request for an answer so far, whatever its reply.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn bills(&self) -> Vec<Bill> {
        self.state.lock().unwrap().bills.clone()
    }

    /// The sum of all bills.
    pub fn billed(&self) -> Tokens {
        let bills = self.bills();
        let sum = |part: fn(&Tokens) -> u64| bills.iter().map(|bill| part(&bill.tokens)).sum();
        Tokens {
            input: sum(|tokens| tokens.input),
            output: sum(|tokens| tokens.output),
            cache_read: sum(|tokens| tokens.cache_read),
            cache_write: sum(|tokens| tokens.cache_write),
            cache_write_1h: sum(|tokens| tokens.cache_write_1h),
            reasoning: sum(|tokens| tokens.reasoning),
        }
    }
}

impl State {
    fn answer(&mut self, sent: http::Request) -> Response {
        let path = sent.path.split('?').next().unwrap_or_default();
        let (Some(api), "POST") = (Api::of(path), sent.method.as_str()) else {
            return errand(&sent, path);
        };
        let Ok(body) = serde_json::from_slice::<Value>(&sent.body) else {
            return Response::json(400, &error(api, 400, "The body is not JSON."));
        };
        let (model, stream) = match path.rsplit('/').next().unwrap().rsplit_once(':') {
            Some((model, method)) => (model, method.starts_with("stream")),
            None => (
                body["model"].as_str().unwrap_or_default(),
                body["stream"].as_bool().unwrap_or(api == Api::Ollama),
            ),
        };
        let request = Request {
            api,
            model: model.into(),
            stream,
            path: sent.path,
            headers: sent.headers,
            body,
        };
        let reply = (self.script)(&request);
        let number = self.requests.len() as u64 + 1;
        let bill = Bill::new(&request, &reply, number);
        let mut response = respond(&request, &bill, reply.fault.as_ref());
        response.seed = self.seed.wrapping_mul(1_000_003).wrapping_add(number);
        self.bills.extend(reply.fault.is_none().then_some(bill));
        self.requests.push(request);
        response
    }
}

/// Answers what agents ask for besides answers.
fn errand(sent: &http::Request, path: &str) -> Response {
    if sent.headers.contains_key("upgrade") {
        Response::json(426, &json!({}))
    } else if path.ends_with("/count_tokens") || path.ends_with(":countTokens") {
        Response::json(200, &json!({"input_tokens": 100, "totalTokens": 100}))
    } else if path.ends_with("/models") {
        Response::json(200, &json!({"object": "list", "data": [], "models": []}))
    } else {
        Response::json(404, &error(Api::Chat, 404, "No such path."))
    }
}

fn error(api: Api, status: u16, message: &str) -> Value {
    match api {
        Api::Chat | Api::Responses => openai_chat::error(status, message),
        Api::Anthropic => anthropic::error(status, message),
        Api::Gemini => gemini::error(status, message),
        Api::Ollama => json!({"error": message}),
    }
}

fn respond(request: &Request, bill: &Bill, fault: Option<&Fault>) -> Response {
    let api = request.api;
    let wire = match api {
        Api::Chat => openai_chat::wire(bill, request),
        Api::Responses => openai_responses::wire(bill),
        Api::Anthropic => anthropic::wire(bill),
        Api::Gemini => gemini::wire(bill),
        Api::Ollama => ollama::wire(bill),
    };
    let mut events = wire.opening;
    match fault {
        None => events.extend(wire.closing),
        Some(Fault::Status(status, text)) => {
            return Response::json(*status, &error(api, *status, text));
        }
        Some(Fault::Raw(kind, body)) => return Response::new(200, kind, body.clone()),
        Some(Fault::InStream(text)) if api == Api::Responses => {
            events.push(openai_responses::failed(bill, text));
        }
        Some(Fault::InStream(text)) => events.push(error(api, 503, text)),
        Some(Fault::Cut | Fault::Disconnect) => {}
    }
    let mut response = if request.stream {
        stream(request, events, fault.is_none())
    } else {
        Response::json(200, &wire.plain)
    };
    response.disconnect = matches!(fault, Some(Fault::Disconnect));
    response
}

fn stream(request: &Request, mut events: Vec<Value>, whole: bool) -> Response {
    let api = request.api;
    if api == Api::Responses {
        for (number, event) in events.iter_mut().enumerate() {
            event["sequence_number"] = number.into();
        }
    }
    let frame = |event: &Value| match (api, event["type"].as_str()) {
        (Api::Ollama, _) => format!("{event}\n"),
        (Api::Gemini, _) => format!("data: {event}\r\n\r\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
        (_, None) => format!("data: {event}\n\n"),
    };
    let mut body: String = events.iter().map(frame).collect();
    let mut kind = "text/event-stream";
    match api {
        Api::Chat if whole => body += "data: [DONE]\n\n",
        Api::Ollama => kind = "application/x-ndjson",
        Api::Gemini if !request.path.contains("alt=sse") => {
            (kind, body) = ("application/json", format!("{:#}", Value::from(events)));
        }
        _ => {}
    }
    Response {
        chunked: true,
        ..Response::new(200, kind, body.into())
    }
}
