//! What the gates share: their options, and how they announce a verdict.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::output::{self, Format};
use crate::table::code;

#[derive(clap::Args)]
pub(crate) struct VerdictArgs {
    /// Report as usual, but always exit 0
    #[arg(long)]
    observe: bool,

    /// How to print the verdict
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// A share from 0 to 1, written as 0.2 or 20%.
pub(crate) fn parse_rate(text: &str) -> Result<f64, String> {
    // Moving the decimal point in the text keeps 0.7% and 0.007 the very same number.
    let fraction = text
        .strip_suffix('%')
        .map(|pct| format!("{}e-2", pct.trim()));
    let rate = fraction.as_deref().unwrap_or(text).parse().ok();
    rate.filter(|rate| (0.0..=1.0).contains(rate))
        .ok_or_else(|| "write a rate from 0 to 1, like 0.2 or 20%".into())
}

#[derive(Default, Serialize)]
pub(crate) struct Judgement<T> {
    #[serde(skip)]
    title: &'static str,
    verdict: &'static str,
    #[serde(flatten)]
    pub(crate) figures: T,
    /// The figures in words.
    #[serde(skip)]
    pub(crate) lines: Vec<String>,
    /// The limits that were passed.
    pub(crate) failures: Vec<String>,
    /// What is missing from the evidence. Any gap outranks the failures.
    pub(crate) gaps: Vec<String>,
}

impl<T: Default + Serialize> Judgement<T> {
    pub(crate) fn new(title: &'static str) -> Self {
        Self {
            title,
            ..Self::default()
        }
    }

    pub(crate) fn announce(mut self, args: &VerdictArgs) -> Result<ExitCode> {
        let ruling = Ruling::new(&self.gaps, &self.failures, args.observe);
        self.verdict = ruling.key;
        let (words, mut lines) = (&ruling.words, self.lines.clone());
        match [&self.gaps, &self.failures]
            .into_iter()
            .find(|reasons| !reasons.is_empty())
        {
            Some(reasons) => lines.extend(reasons.iter().map(|why| format!("{words}: {why}"))),
            None => lines.push(words.clone()),
        }
        let items: Vec<String> = lines
            .iter()
            .map(|line| format!("- {}\n", code(line)))
            .collect();
        let summary = format!("### {}: {words}\n\n{}\n", self.title, items.concat());
        ruling.announce(summary.as_bytes(), |out| match args.format {
            Format::Text => Ok(writeln!(out, "{}", lines.join("\n"))?),
            Format::Json => output::json(out, &self),
        })
    }
}

/// Pass, fail or could not judge.
pub(crate) struct Ruling {
    /// As JSON has it.
    pub(crate) key: &'static str,
    pub(crate) words: String,
    status: u8,
    observe: bool,
}

impl Ruling {
    /// Any gap outranks the failures.
    pub(crate) fn new(gaps: &[String], failures: &[String], observe: bool) -> Self {
        let (key, status) = match (gaps, failures) {
            ([], []) => ("pass", 0),
            ([], _) => ("fail", 1),
            _ => ("could_not_judge", 2),
        };
        let mut words = key.replace('_', " ");
        if observe && status != 0 {
            words += " (only observing)";
        }
        Self {
            key,
            words,
            status,
            observe,
        }
    }

    /// Adds the Markdown in `summary` to the job summary, prints, and gives the exit status.
    pub(crate) fn announce(
        &self,
        summary: &[u8],
        print: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
    ) -> Result<ExitCode> {
        write_job_summary(summary);
        match output::print(print) {
            Err(error) if self.observe => output::warn(format!("{error:#}")),
            printed => printed?,
        }
        Ok(ExitCode::from(if self.observe { 0 } else { self.status }))
    }
}

/// A summary that cannot be written must not change the verdict.
fn write_job_summary(summary: &[u8]) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return;
    };
    let file = OpenOptions::new().create(true).append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(summary)) {
        output::warn(format!("cannot write GITHUB_STEP_SUMMARY: {error}"));
    }
}
