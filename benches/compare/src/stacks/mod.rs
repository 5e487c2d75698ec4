//! The same run, traced by each stack: the same spans, with the same attributes.
//!
//! A run is 4 turns of 1 model call and 3 tool calls, so 21 spans. Each tool call sizes its
//! arguments and result, and yields its `traceparent`.

mod by_hand;
mod fast;
mod ours;

use anyhow::Result;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use serde_json::{Value, json};

pub use self::ours::{run as run_turnscope, start as start_turnscope};

pub const SPANS_PER_RUN: usize = 21;
const TURNS: i64 = 4;
const TOOLS: [&str; 3] = ["Read", "Grep", "Bash"];
const CALL_ID: &str = "call_Zk3x9QeT";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Stack {
    Turnscope,
    TurnscopeExportOnly,
    Stock,
    StockWithFile,
    Tuned,
    TunedWithFile,
    Logfire,
    Fastrace,
    NoLayer,
}

pub struct Payload {
    pub arguments: Value,
    pub result: Value,
    /// How many spans of the application's own each tool call holds, each with a log event.
    pub own_spans: usize,
    /// Whether each of those is inside the one before.
    pub nested: bool,
}

impl Payload {
    /// Arguments and a result of about `bytes` each.
    pub fn new(bytes: usize) -> Self {
        let text = "fn main() { println!(\"hi\"); }\n"
            .chars()
            .cycle()
            .take(bytes.saturating_sub(35))
            .collect::<String>();
        Self {
            arguments: json!({"path": "src/main.rs", "text": text}),
            result: json!([{"type": "text", "text": text}]),
            own_spans: 0,
            nested: false,
        }
    }

    pub fn spans_per_run(&self) -> usize {
        SPANS_PER_RUN + TURNS as usize * TOOLS.len() * self.own_spans
    }

    /// What a tool's body traces, with any stack that takes `tracing` spans.
    fn application_work(&self) {
        let mut open = Vec::new();
        for step in 0..self.own_spans as i64 {
            // A value that is new each time, as no cache can know it.
            let path = format!("src/parser/{}.rs", fastrand::u32(..));
            let span = tracing::info_span!("read_block", step, path).entered();
            tracing::info!(bytes = 4096, cache = "miss", "block read from disk");
            open.extend(self.nested.then_some(span));
        }
        while open.pop().is_some() {}
    }
}

pub struct Running {
    pub run: fn(&Payload),
    /// Returns once every span has been sent.
    pub stop: Box<dyn FnOnce() -> Result<()>>,
}

impl Stack {
    pub fn start(self) -> Result<Running> {
        match self {
            Self::Turnscope => start_turnscope(turnscope::builder()),
            Self::TurnscopeExportOnly => start_turnscope(turnscope::builder().no_events_file()),
            Self::NoLayer => Ok(Running {
                run: ours::run,
                stop: Box::new(|| Ok(())),
            }),
            Self::Fastrace => fast::start(),
            Self::Logfire => by_hand::start_logfire(),
            _ => by_hand::start(
                matches!(self, Self::Tuned | Self::TunedWithFile),
                matches!(self, Self::StockWithFile | Self::TunedWithFile),
            ),
        }
    }
}

fn exporter() -> Result<SpanExporter> {
    Ok(SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .build()?)
}

/// The compact JSON length, counted without a copy, as a careful peer would.
fn size(value: &Value) -> i64 {
    struct Count(usize);
    impl std::io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut count = Count(0);
    serde_json::to_writer(&mut count, value).expect("a value serialises");
    count.0 as i64
}
