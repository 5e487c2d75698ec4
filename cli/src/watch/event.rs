//! One thing that happened, as a line of text or of JSON.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use turnscope::events::{Millis, Node, Printable, State};

use crate::findings::Finding;
use crate::spans::kind_name;

/// A longer text is cut, so that the list of recent events stays small whatever the rows hold.
const MAX_TEXT_BYTES: usize = 2_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub(super) enum Happening {
    Start,
    End,
    /// A run that started before `watch` did is still going.
    Running,
    NeverEnded,
    Evaluation,
    Finding,
    Alert,
    /// Something that `watch` has to say about the file.
    Notice,
}

impl From<Happening> for &str {
    fn from(happening: Happening) -> Self {
        match happening {
            Happening::Start => "start",
            Happening::End => "end",
            Happening::Running => "running",
            Happening::NeverEnded => "never_ended",
            Happening::Evaluation => "evaluation",
            Happening::Finding => "finding",
            Happening::Alert => "alert",
            Happening::Notice => "notice",
        }
    }
}

/// Its texts are users', unescaped.
#[derive(Serialize)]
pub(super) struct Event {
    pub(super) ts: String,
    pub(super) run_id: Option<String>,
    /// For a span of a sub-agent, the outermost run that it works for.
    pub(super) root_run_id: Option<String>,
    pub(super) event: Happening,
    /// The kind of span, finding or alert.
    pub(super) kind: Option<String>,
    pub(super) title: String,
    pub(super) latency_ms: Option<f64>,
    pub(super) details: String,
    pub(super) trouble: String,
}

impl Event {
    pub(super) fn new(event: Happening, at_us: u64, run_id: Option<&str>, title: &str) -> Self {
        let at = i64::try_from(at_us).ok();
        let at = at.and_then(|us| Timestamp::from_microsecond(us).ok());
        Self {
            ts: format!("{:.3}", at.unwrap_or_else(Timestamp::now)),
            run_id: run_id.map(shortened),
            root_run_id: None,
            event,
            kind: None,
            title: shortened(title),
            latency_ms: None,
            details: String::new(),
            trouble: String::new(),
        }
    }

    /// The start or the end of a span.
    pub(super) fn of_span(node: &Node, now_us: u64) -> Self {
        let has_ended = node.state == State::Ended;
        let (event, at_us) = match has_ended {
            true => (Happening::End, node.end_us()),
            false => (Happening::Start, node.start_us),
        };
        let (at_us, run_id) = (at_us.unwrap_or(now_us), node.row.run_id());
        let mut event = Self::new(event, at_us, run_id, &node.title())
            .of_kind(kind_name(node.kind))
            .with_details(&node.details());
        if has_ended {
            event.latency_ms = node.latency_ms;
            event = event.with_trouble(&node.trouble());
        }
        event
    }

    pub(super) fn of_finding(finding: &Finding, run_id: &str, at_us: u64) -> Self {
        Self::new(Happening::Finding, at_us, Some(run_id), &finding.message)
            .of_kind(&finding.kind.to_string())
    }

    pub(super) fn of_kind(self, kind: &str) -> Self {
        let kind = Some(shortened(kind));
        Self { kind, ..self }
    }

    /// Adds to the details that it has.
    pub(super) fn with_details(mut self, more: &str) -> Self {
        if !self.details.is_empty() && !more.is_empty() {
            self.details += ", ";
        }
        self.details += &shortened(more);
        self
    }

    pub(super) fn with_trouble(self, trouble: &str) -> Self {
        let trouble = shortened(trouble);
        Self { trouble, ..self }
    }

    pub(super) fn duration(&self) -> String {
        let duration = self.latency_ms.map(|ms| Millis(ms).to_string());
        duration.unwrap_or_default()
    }

    pub(super) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let run = Printable(self.run_id.as_deref().unwrap_or("-"));
        write!(out, "{}  {run}  {:11}", self.ts, <&str>::from(self.event))?;
        for part in [&self.title, &self.duration(), &self.details, &self.trouble] {
            if !part.is_empty() {
                write!(out, "  {}", Printable(part))?;
            }
        }
        writeln!(out)
    }

    pub(super) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }
}

pub(super) fn shortened(text: &str) -> String {
    let mut cuts = text.char_indices().map(|(at, _)| at);
    match cuts.find(|&at| at >= MAX_TEXT_BYTES) {
        Some(end) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
