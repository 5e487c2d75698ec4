//! What a terminal shows: the active runs above, and the latest events below.

use std::collections::VecDeque;

use turnscope::events::Clock;

use super::active::{ActiveRun, Liveness};
use super::board::Board;
use super::event::{Event, Happening};
use super::line::{BOLD, FAINT, PLAIN, RED, ScreenLine, YELLOW};
use crate::amount::Amount;

const EVENTS_KEPT: usize = 300;
const FINDINGS_UNDER_A_RUN: usize = 3;
/// Narrower than this, a run shows only its time, tokens and cost.
const COLUMNS_FOR_COUNTS: usize = 76;
/// Narrower than this, only the start of a run id is shown.
const COLUMNS_FOR_WHOLE_IDS: usize = 100;
const MAX_AGENT_COLUMNS: usize = 28;
/// Each column's heading and width, and whether a narrow screen has it.
const FIGURES: [(&str, usize, bool); 6] = [
    ("time", 12, true),
    ("turns", 6, false),
    ("calls", 6, false),
    ("errors", 7, false),
    ("tokens", 12, true),
    ("cost", 12, true),
];

pub(super) struct Screen {
    file: String,
    colour: bool,
    recent: VecDeque<Event>,
}

/// A screen's content at one moment and size.
struct Frame<'a> {
    board: &'a Board<'a>,
    blank: ScreenLine,
    columns: usize,
    now_us: u64,
}

impl Screen {
    pub(super) fn new(file: String, colour: bool) -> Self {
        let recent = VecDeque::new();
        Self {
            file,
            colour,
            recent,
        }
    }

    pub(super) fn add(&mut self, event: Event) {
        // A turn's calls say all that its own line would, and a running run is in the table.
        let is_plain_turn = event.kind.as_deref() == Some("turn") && event.trouble.is_empty();
        if !is_plain_turn && event.event != Happening::Running {
            self.recent.push_back(event);
        }
        if self.recent.len() > EVENTS_KEPT {
            self.recent.pop_front();
        }
    }

    /// One line for each row of the terminal.
    pub(super) fn lines(
        &self,
        board: &Board<'_>,
        (columns, rows): (u16, u16),
        now_us: u64,
    ) -> Vec<String> {
        let (columns, rows) = (usize::from(columns), usize::from(rows));
        let blank = ScreenLine::new(columns, self.colour);
        let frame = Frame {
            board,
            blank,
            columns,
            now_us,
        };
        let mut lines = vec![frame.heading(&self.file), frame.line()];
        lines.extend(frame.runs((rows * 2 / 3).saturating_sub(lines.len())));
        lines.push(frame.line());
        lines.push(frame.line().add(FAINT, &"─".repeat(columns)));

        let room = rows.saturating_sub(lines.len() + 1);
        let hidden = self.recent.len().saturating_sub(room);
        lines.extend(
            self.recent
                .iter()
                .skip(hidden)
                .map(|event| frame.event(event)),
        );
        lines.resize(rows.saturating_sub(1), frame.line());
        let help = format!("q quits · times in UTC · prices: {}", board.prices.source());
        lines.push(frame.line().add(FAINT, &help));
        lines.into_iter().map(|line| line.text).collect()
    }
}

