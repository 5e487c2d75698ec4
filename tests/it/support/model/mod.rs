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
mod reply;
mod request;
mod wire;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use self::http::Response;
#[allow(unused_imports, reason = "not every test crate names them all")]
pub use self::reply::{Bill, Fault, Reply, Tokens, ToolCall};
pub use self::request::{Api, Request};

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
