//! From a line to its [`Brief`], at the least cost.
//!
//! Most of a row is the same, byte for byte, as the last row of its schema: every key, and most
//! values. So the JSON parser reads one row whole, and of the next only the values that differ.
//! A valid row with some values swapped for other valid ones is valid too.
//!
//! Only rows that are plainly in order are taken here. Every other line goes to the library's
//! parser, which alone decides what is damaged and how odd values are read.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;
use jiter::Jiter;
use turnscope::events::{RunRow, SpanRow, ToolRow, ValueType};

use super::brief::{Brief, Key, RowType};
use super::plain::{check, plain};

/// One for each of our schemas.
const TEMPLATES: usize = 4;
/// Enough of a line to tell our schemas apart.
const OPENING_BYTES: usize = 16;

/// The row types that are common enough to skim, with the library's list of their keys.
const SKIMMED: [(RowType, &[(&str, ValueType)]); 3] = [
    (RowType::Tool, ToolRow::KEYS),
    (RowType::Run, RunRow::KEYS),
    (RowType::Span, SpanRow::KEYS),
];

/// What to do with the value of a key.
#[derive(Clone, Copy)]
enum Action {
    /// The row type doesn't have the key.
    Skip,
    /// No command counts it, but a value of the wrong type is damage all the same.
    Check(ValueType),
    Take(Key),
    /// It is the `schema`, so another value makes another template.
    Compare,
    /// Only the library's parser knows what the key means here.
    GiveUp,
}

/// Each key that any row type has: a number of its own, and its action for each of [`SKIMMED`].
static ACTIONS: LazyLock<HashMap<&str, (usize, [Action; 3])>> = LazyLock::new(|| {
    let mut actions = HashMap::default();
    actions.insert("schema", (0, [Action::Compare; 3]));
    actions.insert("mcp_method", (1, [Action::GiveUp; 3]));
    for (position, (row_type, keys)) in SKIMMED.into_iter().enumerate() {
        for &(name, value_type) in keys {
            let unknown = (actions.len(), [Action::Skip; 3]);
            actions.entry(name).or_insert(unknown).1[position] =
                Key::named(row_type, name).map_or(Action::Check(value_type), Action::Take);
        }
    }
    assert!(
        actions.len() <= u128::BITS as usize,
        "a bit stands for each key"
    );
    actions
});

#[derive(Default)]
pub(super) struct Skimmer<'a> {
    templates: [Template<'a>; TEMPLATES],
    oldest: usize,
}

impl<'a> Skimmer<'a> {
    pub(super) fn skim(&mut self, line: &'a [u8]) -> Option<&Brief<'a>> {
        let opening = line.first_chunk::<OPENING_BYTES>()?;
        let line = simdutf8::basic::from_utf8(line).ok()?;
        let opens_alike = |old: &Template<'_>| old.line.as_bytes().first_chunk() == Some(opening);
        let found = self.templates.iter().position(opens_alike);
        if found.is_none() {
            self.oldest = (self.oldest + 1) % TEMPLATES;
        }
        let template = &mut self.templates[found.unwrap_or(self.oldest)];
        let read = found
            .and_then(|_| template.read_changes(line))
            .or_else(|| template.read_whole(line));
        template.line = if read.is_some() { line } else { "" };
        read?;
        template.brief.what = template.brief.classify(template.row_type?)?;
        Some(&template.brief)
    }
}

/// A line that has been read, for the next ones to be compared with.
#[derive(Default)]
struct Template<'a> {
    line: &'a str,
    row_type: Option<RowType>,
    /// Where each of its values is.
    values: Vec<(Range<usize>, Action)>,
    brief: Brief<'a>,
}

impl<'a> Template<'a> {
    fn read_whole(&mut self, line: &'a str) -> Option<()> {
        let mut json = Jiter::new(line.as_bytes());
        let (mut members, mut keys_seen, mut schema) = (Vec::new(), 0_u128, None);
        let mut next = json.next_object().ok()?.map(|name| ACTIONS.get(name));
        while let Some(known) = next {
            let bit = known.map_or(0, |(number, _)| 1 << number);
            keys_seen = (keys_seen & bit == 0).then_some(keys_seen | bit)?;
            json.peek().ok()?;
            let start = json.current_index();
            match known {
                Some((_, [Action::Compare, ..])) => schema = plain::<&str>(&mut json, line)?,
                _ => json.next_skip().ok()?,
            }
            members.push((start..json.current_index(), known));
            next = json.next_key().ok()?.map(|name| ACTIONS.get(name));
        }
        json.finish().ok()?;

        // The schema says what each key means, and it may come last.
        let row_type = match schema? {
            "events.v1" | "served.v1" => RowType::Tool,
            "runs.v1" => RowType::Run,
            "spans.v1" => RowType::Span,
            _ => return None,
        };
        let position = SKIMMED
            .iter()
            .position(|(skimmed, _)| *skimmed == row_type)?;
        (self.row_type, self.brief) = (Some(row_type), Brief::default());
        self.values.clear();
        for (place, known) in members {
            let action = known.map_or(Action::Skip, |(_, actions)| actions[position]);
            if !matches!(action, Action::Skip | Action::Compare) {
                read_value(&mut self.brief, action, &line[place.start..])?;
            }
            self.values.push((place, action));
        }
        Some(())
    }

    /// Fails unless `line` differs from the last in its values alone.
    fn read_changes(&mut self, line: &'a str) -> Option<()> {
        let (old, new) = (self.line.as_bytes(), line.as_bytes());
        // How much further along things are in the new line, modulo the word size.
        let mut shift = 0;
        let mut differs_at = common_prefix(old, new);
        for (place, action) in &mut self.values {
            let (start, old_end) = (place.start.wrapping_add(shift), place.end);
            if differs_at < place.start {
                return None;
            }
            // A difference just behind a value may be another digit of it.
            if differs_at <= old_end {
                let end = start + read_value(&mut self.brief, *action, line.get(start..)?)?;
                shift = end.wrapping_sub(old_end);
                differs_at = old_end + common_prefix(&old[old_end..], &new[end..]);
            }
            *place = start..old_end.wrapping_add(shift);
        }
        (differs_at == old.len() && differs_at.wrapping_add(shift) == new.len()).then_some(())
    }
}

/// Reads the value that `text` starts with, and returns its length.
#[inline]
fn read_value<'a>(brief: &mut Brief<'a>, action: Action, text: &'a str) -> Option<usize> {
    let mut json = Jiter::new(text.as_bytes());
    match action {
        Action::Skip => json.next_skip().ok()?,
        Action::Check(value_type) => check(&mut json, value_type)?,
        Action::Take(key) => brief.set(key, &mut json, text)?,
        Action::Compare | Action::GiveUp => return None,
    }
    Some(json.current_index())
}

/// How many bytes `a` and `b` start alike with.
#[inline]
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut alike = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if difference != 0 {
            return alike + difference.trailing_zeros() as usize / 8;
        }
        alike += size_of::<u128>();
    }
    alike
        + a[alike..]
            .iter()
            .zip(&b[alike..])
            .take_while(|(a, b)| a == b)
            .count()
}

#[cfg(test)]
mod tests;
