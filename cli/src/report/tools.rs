//! The figures of each tool.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::{Serialize, Serializer};
use turnscope::events::Millis;

use super::group::{Bucket, By};
use crate::latencies::Latencies;
use crate::output::round;
use crate::read::{Brief, CHANNELS, Calls};
use crate::runs::{Name, Names};
use crate::table::Table;

/// Errors for each of [`CHANNELS`], then those with another channel or none.
#[derive(Clone, Copy, Default)]
pub(super) struct ByChannel([u64; CHANNELS.len() + 1]);

impl ByChannel {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        CHANNELS.into_iter().chain(["other"]).zip(self.0)
    }
}

impl Serialize for ByChannel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// One line of the report.
#[derive(Default, Serialize)]
pub(super) struct ToolEntry<'a> {
    pub(super) group: Option<&'a str>,
    pub(super) bucket: &'a str,
    pub(super) tool: &'a str,
    pub(super) calls: u64,
    /// Of the calls in its group.
    pub(super) call_share_pct: f64,
    pub(super) total_ms: Option<f64>,
    pub(super) p95_ms: Option<f64>,
    bytes_in: u64,
    bytes_out: u64,
    pub(super) payload_bytes: u64,
    pub(super) errors: u64,
    pub(super) errors_by_channel: ByChannel,
    /// The calls that were an attempt after the first.
    pub(super) retries: u64,
    max_attempt: u32,
    pub(super) retries_exhausted: u64,
    pub(super) refusals: u64,
}

/// A group and a tool.
type GroupAndTool = (Option<Name>, Option<Name>);

pub(super) struct ToolCallFigures {
    key: GroupAndTool,
    latency_ms: Option<f64>,
    bytes_in: u64,
    bytes_out: u64,
    /// If it failed, its place in [`ByChannel`].
    channel: Option<u8>,
    attempt: u32,
    retries_exhausted: bool,
    refused: bool,
}

pub(super) struct ToolTally {
    by: Option<By>,
    names: Names,
    pub(super) calls: Calls<ToolCallFigures>,
    entries: HashMap<GroupAndTool, (ToolEntry<'static>, Latencies)>,
}

impl ToolTally {
    pub(super) fn new(by: Option<By>) -> Self {
        Self {
            by,
            names: Names::default(),
            calls: Calls::default(),
            entries: HashMap::default(),
        }
    }

    /// Returns false for a second copy of a call's outermost side.
    pub(super) fn add(&mut self, row: &Brief<'_>) -> bool {
        let group = self.by.and_then(|by| by.group(row));
        let channel = || {
            CHANNELS
                .iter()
                .position(|&name| row.error_channel == Some(name))
        };
        let call = ToolCallFigures {
            key: (self.names.add(group), self.names.add(Some(row.tool_name()))),
            latency_ms: row.latency_ms,
            bytes_in: row.bytes_in.unwrap_or(0),
            bytes_out: row.bytes_out.unwrap_or(0),
            channel: row
                .failed()
                .then(|| channel().unwrap_or(CHANNELS.len()) as u8),
            attempt: row.attempt.unwrap_or(1),
            retries_exhausted: row.retries_exhausted == Some(true),
            refused: row.refused == Some(true),
        };
        let counted = self.calls.offer(row, call).map(|call| self.count(call));
        counted.is_some() || !row.is_outermost()
    }

    fn count(&mut self, call: ToolCallFigures) {
        let (entry, latencies) = self.entries.entry(call.key).or_default();
        entry.calls += 1;
        entry.bytes_in = entry.bytes_in.saturating_add(call.bytes_in);
        entry.bytes_out = entry.bytes_out.saturating_add(call.bytes_out);
        entry.retries += u64::from(call.attempt > 1);
        entry.max_attempt = entry.max_attempt.max(call.attempt);
        entry.retries_exhausted += u64::from(call.retries_exhausted);
        entry.refusals += u64::from(call.refused);
        if let Some(channel) = call.channel {
            entry.errors += 1;
            entry.errors_by_channel.0[usize::from(channel)] += 1;
        }
        if let Some(ms) = call.latency_ms {
            latencies.add(ms);
        }
    }

