//! How the server behind each proxy fared.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use turnscope::events::{Line, Printable, Row, Side};

use super::gap::{Gap, GapKind};
use crate::read::{Brief, What, key};

#[derive(Default)]
pub(super) struct Servers {
    /// By the key of their markers.
    sessions: HashMap<u64, ServerStart>,
    /// Each proxy that saw a tool call, in whichever run, and whether its server answered any.
    /// They go by writer, because a marker may name the server otherwise than the calls do.
    answered: HashMap<u64, bool>,
}

/// One start of a server.
struct ServerStart {
    run: u64,
    writer: u64,
    name: String,
    /// Tells apart servers of one name, such as `npx`. Files of the first release lack it.
    command_sha: Option<String>,
    extent_us: Option<(u64, u64)>,
    end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Never,
    Clean,
    StartFailed,
    Died,
}

#[derive(Default)]
pub(crate) struct ServerReport {
    /// The servers that died, with or without having answered.
    pub(crate) died: BTreeSet<String>,
    /// The servers with a failed start that a later good start cleared.
    pub(crate) restarted: BTreeSet<String>,
    /// The markers of those failed starts, each with its run.
    pub(super) cleared: HashMap<u64, u64>,
}

impl Servers {
    pub(super) fn add_marker(&mut self, marker: u64, row: &Brief<'_>, line: Line<'_>) {
        // Only a proxy's markers have a server.
        let Some(name) = row.server else { return };
        let end = match (row.what, row.error_type) {
            (_, Some("server_start_failed")) => End::StartFailed,
            (_, Some("server_died")) => End::Died,
            (What::RunStart, _) if self.sessions.contains_key(&marker) => return,
            (What::RunStart, _) => End::Never,
            _ => End::Clean,
        };
        let command_sha = || match line.row() {
            Ok(Some(Row::Run(row))) => Some(row.attributes?.get("server_sha")?.to_owned()),
            _ => None,
        };
        let session = ServerStart {
            run: key(row.run_id),
            writer: key(row.writer),
            name: name.to_owned(),
            command_sha: command_sha(),
            extent_us: row.extent_us(),
            end,
        };
        self.sessions.insert(marker, session);
    }

    /// Takes any row about a span, of any run.
    pub(super) fn add_span(&mut self, row: &Brief<'_>) {
        if row.side() == Some(Side::Proxy) {
            let was_lost = matches!(row.error_channel, Some("transport" | "cancelled"));
            *self.answered.entry(key(row.writer)).or_default() |=
                row.what == What::Call && !was_lost;
        }
    }

    pub(super) fn close(self, gaps: &mut Vec<Gap>) -> ServerReport {
        let answered = |session: &ServerStart| self.answered.get(&session.writer).copied();
        let mut last_good_start = BTreeMap::new();
        for session in self.sessions.values() {
            let has_answered = session.end != End::StartFailed && answered(session) == Some(true);
            if session.end == End::Clean || has_answered {
                let last = last_good_start
                    .entry((&session.name, &session.command_sha))
                    .or_default();
                *last = session.extent_us.map(|(start, _)| start).max(*last);
            }
        }

        let (mut report, mut reported) = (ServerReport::default(), HashSet::default());
        for (&marker, session) in &self.sessions {
            let never_worked = match session.end {
                End::Clean => continue,
                End::StartFailed => true,
                End::Died | End::Never => answered(session).is_none(),
            };
            let good_start = last_good_start.get(&(&session.name, &session.command_sha));
            let times = good_start.copied().flatten().zip(session.extent_us);
            // By its name alone, a server that ran at the same time may be another one.
            let was_restarted = times.is_some_and(|(good, (start, end))| {
                good > start && (good >= end || session.command_sha.is_some())
            });
            if never_worked && was_restarted {
                report.restarted.insert(session.name.clone());
                report.cleared.insert(marker, session.run);
                continue;
            }
            if session.end == End::Died {
                report.died.insert(session.name.clone());
            }
            let what = match session.end {
                End::StartFailed => "failed to start",
                // Otherwise the calls that it took with it are tool errors.
                End::Died if answered(session) != Some(true) => {
                    "died without answering a tool call"
                }
                _ => continue,
            };
            let text = format!("the server {} {what}", Printable(&session.name));
            if reported.insert((session.run, text.clone())) {
                gaps.push(Gap {
                    kind: GapKind::Server,
                    text,
                    run: session.run,
                });
            }
        }
        report
    }
}
