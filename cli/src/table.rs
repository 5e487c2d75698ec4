//! Tables for a terminal, Markdown and spreadsheets. In each, users' text stays text.

use std::io::{self, Write};

use turnscope::events::Printable;
use unicode_width::UnicodeWidthStr;

/// A longer name pushes its own row out of line, and leaves the others narrow.
const MAX_PADDING: usize = 64;

pub(crate) struct Table {
    pub(crate) headings: Vec<String>,
    /// How many of the first columns hold names. The rest hold figures.
    pub(crate) name_columns: usize,
    pub(crate) rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(names: &[&str], figures: &[&str]) -> Self {
        Self {
            headings: names.iter().chain(figures).map(|&s| s.into()).collect(),
            name_columns: names.len(),
            rows: Vec::new(),
        }
    }

    /// The numbers that `entry` has under `keys` in JSON, as cells; a null is an empty cell.
    pub(crate) fn numbers(entry: &impl serde::Serialize, keys: &[&str]) -> Vec<String> {
        let json = serde_json::json!(entry);
        let cell = |key: &&str| json[key].as_number().map(ToString::to_string);
        keys.iter()
            .map(|key| cell(key).unwrap_or_default())
            .collect()
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.headings].into_iter().chain(&self.rows)
    }

    pub(crate) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let shown = |cell: &String| Printable(cell).to_string();
        let mut widths = vec![0; self.headings.len()];
        for row in self.lines() {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = shown(cell).width().clamp(*width, MAX_PADDING);
            }
        }
        for row in self.lines() {
            let mut line = String::new();
            for (column, cell) in row.iter().map(shown).enumerate() {
                let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
                let is_name = column < self.name_columns;
                let (left, right) = if is_name {
                    (cell, padding)
                } else {
                    (padding, cell)
                };
                line.extend([&left, &right, "  "]);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    pub(crate) fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "| {} |", self.headings.join(" | "))?;
        let figures = self.headings.len() - self.name_columns;
        let rule = "|---".repeat(self.name_columns) + &"|--:".repeat(figures);
        writeln!(out, "{rule}|")?;
        for row in &self.rows {
            let (names, figures) = row.split_at(self.name_columns);
            // A table's cell ends at a bar even inside a code span.
            let names = names.iter().map(|name| code(name).replace('|', "\\|"));
            let cells: Vec<String> = names.chain(figures.iter().cloned()).collect();
            writeln!(out, "| {} |", cells.join(" | "))?;
        }
        Ok(())
    }

    pub(crate) fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        for row in self.lines() {
            csv.write_record(row.iter().map(|cell| {
                // A spreadsheet would run these as formulas. No figure of ours is negative.
                let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
                format!("{}{}", if is_formula { "'" } else { "" }, Printable(cell))
            }))?;
        }
        out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }
}

/// A Markdown code span: the one place where GitHub makes no link, mention or emoji of a text.
pub(crate) fn code(text: &str) -> String {
    let text = Printable(text).to_string();
    match text.split(|c| c != '`').map(str::len).max().unwrap_or(0) {
        _ if text.is_empty() => text,
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}
