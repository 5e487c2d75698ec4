//! All that `check` found, and its telling in text and Markdown.

use std::io::{self, Write};

use serde::Serialize;
use turnscope::events::Printable;

use super::outcome::{Outcome, Status};
use crate::compare::Comparison;
use crate::table::code;
use crate::verdict::Ruling;

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) verdict: &'static str,
    pub(super) runs: usize,
    pub(super) failed_runs: usize,
    pub(super) expectations: Vec<Outcome>,
    pub(super) comparison: Option<Comparison>,
    /// The comparison's headline if it found a figure worse, and the expectations that were missed.
    pub(super) failures: Vec<String>,
    /// Why it could not judge.
    pub(super) gaps: Vec<String>,
    /// The files of the judged runs.
    #[serde(skip)]
    pub(super) files: Vec<String>,
}

/// A word that says what the line is, and its text.
pub(super) type Line = (String, String);

impl Report {
    /// The command that draws a run.
    fn open(&self, run_id: Option<&String>) -> Option<Line> {
        let quoted = |word: &String| shlex::try_quote(word).map(|word| word.into_owned()).ok();
        let files: Vec<String> = self.files.iter().filter_map(quoted).collect();
        let joint = if run_id?.starts_with('-') { '=' } else { ' ' };
        let command = format!(
            "turnscope tree {} --run{joint}{}",
            files.join(" "),
            quoted(run_id?)?
        );
        Some(("open".into(), command))
    }

    /// Why the comparison's figures got worse, and where to look.
    pub(super) fn causes(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for cause in self
            .comparison
            .iter()
            .flat_map(|comparison| &comparison.causes)
        {
            lines.push(("why".into(), cause.to_string()));
            lines.extend(self.open(cause.run_id.as_ref()));
        }
        lines
    }

    /// Why an expectation was missed, and where to look.
    pub(super) fn reasons(&self, outcome: &Outcome) -> Vec<Line> {
        let why = outcome.why.clone().map(|why| ("why".into(), why));
        why.into_iter()
            .chain(self.open(outcome.run_ids.first()))
            .collect()
    }

    /// The verdict with its reasons comes first, so that the top three lines are enough.
    fn lines(&self, ruling: &Ruling) -> Vec<Line> {
        let gaps = self.gaps.iter();
        let mut lines: Vec<Line> = gaps
            .map(|gap| (ruling.words.clone(), gap.clone()))
            .collect();
        let failed = if self.gaps.is_empty() {
            &ruling.words
        } else {
            "also"
        };
        let comparison = self.comparison.as_ref();
        if let Some(comparison) = comparison.filter(|comparison| comparison.is_worse()) {
            lines.push((failed.into(), comparison.headline.clone()));
            lines.extend(self.causes());
        }
        let with = |status| {
            self.expectations
                .iter()
                .filter(move |one| one.status == status)
        };
        for outcome in with(Status::Missed) {
            lines.push((failed.into(), outcome.message.clone()));
            lines.extend(self.reasons(outcome));
        }

        let headline = comparison.filter(|comparison| !comparison.is_worse());
        let headline = headline.map(|comparison| ("compared", &comparison.headline));
        let met = with(Status::Met).map(|outcome| ("met", &outcome.message));
        let unknown = with(Status::Unknown).map(|outcome| ("unknown", &outcome.message));
        for (lead, text) in headline.into_iter().chain(met).chain(unknown) {
            if !self.gaps.contains(text) {
                let lead = if lines.is_empty() {
                    &ruling.words
                } else {
                    lead
                };
                lines.push((lead.into(), text.clone()));
            }
        }
        let changes = comparison.iter().flat_map(|comparison| &comparison.changes);
        lines.extend(changes.map(|change| ("note".into(), change.message.clone())));
        lines
    }

    pub(super) fn write_text(&self, ruling: &Ruling, out: &mut dyn Write) -> io::Result<()> {
        for (lead, text) in self.lines(ruling) {
            // A parser's message spans lines, and points at the fault from the line below it.
            let text = match self.gaps.contains(&text) {
                true => text.lines().collect(),
                false => vec![&*text],
            };
            let text: Vec<_> = text
                .iter()
                .map(|line| Printable(line).to_string())
                .collect();
            writeln!(out, "{lead}: {}", text.join("\n  "))?;
        }
        if let Some(comparison) = &self.comparison {
            writeln!(out)?;
            comparison.table().write_text(out)?;
            comparison.write_notes(out)?;
        }
        Ok(())
    }

    pub(super) fn write_markdown(&self, ruling: &Ruling, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "### Run check: {}\n", ruling.words)?;
        for (lead, text) in self.lines(ruling) {
            writeln!(out, "- **{lead}:** {}", code(&text))?;
        }
        if let Some(comparison) = &self.comparison {
            writeln!(out)?;
            comparison.table().write_markdown(out)?;
            for note in &comparison.notes {
                writeln!(out, "\n{}", code(note))?;
            }
        }
        writeln!(out)
    }
}