    /// The entries by group, and within each the most called first.
    pub(super) fn finish<'a>(&'a mut self, buckets: &'a [Bucket]) -> Vec<ToolEntry<'a>> {
        std::mem::take(&mut self.calls)
            .rest()
            .for_each(|call| self.count(call));
        let names = &self.names;
        let entry = |((group, tool), (entry, mut latencies)): (
            GroupAndTool,
            (ToolEntry<'a>, Latencies),
        )| {
            let tool = names.text(tool).unwrap_or_default();
            let bucket = buckets
                .iter()
                .find(|bucket| bucket.tools.iter().any(|name| name == tool));
            ToolEntry {
                group: names.text(group),
                bucket: bucket.map_or("other", |bucket| &bucket.name),
                tool,
                total_ms: latencies.total_ms().map(|ms| round(ms, 3)),
                p95_ms: latencies.quantile_ms(0.95).map(|ms| round(ms, 3)),
                payload_bytes: entry.bytes_in.saturating_add(entry.bytes_out),
                ..entry
            }
        };
        let mut entries: Vec<_> = std::mem::take(&mut self.entries)
            .into_iter()
            .map(entry)
            .collect();
        entries.sort_unstable_by_key(|entry| (entry.group, Reverse(entry.calls), entry.tool));
        for group in entries.chunk_by_mut(|a, b| a.group == b.group) {
            let calls: u64 = group.iter().map(|entry| entry.calls).sum();
            for entry in group {
                entry.call_share_pct = round(100.0 * entry.calls as f64 / calls as f64, 1);
            }
        }
        entries
    }
}

fn table_of(
    entries: &[ToolEntry<'_>],
    group_by: Option<&str>,
    figures: &[&str],
    cells: impl Fn(&ToolEntry<'_>) -> Vec<String>,
) -> Table {
    let names: Vec<&str> = group_by.into_iter().chain(["bucket", "tool"]).collect();
    let mut table = Table::new(&names, figures);
    for entry in entries {
        let group = group_by.map(|_| entry.group.unwrap_or_default());
        let names = group.into_iter().chain([entry.bucket, entry.tool]);
        table
            .rows
            .push(names.map(str::to_owned).chain(cells(entry)).collect());
    }
    table
}

/// For people: units, and the channels in one column.
pub(super) fn table(entries: &[ToolEntry<'_>], group_by: Option<&str>) -> Table {
    let figures = [
        "calls",
        "share",
        "total time",
        "p95",
        "bytes",
        "errors",
        "retries",
        "exhausted",
        "refused",
        "errors by channel",
    ];
    table_of(entries, group_by, &figures, |entry| {
        let time = |ms: Option<f64>| ms.map(|ms| Millis(ms).to_string()).unwrap_or_default();
        let channels = entry
            .errors_by_channel
            .iter()
            .filter(|&(_, errors)| errors > 0);
        let channels: Vec<_> = channels
            .map(|(name, errors)| format!("{errors} {name}"))
            .collect();
        vec![
            entry.calls.to_string(),
            format!("{:.1}%", entry.call_share_pct),
            time(entry.total_ms),
            time(entry.p95_ms),
            entry.payload_bytes.to_string(),
            entry.errors.to_string(),
            entry.retries.to_string(),
            entry.retries_exhausted.to_string(),
            entry.refusals.to_string(),
            channels.join(", "),
        ]
    })
}

/// For programs: the columns of the DuckDB query.
pub(super) fn exact_table(entries: &[ToolEntry<'_>], group_by: Option<&str>) -> Table {
    let figures = [
        "calls",
        "call_share_pct",
        "total_ms",
        "p95_ms",
        "bytes_in",
        "bytes_out",
        "payload_bytes",
        "errors",
        "retries",
        "max_attempt",
        "retries_exhausted",
        "refusals",
    ];
    let channels = ByChannel::default();
    let channels: Vec<_> = channels
        .iter()
        .map(|(name, _)| format!("errors_{name}"))
        .collect();
    let headings: Vec<&str> = figures
        .into_iter()
        .chain(channels.iter().map(|s| &**s))
        .collect();
    table_of(entries, group_by, &headings, |entry| {
        let figures = Table::numbers(entry, &figures).into_iter();
        let channels = entry.errors_by_channel.iter();
        figures
            .chain(channels.map(|(_, errors)| errors.to_string()))
            .collect()
    })
}
