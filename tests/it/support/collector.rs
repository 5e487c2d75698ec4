//! A scriptable OTLP/HTTP collector on loopback, which keeps what it is sent.
//!
//! It needs no runtime, and other test crates include it with `#[path]`.

#![allow(dead_code, unreachable_pub)]

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as otlp;
pub use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use prost::Message;
use serde_json::Value;
use socket2::{Domain, SockRef, Socket, Type};

/// Polls until `condition` holds, and fails the test after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// What the collector does with a request. Only `Accept`, `Slow` and `Partial` keep spans.
#[derive(Clone, Debug)]
pub enum Reply {
    Accept,
    /// Keeps the spans at once, and answers after this time.
    Slow(Duration),
    /// Rejects this many spans from the end of the request.
    Partial(usize, &'static str),
    Status(u16),
    /// A status, header lines that each end in CRLF, and a body.
    Custom(u16, String, Vec<u8>),
    /// These bytes in place of an HTTP reply.
    Raw(&'static [u8]),
    Reset,
    /// Reads the request and never answers.
    Hang,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    /// After decompression.
    pub body: Vec<u8>,
    pub at: Instant,
}

/// A span as it arrived. Ids are in hex, and a root's parent is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub service: String,
    pub resource: BTreeMap<String, Value>,
    pub name: String,
    pub trace_id: String,
    pub span_id: String,
    pub parent_span_id: String,
    pub kind: SpanKind,
    pub attributes: BTreeMap<String, Value>,
    /// The status's description, if the status is an error.
    pub error: Option<String>,
    pub events: Vec<(String, BTreeMap<String, Value>)>,
    /// For times, links and the rest.
    pub raw: otlp::Span,
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

#[derive(Default)]
struct Log {
    script: Option<Script>,
    requests: Vec<Request>,
    /// Which requests were accepted, and how many spans at their end were not.
    accepted: Vec<(usize, usize)>,
}

pub struct Collector {
    socket: Arc<Socket>,
    address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

impl Collector {
    /// A collector that accepts everything.
    pub fn start() -> Self {
        let collector = Self::down();
        collector.up();
        collector
    }

    /// A collector that holds its port but refuses connections until `up`.
    pub fn down() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
            .unwrap();
        Self {
            address: socket.local_addr().unwrap().as_socket().unwrap(),
            socket: Arc::new(socket),
            log: Arc::default(),
        }
    }

    pub fn up(&self) {
        self.up_with(|stream| stream);
    }

    /// Like `up`, with each connection passed through `wrap`, as for TLS.
    pub fn up_with<S: Read + Write + Send + 'static>(
        &self,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) {
        self.socket.listen(128).unwrap();
        let (socket, log) = (Arc::clone(&self.socket), Arc::clone(&self.log));
        thread::spawn(move || {
            while let Ok((connection, _)) = socket.accept() {
                let tcp = TcpStream::from(connection);
                let (stream, log) = (wrap(tcp.try_clone().unwrap()), Arc::clone(&log));
                thread::spawn(move || serve(stream, &tcp, &log));
            }
        });
    }

    /// The base URL, as for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Decides each reply from now on.
    pub fn script(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.log.lock().unwrap().script = Some(Box::new(script));
    }

    pub fn always(&self, reply: Reply) {
        self.script(move |_| reply.clone());
    }

    /// Gives these replies in turn, and accepts everything after them.
    pub fn first(&self, replies: impl IntoIterator<Item = Reply>) {
        let mut replies = replies.into_iter().collect::<Vec<_>>().into_iter();
        self.script(move |_| replies.next().unwrap_or(Reply::Accept));
    }

    /// Every request so far, whatever its reply.
    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().requests.clone()
    }

    /// Whether any request's body holds `text`.
    pub fn saw(&self, text: &str) -> bool {
        let log = self.log.lock().unwrap();
        (log.requests.iter()).any(|request| String::from_utf8_lossy(&request.body).contains(text))
    }

    /// The accepted spans, in order of arrival.
    pub fn spans(&self) -> Vec<Span> {
        self.map_spans(|span| span)
    }

    /// A part of each accepted span, for tests with too many to keep whole.
    pub fn map_spans<T>(&self, part: impl Fn(Span) -> T) -> Vec<T> {
        let log = self.log.lock().unwrap();
        let accepted = log.accepted.iter().flat_map(|&(request, rejected)| {
            let mut spans = decode(&log.requests[request].body);
            spans.truncate(spans.len().saturating_sub(rejected));
            spans
        });
        accepted.map(part).collect()
    }

    /// Waits until at least `count` spans were accepted, and returns them all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Span> {
        wait_until(&format!("{count} spans"), || self.spans().len() >= count);
        self.spans()
    }
}

