//! One OTLP message, from protobuf or JSON.

use std::sync::LazyLock;

use bytes::Bytes;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{LogsData, ResourceLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as trace;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Value, json};

use super::span_reader::SpanReader;

/// What a protobuf message holds. JSON says so itself.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// Spans.
    Traces,
    /// Log records.
    Logs,
}

/// How OTLP is written.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// Binary protobuf.
    Protobuf,
    /// JSON.
    Json,
}

impl Encoding {
    /// Its media type.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// The body of the response to a request that was taken whole.
    pub fn success(self) -> Vec<u8> {
        match self {
            Self::Protobuf => Vec::new(),
            Self::Json => b"{}".into(),
        }
    }

    /// The body of a refusal, which is a `google.rpc.Status`.
    pub fn failure(self, message: &str) -> Vec<u8> {
        #[derive(Message)]
        struct Status {
            #[prost(string, tag = "2")]
            message: String,
        }
        let message = message.to_owned();
        match self {
            Self::Protobuf => Status { message }.encode_to_vec(),
            Self::Json => json!({"message": message}).to_string().into(),
        }
    }
}

/// The spans and log records of one message.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) resource_spans: Vec<ResourceSpans>,
    pub(super) resource_logs: Vec<ResourceLogs>,
}

/// OTLP's `TracesData`, with each span still encoded. Decoded one at a time, spans reuse the same
/// few blocks of memory, and one that is damaged takes no other with it.
#[derive(Message)]
struct TracesData {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
pub(super) struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    pub(super) resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    pub(super) scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
pub(super) struct ScopeSpans {
    #[prost(message, optional, tag = "1")]
    pub(super) scope: Option<InstrumentationScope>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(super) spans: Vec<Bytes>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonMessage {
    resource_spans: Vec<trace::ResourceSpans>,
    resource_logs: Vec<ResourceLogs>,
    /// Jaeger's API wraps the message in this.
    result: Option<Box<JsonMessage>>,
}

impl Batch {
    /// The error says what is wrong, and quotes none of `bytes`.
    pub fn decode(signal: Signal, encoding: Encoding, bytes: Bytes) -> Result<Self, String> {
        let (mut batch, not_otlp) = (Self::default(), |error| format!("it is not OTLP: {error}"));
        match (encoding, signal) {
            (Encoding::Json, _) => {
                let mut message = JsonMessage::parse(&bytes)?;
                let JsonMessage {
                    resource_spans,
                    resource_logs,
                    ..
                } = message.result.take().map_or(message, |wrapped| *wrapped);
                let spans = trace::TracesData { resource_spans }.encode_to_vec();
                batch = Self::decode(Signal::Traces, Encoding::Protobuf, spans.into())?;
                batch.resource_logs = resource_logs;
            }
            (_, Signal::Traces) => {
                batch.resource_spans = TracesData::decode(bytes).map_err(not_otlp)?.resource_spans
            }
            (_, Signal::Logs) => {
                batch.resource_logs = LogsData::decode(bytes).map_err(not_otlp)?.resource_logs
            }
        }
        Ok(batch)
    }

    /// Its spans and its log records, as [`decode`](Self::decode) reads them.
    pub fn into_protobuf(self) -> [(Signal, Vec<u8>); 2] {
        let Self {
            resource_spans,
            resource_logs,
        } = self;
        [
            (
                Signal::Traces,
                TracesData { resource_spans }.encode_to_vec(),
            ),
            (Signal::Logs, LogsData { resource_logs }.encode_to_vec()),
        ]
    }

    /// Whether it has neither spans nor log records.
    pub fn is_empty(&self) -> bool {
        self.resource_spans.is_empty() && self.resource_logs.is_empty()
    }

    /// Whether each span can be read, and has a trace id and a span id. Any other is left out.
    pub fn is_whole(&self) -> bool {
        let resources = self.resource_spans.iter();
        let scopes = resources.flat_map(|resource| &resource.scope_spans);
        let mut reader = SpanReader::default();
        (scopes.flat_map(|scope| &scope.spans)).all(|span| reader.read(span).is_some())
    }
}

impl JsonMessage {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.trim_ascii_start().first() != Some(&b'{') {
            return Err("it is not a JSON object".into());
        }
        serde_json::from_slice(bytes).or_else(|_| {
            let value = serde_json::from_slice(&without_lone_surrogates(bytes));
            let mut value = value.map_err(|error| format!("it is not JSON: {error}"))?;
            normalize(&mut value);
            // serde's message would quote the value, which may be content.
            let reason = "it is not OTLP JSON: an id is not in hex, or a field has the wrong type";
            Self::deserialize(&value).or_else(|_| {
                blank_damaged_spans(&mut value);
                Self::deserialize(&value).map_err(|_| reason.into())
            })
        })
    }
}

/// A blank span is left out and reported, and takes no other with it.
fn blank_damaged_spans(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank_damaged_spans),
        Value::Object(fields) => match fields.get_mut("spans") {
            Some(Value::Array(spans)) => (spans.iter_mut())
                .filter(|span| trace::Span::deserialize(&**span).is_err())
                .for_each(|span| *span = json!({})),
            _ => fields.values_mut().for_each(blank_damaged_spans),
        },
        _ => {}
    }
}

/// JavaScript writes half a character where it cut a text short.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mended = |found: &Captures<'_>| found.get(1).map_or(&found[0], |_| br"\ufffd").to_vec();
    ESCAPE.replace_all(json, mended).into_owned()
}

fn is_small_integer(field: &str) -> bool {
    matches!(field, "kind" | "code" | "flags") || field.starts_with("dropped")
}

/// Rewrites what protobuf's JSON allows and `opentelemetry-proto` refuses: nulls, enums by name, numbers
/// in quotes, whole ones with a point, and the empty lists that a Collector leaves out.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => fields.retain(|name, field| {
            normalize(field);
            match (name.as_str(), &mut *field) {
                ("arrayValue" | "kvlistValue", Value::Object(list)) => {
                    _ = list.entry("values").or_insert(json!([]))
                }
                ("doubleValue", Value::Number(_)) => {}
                (_, Value::Number(number)) if number.is_f64() => {
                    let whole = number.as_f64().filter(|number| number.fract() == 0.0);
                    whole.inspect(|&whole| *number = (whole as i64).into());
                }
                (name, Value::String(text))
                    if is_small_integer(name) && text.parse::<u32>().is_ok() =>
                {
                    *field = text.parse::<u32>().ok().into()
                }
                ("kind", Value::String(kind)) => {
                    *field = SpanKind::from_str_name(kind).map(i32::from).into()
                }
                ("code", Value::String(code)) => {
                    *field = StatusCode::from_str_name(code).map(i32::from).into()
                }
                ("doubleValue", Value::String(text)) => *field = text.parse::<f64>().ok().into(),
                ("severityNumber", Value::String(_)) => return false,
                _ => {}
            }
            !field.is_null()
        }),
        _ => {}
    }
}
