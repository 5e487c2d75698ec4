//! A run drawn as text: a bar, a duration and a description for each span.

use std::fmt;

use jiff::Timestamp;

use super::describe::join;
use super::node::{Kind, Node, Run, State, Tree};
use crate::events::show::{Millis, Printable};

const BAR_CELLS: usize = 24;

/// Draws a run. The bars come first, so that no name needs padding or cutting.
#[derive(Clone, Copy)]
pub struct Waterfall<'a> {
    run: &'a Run,
    extent_us: Option<(u64, u64)>,
    colour: bool,
    note: &'a (dyn Fn(&Node) -> Option<String> + Sync),
}

impl Run {
    /// The run as `Display` draws it, with or without ANSI colours.
    pub fn waterfall(&self, colour: bool) -> Waterfall<'_> {
        Waterfall {
            run: self,
            extent_us: self.extent_us(),
            colour,
            note: &|_| None,
        }
    }
}

#[cfg(feature = "cli")]
impl<'a> Waterfall<'a> {
    /// Adds what only the caller knows of a span, such as its cost, to the span's details.
    #[doc(hidden)]
    pub fn with_notes(self, note: &'a (dyn Fn(&Node) -> Option<String> + Sync)) -> Self {
        Self { note, ..self }
    }
}

impl fmt::Debug for Waterfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waterfall")
            .field("run", &self.run)
            .field("colour", &self.colour)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs
            .iter()
            .enumerate()
            .try_for_each(|(index, run)| write!(f, "{}{run}", if index > 0 { "\n" } else { "" }))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.waterfall(false).fmt(f)
    }
}

impl fmt::Display for Waterfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut heading = match &self.run.id {
            Some(id) => format!("run {id}"),
            None => "calls outside any run".to_owned(),
        };
        if let Some(tenant) = self.run.roots.iter().find_map(|root| root.row.tenant()) {
            heading += &format!("  tenant {tenant}");
        }
        let start = self.extent_us.and_then(|(start, _)| start.try_into().ok());
        if let Some(Ok(start)) = start.map(Timestamp::from_microsecond) {
            heading += &format!("  {start:.0}");
        }
        self.paint(f, "1", &heading)?;
        writeln!(f)?;
        let mut roots = self.run.roots.iter();
        roots.try_for_each(|root| self.draw(f, root, "", ""))
    }
}

impl Waterfall<'_> {
    fn draw(
        &self,
        f: &mut fmt::Formatter<'_>,
        node: &Node,
        branch: &str,
        indent: &str,
    ) -> fmt::Result {
        let colour = match node.kind {
            _ if node.state != State::Ended => "33",
            _ if node.failure().is_some() => "31",
            Kind::Run | Kind::Turn => "34",
            Kind::ModelCall => "35",
            Kind::ToolCall => "32",
            Kind::Served => "36",
            Kind::Wait => "90",
        };
        self.paint(f, colour, &self.bar(node))?;
        let duration = match (node.latency_ms, node.state) {
            (Some(ms), State::Ended | State::Running) => Millis(ms).to_string(),
            (Some(ms), _) if ms > 0.0 => format!(">{}", Millis(ms)),
            _ => "?".to_owned(),
        };
        write!(f, " {duration:>9}  {branch}{}", Printable(&node.title()))?;
        let details = join([Some(node.details()), (self.note)(node)], ", ");
        let alarm = if node.state == State::Ended {
            "31"
        } else {
            colour
        };
        for (style, text) in [("2", details), (alarm, node.trouble())] {
            if !text.is_empty() {
                f.write_str("  ")?;
                self.paint(f, style, &text)?;
            }
        }
        writeln!(f)?;

        for (index, child) in node.children.iter().enumerate() {
            let last = index + 1 == node.children.len();
            let (branch, below) = if last {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.draw(
                f,
                child,
                &[indent, branch].concat(),
                &[indent, below].concat(),
            )?;
        }
        Ok(())
    }

    fn bar(&self, node: &Node) -> String {
        let cells = self.extent_us.zip(node.start_us.zip(node.end_us()));
        let cells = cells.map_or(0..0, |((first, last), (start, end))| {
            let share = |us: u64| us.saturating_sub(first) as f64 / (last - first).max(1) as f64;
            let cell = |us| (share(us) * BAR_CELLS as f64).round() as usize;
            let start = cell(start).min(BAR_CELLS - 1);
            start..cell(end).max(start + 1)
        });
        let filled = if node.state == State::Ended {
            '█'
        } else {
            '░'
        };
        (0..BAR_CELLS)
            .map(|cell| if cells.contains(&cell) { filled } else { ' ' })
            .collect()
    }

    fn paint(&self, f: &mut fmt::Formatter<'_>, style: &str, text: &str) -> fmt::Result {
        if self.colour {
            write!(f, "\x1b[{style}m{}\x1b[0m", Printable(text))
        } else {
            write!(f, "{}", Printable(text))
        }
    }
}
