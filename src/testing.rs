//! Capture runs in memory, and assert on them in your own tests.
//!
//! A [`Capture`] needs no collector, file or global subscriber and reads no environment, so tests
//! that use one can run in parallel.
//!
//! ```
//! use turnscope::testing::Capture;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let capture = Capture::new();
//! capture.run(async {
//!     turnscope::run("reviewer").trace(async |_| {
//!         turnscope::turn().trace(async |_| {
//!             let _ = turnscope::tool("Read").trace(async |_| Err::<(), _>("no such file")).await;
//!         }).await;
//!     }).await;
//! }).await;
//!
//! assert_eq!(capture.turns(), 1);
//! assert_eq!(capture.tool_calls()[0].ok, Some(false));
//! assert_eq!(capture.outline(), "agent.run\n  agent.turn\n    tool.Read (tool_result)\n");
//! # }
//! ```

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex};

use opentelemetry_sdk::trace::SpanData;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use tracing_subscriber::layer::SubscriberExt;

use crate::events::{Kind, Node, Row, ToolRow, Tree};
use crate::layer::Layer;
use crate::setup::settings::{Builder, Export};
use crate::setup::{Telemetry, start};
use crate::sync::lock;

/// A subscriber that keeps rows and spans in memory.
///
/// It follows work into `tokio::spawn` when the spawned future comes from
/// [`trace`](crate::SpanBuilder::trace). Give any other task that should be captured to
/// [`run`](Self::run) first.
pub struct Capture {
    dispatch: Dispatch,
    telemetry: Telemetry,
    spans: Arc<Mutex<Vec<SpanData>>>,
}

impl Capture {
    /// A capture with default settings.
    pub fn new() -> Self {
        Self::with(Builder::default())
    }

    /// A capture with the builder's redaction, content capture and callbacks.
    ///
    /// # Panics
    /// On a bad setting.
    pub fn with(builder: Builder) -> Self {
        let settings = builder
            .without_process_env()
            .export(Export::off())
            .resolve();
        let (settings, spans) = (
            settings.unwrap_or_else(|error| panic!("{error}")),
            Arc::default(),
        );
        let telemetry = start(settings, Some(Arc::clone(&spans)));
        let layer = Layer::new(Arc::clone(&telemetry.tracker));
        Self {
            dispatch: Dispatch::new(tracing_subscriber::registry().with(layer)),
            telemetry,
            spans,
        }
    }

    /// Captures what `future` traces, on whichever thread it is polled.
    pub fn run<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        future.with_subscriber(self.dispatch.clone())
    }

    /// Captures what `work` traces.
    pub fn run_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::dispatcher::with_default(&self.dispatch, work)
    }

    /// What the events file would hold.
    pub fn events(&self) -> String {
        let journal = self.telemetry.tracker.recorder.journal.as_ref();
        String::from_utf8_lossy(
            &journal
                .map(|journal| journal.in_memory())
                .unwrap_or_default(),
        )
        .into_owned()
    }

    /// The runs so far. Print it to see their waterfalls.
    pub fn tree(&self) -> Tree {
        Tree::parse(self.events().as_bytes()).expect("the layer writes whole rows")
    }

    /// The runs' shape without times or ids, to compare with a literal: a span a line, indented by
    /// two spaces for each level, with its failure in brackets.
    pub fn outline(&self) -> String {
        fn add(node: &Node, depth: usize, outline: &mut String) {
            let failure = node
                .failure()
                .map(|failure| format!(" ({failure})"))
                .unwrap_or_default();
            let _ = writeln!(outline, "{}{}{failure}", "  ".repeat(depth), node.name());
            node.children
                .iter()
                .for_each(|child| add(child, depth + 1, outline));
        }
        let mut outline = String::new();
        self.tree()
            .runs
            .iter()
            .flat_map(|run| &run.roots)
            .for_each(|root| add(root, 0, &mut outline));
        outline
    }

    /// How many turns there were, in all runs.
    pub fn turns(&self) -> usize {
        self.tree()
            .nodes()
            .filter(|node| node.kind == Kind::Turn)
            .count()
    }

    /// The tool calls that have ended, in the tree's order. Each counts once.
    pub fn tool_calls(&self) -> Vec<ToolRow<'static>> {
        let row = |node: &Node| match &node.row {
            Row::Tool(row) if node.kind == Kind::ToolCall => Some(row.clone()),
            _ => None,
        };
        self.tree().nodes().filter_map(row).collect()
    }

    /// The spans that have ended, as they would be exported.
    pub fn spans(&self) -> Vec<SpanData> {
        lock(&self.spans).clone()
    }
}

impl Default for Capture {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.outline())
    }
}