impl Frame<'_> {
    fn line(&self) -> ScreenLine {
        self.blank.clone()
    }

    fn id_columns(&self) -> usize {
        if self.columns < COLUMNS_FOR_WHOLE_IDS {
            8
        } else {
            16
        }
    }

    fn clock(&self, since_us: Option<u64>) -> String {
        let age_us = since_us.map(|start| self.now_us.saturating_sub(start));
        age_us.map_or_else(String::new, |us| Clock(us as f64 / 1e3).to_string())
    }

    fn heading(&self, file: &str) -> ScreenLine {
        let (totals, prices) = (&self.board.totals, self.board.prices);
        let mut line = (self.line())
            .add(BOLD, &format!("{} active", self.board.runs.len()))
            .then(PLAIN, &format!("{} ended", totals.ended))
            .then(
                if totals.failed > 0 { RED } else { PLAIN },
                &format!("{} failed", totals.failed),
            );
        if totals.models.calls > 0 {
            let tokens = Amount::tokens(&totals.models, false).text;
            let cost = Amount::cost(&totals.models, false, prices).text;
            let (tokens, cost) = (format!("{tokens} tokens"), format!("cost {cost}"));
            // On a narrow screen the tokens give way, since the cost must not be cut.
            if line.has_room_for(&format!("  {tokens}  {cost}")) {
                line = line.then(PLAIN, &tokens);
            }
            line = line.then(PLAIN, &cost);
        }
        line.then(FAINT, file)
    }

    /// At most `room` lines. Where the runs are many, each loses its findings and then its activity.
    fn runs(&self, room: usize) -> Vec<ScreenLine> {
        let runs = &self.board.runs;
        if runs.is_empty() {
            return vec![self.line().add(FAINT, "No run is active.")];
        }
        let headings = FIGURES.map(|(heading, ..)| (FAINT, heading.to_owned()));
        let mut lines = vec![self.table_line(FAINT, "run", "agent", headings)];
        let room = room.saturating_sub(1).max(2);
        let shown = if runs.len() > room {
            room - 1
        } else {
            runs.len()
        };
        let working = runs.values().filter(|run| !run.is_idle_proxy());
        let in_order = working.chain(runs.values().filter(|run| run.is_idle_proxy()));
        for run in in_order.take(shown) {
            lines.extend(self.run(run).take(room / shown));
        }
        if shown < runs.len() {
            lines.push(
                self.line()
                    .add(FAINT, &format!("and {} more", runs.len() - shown)),
            );
        }
        lines
    }

    fn table_line(
        &self,
        style: &str,
        id: &str,
        agent: &str,
        figures: [(&str, String); 6],
    ) -> ScreenLine {
        let is_wide = self.columns >= COLUMNS_FOR_COUNTS;
        let cells = FIGURES.into_iter().zip(figures);
        let cells: Vec<_> = cells
            .filter(|((.., always), _)| is_wide || *always)
            .collect();
        let taken =
            self.id_columns() + 2 + cells.iter().map(|((_, width, _), _)| width).sum::<usize>();
        let agent_columns = self.columns.saturating_sub(taken).min(MAX_AGENT_COLUMNS);
        let names =
            self.id(self.line(), style, id)
                .add(PLAIN, "  ")
                .left(style, agent, agent_columns);
        cells
            .iter()
            .fold(names, |line, ((_, width, _), (style, text))| {
                line.right(style, text, *width)
            })
    }

    /// The start of a random id still picks its run in `tree --run`, so it gets no ellipsis.
    fn id(&self, line: ScreenLine, style: &str, id: &str) -> ScreenLine {
        let is_random = id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let start = id.get(..self.id_columns()).filter(|_| is_random);
        line.left(style, start.unwrap_or(id), self.id_columns())
    }

    fn run(&self, run: &ActiveRun) -> impl Iterator<Item = ScreenLine> {
        let bound = if run.has_start { "" } else { "≥ " };
        // The clock of a run that may be dead stops at its last row.
        let time = match (run.liveness, run.start_us) {
            (Liveness::Gone, Some(start)) => {
                format!(
                    "≥ {}",
                    Clock(run.last_row_us.saturating_sub(start) as f64 / 1e3)
                )
            }
            _ => format!("{bound}{}", self.clock(run.start_us)),
        };
        let figures = [
            (PLAIN, time),
            (PLAIN, run.turns.to_string()),
            (PLAIN, format!("{bound}{}", run.calls)),
            (
                if run.errors > 0 { RED } else { PLAIN },
                format!("{bound}{}", run.errors),
            ),
            (PLAIN, run.tokens().text),
            (PLAIN, run.cost(self.board.prices).text),
        ];
        let style = if run.is_idle_proxy() { FAINT } else { BOLD };
        let summary = self.table_line(style, &run.id, &run.agent, figures);
        let findings = run.findings.iter().take(FINDINGS_UNDER_A_RUN);
        let findings =
            findings.map(|finding| self.line().add(YELLOW, &format!("  ! {}", finding.message)));
        [summary]
            .into_iter()
            .chain(self.activity(run))
            .chain(findings)
    }

    fn activity(&self, run: &ActiveRun) -> Option<ScreenLine> {
        let line = self.line().add(FAINT, "  └ ");
        let quiet_us = self.now_us.saturating_sub(run.last_row_us);
        let doubt = (run.liveness != Liveness::Alive && quiet_us > 2_000_000).then(|| {
            let quiet = self.clock(Some(run.last_row_us));
            format!("no sign of its process, and no row for {quiet}")
        });
        match (run.current_span(), doubt) {
            (Some(span), doubt) => Some(
                line.add(PLAIN, &span.title())
                    .then(BOLD, &self.clock(span.start_us))
                    .then(YELLOW, &doubt.unwrap_or_default())
                    .then(FAINT, &span.details()),
            ),
            (None, doubt) => Some(line.add(YELLOW, &doubt?)),
        }
    }

    fn event(&self, event: &Event) -> ScreenLine {
        let has_failed = !event.trouble.is_empty();
        let is_of_run = event.kind.as_deref() == Some("run");
        let (word, style) = match event.event {
            Happening::Finding => ("finding".into(), YELLOW),
            Happening::Notice => ("notice".into(), YELLOW),
            Happening::Alert => ("alert".into(), RED),
            Happening::NeverEnded => ("no end".into(), RED),
            Happening::Evaluation => ("eval".into(), if has_failed { RED } else { PLAIN }),
            Happening::End => (event.duration(), if is_of_run { BOLD } else { PLAIN }),
            Happening::Start | Happening::Running => {
                ("start".into(), if is_of_run { BOLD } else { FAINT })
            }
        };
        let time_of_day = event
            .ts
            .get("2027-01-15T".len().."2027-01-15T08:00:00".len());
        let line = self
            .line()
            .add(FAINT, time_of_day.unwrap_or_default())
            .add(PLAIN, "  ");
        // The table has no line for a sub-agent, so its events go under its run's id.
        let id = event.root_run_id.as_ref().or(event.run_id.as_ref());
        self.id(line, FAINT, id.map_or("", |id| id))
            .right(style, &word, 10)
            .then(
                FAINT,
                if event.root_run_id.is_some() {
                    "↳"
                } else {
                    ""
                },
            )
            .then(style, &event.title)
            .then(RED, &event.trouble)
            .then(FAINT, &event.details)
    }
}
