//! Where every span is.

use std::fmt;

/// Where the spans meant for export are.
///
/// At any time, `ended + recovered == delivered + pending + spooled + rejected + dropped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpanCounts {
    /// Sampled spans that ended in this process while export was on.
    pub ended: u64,
    /// Spans of other processes that this one took over from the spool.
    pub recovered: u64,
    /// Spans that the collector accepted.
    pub delivered: u64,
    /// Spans in memory, queued or being sent: the queue's size.
    pub pending: u64,
    /// Spans that this process left in the spool.
    pub spooled: u64,
    /// Spans that the collector refused for good.
    pub rejected: u64,
    /// Spans that could be neither sent nor kept.
    pub dropped: u64,
}

/// The health of telemetry since start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Where the spans are.
    pub spans: SpanCounts,
    /// Rows that could not be written to the events file.
    pub rows_lost: u64,
    /// How often the events file vanished while it was open.
    pub file_absences: u64,
    /// Secrets and addresses that were replaced.
    pub redactions: u64,
    /// How many different tools were called, up to 1,000.
    pub distinct_tools: u64,
}

impl Counts {
    /// These counts, as an error if anything was lost or is still undelivered.
    pub(crate) fn into_result(self) -> Result<Self, Incomplete> {
        let SpanCounts {
            pending,
            spooled,
            rejected,
            dropped,
            ..
        } = self.spans;
        match pending + spooled + rejected + dropped + self.rows_lost {
            0 => Ok(self),
            _ => Err(Incomplete { counts: self }),
        }
    }
}

/// Telemetry was lost, or is still undelivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incomplete {
    /// What is where.
    pub counts: Counts,
}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans = self.counts.spans;
        write!(
            f,
            "{} of {} spans delivered",
            spans.delivered,
            spans.ended + spans.recovered
        )?;
        [
            (spans.pending, "pending"),
            (spans.spooled, "kept in the spool"),
            (spans.rejected, "rejected"),
            (spans.dropped, "dropped"),
            (self.counts.rows_lost, "rows not written to the events file"),
        ]
        .iter()
        .filter(|(count, _)| *count > 0)
        .try_for_each(|(count, state)| write!(f, ", {count} {state}"))
    }
}

impl std::error::Error for Incomplete {}
