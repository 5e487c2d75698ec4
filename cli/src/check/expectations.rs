//! What a user expects of the runs, from flags and from a TOML file with the same names.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _, IntoDeserializer};

use crate::findings::FindingKind;
use crate::read::open_text;
use crate::verdict::parse_rate;

#[derive(Clone, Default, PartialEq, clap::Args, Deserialize)]
#[command(next_help_heading = "Expectations")]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expectations {
    /// The highest share of failed runs that passes, as 0.1 or 10% [default: 0, or none with --baseline]
    #[arg(long, value_name = "SHARE", value_parser = parse_rate)]
    #[serde(deserialize_with = "share", alias = "max-failed")]
    pub(super) max_failed: Option<f64>,

    /// The least score that an evaluation may give any run. May be repeated
    #[arg(long, value_name = "NAME=SCORE", value_parser = parse_score)]
    #[serde(deserialize_with = "scores", alias = "min-score")]
    pub(super) min_score: Vec<(String, f64)>,

    /// The least mean of an evaluation's scores over the runs. May be repeated
    #[arg(long, value_name = "NAME=SCORE", value_parser = parse_score)]
    #[serde(deserialize_with = "scores", alias = "min-mean-score")]
    pub(super) min_mean_score: Vec<(String, f64)>,

    /// The most turns that any run, or any sub-agent of one, may take
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "number", alias = "max-turns")]
    pub(super) max_turns: Option<u32>,

    /// The most time that any run may take, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_ms)]
    #[serde(deserialize_with = "time", alias = "max-time")]
    pub(super) max_time: Option<f64>,

    /// Tools that every run must call
    #[arg(long, value_name = "TOOL,..", value_delimiter = ',', value_parser = parse_name)]
    #[serde(deserialize_with = "names", alias = "must-call")]
    pub(super) must_call: Vec<String>,

    /// Tools that no run may call
    #[arg(long, value_name = "TOOL,..", value_delimiter = ',', value_parser = parse_name)]
    #[serde(deserialize_with = "names", alias = "must-not-call")]
    pub(super) must_not_call: Vec<String>,

    /// Tools that every run must call in this order, with any other calls between
    #[arg(long, value_name = "TOOL,..", value_delimiter = ',', value_parser = parse_name, action = clap::ArgAction::Set)]
    #[serde(deserialize_with = "names", alias = "in-order")]
    pub(super) in_order: Vec<String>,

    /// Kinds of finding that no run may have
    #[arg(long, value_name = "KIND,..", value_delimiter = ',')]
    #[serde(deserialize_with = "kinds")]
    pub(super) forbid: Vec<FindingKind>,

    /// Figures or evaluations that --baseline shows and does not judge, such as time
    #[arg(long, value_name = "FIGURE,..", value_delimiter = ',', value_parser = parse_name)]
    #[serde(deserialize_with = "names")]
    pub(super) ignore: Vec<String>,

    /// Refuse to judge fewer runs than this
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "number", alias = "expect-runs")]
    pub(super) expect_runs: Option<usize>,
}

impl Expectations {
    /// These flags on top of `file`: a limit replaces the file's, and a list adds to it.
    pub(super) fn over(self, file: Option<&Path>) -> Result<Self> {
        let Some(path) = file else { return Ok(self) };
        let file: Self = toml::from_str(&open_text(path)?)
            .with_context(|| format!("cannot use the expectations in {}", path.display()))?;
        // An empty file is more likely a failed step than a wish to check nothing.
        ensure!(
            file != Self::default(),
            "{} has no expectation in it",
            path.display()
        );
        let scores = |file: Vec<_>, flags| {
            let merged: BTreeMap<String, f64> = file.into_iter().chain(flags).collect();
            merged.into_iter().collect()
        };
        Ok(Self {
            max_failed: self.max_failed.or(file.max_failed),
            min_score: scores(file.min_score, self.min_score),
            min_mean_score: scores(file.min_mean_score, self.min_mean_score),
            max_turns: self.max_turns.or(file.max_turns),
            max_time: self.max_time.or(file.max_time),
            must_call: [file.must_call, self.must_call].concat(),
            must_not_call: [file.must_not_call, self.must_not_call].concat(),
            in_order: match self.in_order.is_empty() {
                true => file.in_order,
                false => self.in_order,
            },
            forbid: [file.forbid, self.forbid].concat(),
            ignore: [file.ignore, self.ignore].concat(),
            expect_runs: self.expect_runs.or(file.expect_runs),
        })
    }
}

/// A list may be written with a space after each comma.
fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| !name.is_empty());
    name.map(Into::into).ok_or("a name is empty")
}

fn parse_score(text: &str) -> Result<(String, f64), &'static str> {
    let parse = || {
        let (name, score) = text.rsplit_once('=')?;
        let score = score.trim().parse().ok().filter(|n: &f64| n.is_finite())?;
        Some((parse_name(name).ok()?, score))
    };
    parse().ok_or("write an evaluation and a score, like correct=0.8")
}

fn parse_ms(text: &str) -> Result<f64, &'static str> {
    let time = text.parse().ok().filter(SignedDuration::is_positive);
    time.map(|time| time.as_millis_f64())
        .ok_or("write a time with its unit, like 500ms, 90s or 5m")
}

/// A TOML string or number, as it would be written after a flag.
fn as_flag<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(value)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        _ => String::new(),
    })
}

fn number<'de, D: Deserializer<'de>, T: FromStr>(value: D) -> Result<Option<T>, D::Error> {
    let number = as_flag(value)?.trim().parse();
    number
        .map(Some)
        .map_err(|_| D::Error::custom("write a whole number, like 10"))
}

/// A list of strings or one string, each as it would be written after a flag.
fn names<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let texts = match toml::Value::deserialize(value)? {
        toml::Value::String(text) => vec![text],
        list => list
            .try_into()
            .map_err(|_| D::Error::custom(r#"write a list, like ["a", "b"]"#))?,
    };
    let names = texts
        .iter()
        .flat_map(|text| text.split(','))
        .map(parse_name);
    names.collect::<Result<_, _>>().map_err(D::Error::custom)
}

fn kinds<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<FindingKind>, D::Error> {
    let kind = |name: String| FindingKind::deserialize(name.into_deserializer());
    names(value)?.into_iter().map(kind).collect()
}

fn share<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    parse_rate(&as_flag(value)?)
        .map(Some)
        .map_err(D::Error::custom)
}

fn time<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    parse_ms(&as_flag(value)?)
        .map(Some)
        .map_err(D::Error::custom)
}

fn scores<'de, D: Deserializer<'de>>(table: D) -> Result<Vec<(String, f64)>, D::Error> {
    let score = |(name, score): (String, toml::Value)| {
        let score = as_flag(score).map_err(D::Error::custom)?;
        parse_score(&format!("{name}={score}"))
            .map_err(|_| D::Error::custom("a score must be a finite number"))
    };
    BTreeMap::deserialize(table)?
        .into_iter()
        .map(score)
        .collect()
}
