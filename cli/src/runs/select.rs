//! The options that pick runs.

use std::ffi::OsString;
use std::fmt;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};

use super::index::Index;
use super::run::RunInfo;
use crate::output;
use crate::read::Brief;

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

    /// The runs with this attribute. May be repeated: each key must have one of its values
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(String, String)>,

    /// The runs with a prompt_sha or tools_sha that starts like this
    #[arg(long, value_name = "HEX")]
    pub(crate) sha: Option<String>,

    /// The runs that were active at or after this: 2027-01-15T08:00Z, a date in UTC, or an age like 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,

    /// The runs that started before this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,

    /// The runs that failed (ended badly, never ended or failed an evaluation) or had a tool error
    #[arg(long)]
    failed: bool,

    /// Only the last of these runs, or with --last N the last N. Proxies that overlap count as one
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub(crate) last: Option<std::num::NonZeroUsize>,
}

/// Turns `--last 3` into `--last=3`. Clap would take either every word after `--last` as its
/// value, a file's name too, or none.
pub(crate) fn join_last_to_its_number(
    cli: &clap::Command,
    mut words: Vec<OsString>,
) -> Vec<OsString> {
    let command = words.get(1).and_then(|name| cli.find_subcommand(name));
    let mut options = command.into_iter().flat_map(clap::Command::get_arguments);
    let is_number = |word: &OsString| {
        word.to_str()
            .is_some_and(|word| word.parse::<usize>().is_ok())
    };
    let mut pairs = words.windows(2).take_while(|pair| pair[0] != "--");
    if options.any(|option| option.get_long() == Some("last"))
        && let Some(at) = pairs.position(|pair| pair[0] == "--last" && is_number(&pair[1]))
    {
        let number = words.remove(at + 1);
        words[at].push("=");
        words[at].push(number);
    }
    words
}

pub(crate) fn parse_attribute(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("write it like case=refund")?;
    Ok((key.into(), value.into()))
}

pub(crate) fn parse_time(text: &str) -> Result<u64, String> {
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

impl SelectArgs {
    /// Whether any option is given.
    pub(crate) fn is_asked(&self) -> bool {
        *self != Self::default()
    }

    /// The options that say what kind of run is meant, without those that say which or when.
    pub(crate) fn for_baseline(&self) -> Self {
        Self {
            agent: self.agent.clone(),
            tenant: self.tenant.clone(),
            attributes: self.attributes.clone(),
            ..Self::default()
        }
    }

    /// A sub-agent comes with its parent, unless it is asked for by its name or attributes.
    pub(super) fn may_pick_sub_agents(&self) -> bool {
        self.agent.is_some() || !self.attributes.is_empty()
    }

    pub(super) fn admits(&self, index: &Index, run: &RunInfo) -> Result<bool> {
        let text = |name| index.names.text(name);
        let is_named = self.agent.is_none() || self.agent.as_deref() == text(run.agent);
        let is_wanted = |key: &str| {
            let mut wanted = self.attributes.iter().filter(|(other, _)| other == key);
            wanted.any(|(_, value)| index.attribute(run, key) == Some(value))
        };
        Ok(is_named
            && self.attributes.iter().all(|(key, _)| is_wanted(key))
            && (!self.failed || run.failed_so_far() || run.counts.errors > 0)
            && (self.sha.is_none() || run.has_sha)
            && self.admits_keys(text(run.tenant), || run.extent_us)?)
    }

    /// Rows outside any run have no run to speak for them, so each is judged alone.
    pub(super) fn admits_loose(&self, row: &Brief<'_>) -> Result<bool> {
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

/// The options as they could be typed; empty if there are none.
impl fmt::Display for SelectArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = [
            ("agent", self.agent.clone()),
            ("tenant", self.tenant.clone()),
            ("sha", self.sha.clone()),
            ("since", self.since.and_then(output::time)),
            ("until", self.until.and_then(output::time)),
            ("last", self.last.map(|last| last.to_string())),
        ];
        let values = values
            .into_iter()
            .filter_map(|(option, value)| Some(format!("--{option} {}", value?)));
        let mut words: Vec<String> = self.runs.iter().map(|id| format!("--run {id}")).collect();
        words.extend(
            self.attributes
                .iter()
                .map(|(key, value)| format!("--where {key}={value}")),
        );
        words.extend(self.failed.then(|| "--failed".into()));
        words.extend(values);
        f.write_str(&words.join(" "))
    }
}
