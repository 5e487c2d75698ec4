//! Picking runs by id, tenant, time or failure.

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use turnscope::events::Printable;

use super::Ids;
use super::index::{Index, RunInfo};
use super::last::keep_last;
use crate::output::some_of;
use crate::read::{Brief, Inputs, key};

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Picking runs")]
pub(crate) struct SelectArgs {
    /// The run with this id, and its sub-agents. May be repeated
    #[arg(long = "run", value_name = "ID")]
    pub(crate) runs: Vec<String>,

    /// The runs of this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// The runs of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,

    /// The runs with a prompt_sha or tools_sha that starts like this
    #[arg(long, value_name = "HEX")]
    pub(crate) sha: Option<String>,

    /// The runs that were active at or after this: 2027-01-15T08:00Z, a date in UTC, or an age like 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,

    /// The runs that started before this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,

    /// The runs that ended badly, never ended, failed their evaluation or had a tool error
    #[arg(long)]
    failed: bool,

    /// Only the last of these runs, or with --last=N the last N. Proxies that overlap count as one
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub(crate) last: Option<std::num::NonZeroUsize>,
}

fn parse_time(text: &str) -> Result<u64, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    let ago = || {
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        now.checked_sub(text.parse::<Span>()?.abs())
            .map(|then| then.timestamp())
    };
    let time = text.parse().or_else(|_| in_utc());
    // As an age, 08:00:00 would be eight hours.
    let time = time.or_else(|error| {
        if text.contains(':') {
            Err(error)
        } else {
            ago()
        }
    });
    time.map(|time: Timestamp| time.as_microsecond().try_into().unwrap_or(0))
        .map_err(|_| "write it like 2027-01-15T08:00Z, 2027-01-15, 30m, 2h or 7d".into())
}

/// The runs that a command is about.
pub(crate) struct Picked {
    pub(crate) index: Index,
    /// Their positions in the index, earliest first. Their sub-agents are implied.
    pub(crate) runs: Vec<usize>,
    /// For each run of the index, the picked one that it is part of.
    owners: Vec<Option<u32>>,
    select: SelectArgs,
}

impl SelectArgs {
    /// Saves the first pass where all rows are wanted.
    pub(crate) fn pick_if_asked(&self, inputs: &mut Inputs, ids: Ids) -> Result<Option<Picked>> {
        let is_asked = *self != Self::default();
        is_asked.then(|| self.pick(inputs, ids)).transpose()
    }

    pub(crate) fn pick(&self, inputs: &mut Inputs, ids: Ids) -> Result<Picked> {
        let index = Index::build(inputs, self.sha.as_deref(), |row| self.admits_loose(row))?;
        let mut candidates = Vec::new();
        for id in &self.runs {
            candidates.push(find(&index, id, ids)?);
        }
        if self.runs.is_empty() {
            // A sub-agent comes with its parent, unless it is asked for by name.
            let stands_alone =
                |&at: &usize| index.runs[at].parent.is_none() || self.agent.is_some();
            candidates.extend((0..index.runs.len()).filter(stands_alone));
        }
        let mut runs = Vec::new();
        for position in candidates {
            if self.admits(&index, &index.runs[position])? {
                runs.push(position);
            }
        }
        runs.sort_by_key(|&at| index.order(at));
        runs.dedup();
        if let Some(last) = self.last {
            keep_last(&mut runs, &index, last.get());
        }
        Ok(Picked::new(index, runs, self.clone()))
    }

    fn admits(&self, index: &Index, run: &RunInfo) -> Result<bool> {
        let text = |name| index.names.text(name);
        let is_named = self.agent.is_none() || self.agent.as_deref() == text(run.agent);
        Ok(is_named
            && (!self.failed || run.failed())
            && (self.sha.is_none() || run.has_sha)
            && self.admits_keys(text(run.tenant), || run.extent_us)?)
    }

    /// Rows outside any run have no run to speak for them, so each is judged alone.
    fn admits_loose(&self, row: &Brief<'_>) -> Result<bool> {
        Ok(self.sha.as_deref().is_none_or(|sha| row.has_sha(sha))
            && self.admits_keys(row.tenant, || row.extent_us())?)
    }

    fn admits_keys(
        &self,
        tenant: Option<&str>,
        extent_us: impl Fn() -> Option<(u64, u64)>,
    ) -> Result<bool> {
        let matches = self.tenant.is_none() || self.tenant.as_deref() == tenant;
        if !matches || self.since.or(self.until).is_none() {
            return Ok(matches);
        }
        let (start, end) = extent_us()
            .context("cannot pick by time: a row has no `ts` like 2027-01-15T08:00:00.000Z")?;
        // A proxy's run may have started days before its recent calls.
        Ok(self.since.is_none_or(|since| start >= since || end > since)
            && self.until.is_none_or(|until| start < until))
    }
}

fn find(index: &Index, id: &str, ids: Ids) -> Result<usize> {
    if let Some(position) = index.position(Some(id)) {
        return Ok(position);
    }
    let run_id = |at: usize| index.runs[at].id.as_deref().unwrap_or_default();
    let is_its_trace = |run: &RunInfo| run.parent.is_none() && run.trace_key == Some(key(id));
    let matches: Vec<usize> = (0..index.runs.len())
        .filter(|_| ids == Ids::Abbreviated && !id.is_empty())
        .filter(|&at| run_id(at).starts_with(id) || is_its_trace(&index.runs[at]))
        .collect();
    match matches[..] {
        [position] => Ok(position),
        [] => bail!("no run has the id {id:?}; `turnscope tree --list` shows the runs"),
        _ => {
            let names = matches.iter().map(|&at| Printable(run_id(at)));
            bail!("{id:?} could be any of {}", some_of(names, matches.len()))
        }
    }
}

impl Picked {
    fn new(index: Index, mut runs: Vec<usize>, select: SelectArgs) -> Self {
        let mut is_picked = vec![false; index.runs.len()];
        runs.iter().for_each(|&at| is_picked[at] = true);
        let owner = |at| index.lineage(at).filter(|&at| is_picked[at]).last();
        runs.retain(|&at| owner(at) == Some(at));
        let owners = (0..index.runs.len()).map(|at| owner(at).map(|at| at as u32));
        Self {
            owners: owners.collect(),
            index,
            runs,
            select,
        }
    }

    pub(crate) fn infos(&self) -> impl Iterator<Item = &RunInfo> {
        self.runs.iter().map(|&at| &self.index.runs[at])
    }

    /// The position of the picked run that `row` is part of.
    pub(crate) fn owner(&self, row: &Brief<'_>) -> Option<usize> {
        if row.run_id.is_none() && !self.select.admits_loose(row).ok()? {
            return None;
        }
        self.owners[self.index.position(row.run_id)?].map(|at| at as usize)
    }

    /// Whether `row` is wanted, where no picking means all rows.
    pub(crate) fn wants(picked: Option<&Self>, row: &Brief<'_>) -> bool {
        picked.is_none_or(|picked| picked.owner(row).is_some())
    }
}