fn serve(stream: impl Read + Write, tcp: &TcpStream, log: &Mutex<Log>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        let reply = log.lock().unwrap().answer(request);
        let protobuf = "content-type: application/x-protobuf\r\n".to_owned();
        let (status, headers, body) = match reply {
            Reply::Accept => (200, protobuf, Vec::new()),
            Reply::Slow(delay) => {
                thread::sleep(delay);
                (200, protobuf, Vec::new())
            }
            Reply::Partial(rejected, message) => {
                let partial_success = Some(ExportTracePartialSuccess {
                    rejected_spans: rejected as i64,
                    error_message: message.to_owned(),
                });
                (
                    200,
                    protobuf,
                    ExportTraceServiceResponse { partial_success }.encode_to_vec(),
                )
            }
            Reply::Status(status) => (status, String::new(), Vec::new()),
            Reply::Custom(status, headers, body) => (status, headers, body),
            Reply::Raw(bytes) => return stream.get_mut().write_all(bytes),
            Reply::Reset => return SockRef::from(tcp).set_linger(Some(Duration::ZERO)),
            Reply::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n",
            body.len()
        );
        stream
            .get_mut()
            .write_all(&[head.as_bytes(), &body].concat())?;
        stream.get_mut().flush()?;
    }
}

impl Log {
    fn answer(&mut self, request: Request) -> Reply {
        let reply = self
            .script
            .as_mut()
            .map_or(Reply::Accept, |script| script(&request));
        match reply {
            _ if request.path.ends_with("/metrics") => {}
            Reply::Accept | Reply::Slow(_) => self.accepted.push((self.requests.len(), 0)),
            Reply::Partial(rejected, _) => self.accepted.push((self.requests.len(), rejected)),
            _ => {}
        }
        self.requests.push(request);
        reply
    }
}

fn read_request(stream: &mut BufReader<impl Read + Write>) -> io::Result<Request> {
    if !stream.fill_buf()?.starts_with(b"P") {
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut lines = stream
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let path = lines
        .next()
        .and_then(|line| Some(line.split(' ').nth(1)?.to_owned()));
    let header = |line: String| {
        let (name, value) = line.split_once(':')?;
        Some((name.to_ascii_lowercase(), value.trim().to_owned()))
    };
    let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
    let length = headers
        .get("content-length")
        .and_then(|length| length.parse().ok());
    let path = path.ok_or(io::ErrorKind::InvalidData)?;
    if headers.contains_key("expect") {
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    // As Node's exporter sends it.
    while headers.contains_key("transfer-encoding") {
        let mut size = String::new();
        stream.read_line(&mut size)?;
        let size = u64::from_str_radix(size.trim(), 16).map_err(io::Error::other)?;
        stream.take(size).read_to_end(&mut body)?;
        stream.read_exact(&mut [0; 2])?;
        if size == 0 {
            break;
        }
    }
    if headers.contains_key("content-encoding") {
        let compressed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&*compressed).read_to_end(&mut body)?;
    }
    Ok(Request {
        path,
        headers,
        body,
        at: Instant::now(),
    })
}

/// The spans in a request's body.
pub fn decode(body: &[u8]) -> Vec<Span> {
    let request = ExportTraceServiceRequest::decode(body).expect("an OTLP trace request");
    let mut spans = Vec::new();
    for group in request.resource_spans {
        let resource = attributes(&group.resource.unwrap_or_default().attributes);
        let service = resource
            .get("service.name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        for raw in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            let error = raw
                .status
                .clone()
                .filter(|status| status.code() == otlp::status::StatusCode::Error);
            spans.push(Span {
                service: service.to_owned(),
                resource: resource.clone(),
                name: raw.name.clone(),
                trace_id: hex(&raw.trace_id),
                span_id: hex(&raw.span_id),
                parent_span_id: hex(&raw.parent_span_id),
                kind: raw.kind(),
                attributes: attributes(&raw.attributes),
                error: error.map(|status| status.message),
                events: (raw.events.iter())
                    .map(|event| (event.name.clone(), attributes(&event.attributes)))
                    .collect(),
                raw,
            });
        }
    }
    spans
}

pub fn hex(bytes: &[u8]) -> String {
    let number = bytes
        .iter()
        .fold(0, |number, &byte| number << 8 | u128::from(byte));
    match bytes.len() * 2 {
        0 => String::new(),
        width => format!("{number:0width$x}"),
    }
}

fn attributes(pairs: &[KeyValue]) -> BTreeMap<String, Value> {
    let pair = |pair: &KeyValue| {
        (
            pair.key.clone(),
            pair.value.as_ref().map_or(Value::Null, json),
        )
    };
    pairs.iter().map(pair).collect()
}

fn json(value: &AnyValue) -> Value {
    match &value.value {
        Some(any_value::Value::StringValue(text)) => text.as_str().into(),
        Some(any_value::Value::BoolValue(flag)) => (*flag).into(),
        Some(any_value::Value::IntValue(number)) => (*number).into(),
        Some(any_value::Value::DoubleValue(number)) => (*number).into(),
        Some(any_value::Value::ArrayValue(array)) => array.values.iter().map(json).collect(),
        _ => Value::Null,
    }
}
