//! Plain `events.v1` rows, as programs in other languages write them.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    /// `json.dumps`, with its spaces, and a float with all its digits.
    Python,
    /// The same with `sort_keys`, so that `schema` is in the middle.
    SortedPython,
    /// `JSON.stringify` behind a logger, which puts its own keys first.
    Node,
    /// A struct with `omitempty`, so that the keys vary from row to row.
    Go,
}

impl Writer {
    pub const ALL: [Self; 4] = [Self::Python, Self::SortedPython, Self::Node, Self::Go];
}

/// Each row is from any one of `writers`.
pub fn write(path: &str, rows: usize, writers: &[Writer]) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let mut rng = fastrand::Rng::with_seed(1);
    for row in 0..rows {
        let writer = writers[rng.usize(..writers.len())];
        let is_python = matches!(writer, Writer::Python | Writer::SortedPython);
        let mut members = members(row, is_python, &mut rng);
        match writer {
            Writer::Python => {}
            Writer::SortedPython => members.sort(),
            Writer::Node => {
                let own = [("level", "30".to_owned()), ("pid", "4242".to_owned())];
                members.splice(..0, own);
            }
            Writer::Go => members
                .retain(|(key, value)| *key == "ok" || !["null", "false"].contains(&&**value)),
        }
        let (colon, comma) = if is_python { (": ", ", ") } else { (":", ",") };
        for (position, (key, value)) in members.iter().enumerate() {
            let before = if position == 0 { "{" } else { comma };
            write!(out, "{before}\"{key}\"{colon}{value}")?;
        }
        out.write_all(b"}\n")?;
    }
    Ok(out.flush()?)
}

fn members(row: usize, all_digits: bool, rng: &mut fastrand::Rng) -> Vec<(&'static str, String)> {
    let tool = ["Read", "Grep", "Bash", "Edit", "search", "create_report"][rng.usize(..6)];
    let (failed, ms) = (rng.u8(..20) == 0, rng.f64() * 900.0);
    let (minute, second, milli) = (row / 6000 % 60, row / 100 % 60, row % 100 * 10);
    vec![
        ("schema", r#""events.v1""#.into()),
        (
            "ts",
            format!(r#""2027-01-15T08:{minute:02}:{second:02}.{milli:03}Z""#),
        ),
        ("run_id", format!(r#""run-{}""#, row / 20)),
        ("mcp_method", r#""tools/call""#.into()),
        ("tool", format!(r#""{tool}""#)),
        (
            "latency_ms",
            if all_digits {
                ms.to_string()
            } else {
                format!("{ms:.3}")
            },
        ),
        ("ok", (!failed).to_string()),
        ("is_error", failed.to_string()),
        (
            "error_channel",
            if failed { r#""tool_result""# } else { "null" }.into(),
        ),
        ("bytes_in", rng.u32(..2000).to_string()),
        ("bytes_out", rng.u32(..90_000).to_string()),
    ]
}
