//! From lines to their [`Brief`]s, at the least cost.
//!
//! Most of a row is the same, byte for byte, as the last row of its kind and writer: every key, and
//! most values. So the JSON parser reads one row whole, as a template, and of the next only the
//! values that differ are read. A valid row with some values swapped for other valid ones is valid.
//!
//! Only rows that are plainly in order are taken here. Every other line goes to the library's
//! parser, which alone decides what is damaged and how odd values are read.

mod keys;
mod template;

use self::template::{Mismatch, Template, Values};
use super::brief::{Brief, RowType};

/// Enough for the kinds of row of several writers. Beyond it, templates are replaced in turn.
const MAX_TEMPLATES: usize = 32;

/// Reads lines, and keeps only the values that changed, which is less to hand between threads.
#[derive(Default)]
pub(super) struct Skimmer<'a> {
    templates: Vec<Template<'a>>,
    /// For each template, the one that the line after it needed last time.
    successors: [u8; MAX_TEMPLATES],
    last: usize,
    templates_made: usize,
    values: Values<'a>,
    resized: Vec<(usize, u32)>,
}

/// What [`Briefs::next`] needs to make a line's brief.
#[derive(Clone, Copy)]
pub(super) struct Skimmed {
    template: u8,
    is_first: bool,
    row_type: RowType,
    values: u32,
}

impl<'a> Skimmer<'a> {
    /// None if the line is one for the library's parser.
    #[inline]
    pub(super) fn skim(&mut self, line: &'a [u8]) -> Option<Skimmed> {
        let before = self.values.len();
        let found = self.read(simdutf8::basic::from_utf8(line).ok()?, before);
        let Some((template, is_first)) = found else {
            self.values.truncate(before);
            return None;
        };
        self.successors[std::mem::replace(&mut self.last, template)] = template as u8;
        Some(Skimmed {
            template: template as u8,
            is_first,
            row_type: self.templates[template].row_type,
            values: (self.values.len() - before) as u32,
        })
    }

    /// Returns the line's template, and whether that is new.
    #[inline]
    fn read(&mut self, line: &'a str, values_before: usize) -> Option<(usize, bool)> {
        let likeliest = usize::from(self.successors[self.last]);
        for position in (likeliest..self.templates.len()).chain(0..likeliest) {
            match self.templates[position].read_changes(line, &mut self.values, &mut self.resized) {
                Ok(()) => return Some((position, false)),
                Err(Mismatch::OddValue) => return None,
                Err(Mismatch::OtherLayout) => self.values.truncate(values_before),
            }
        }
        let template = Template::new(line, &mut self.values)?;
        let position = self.templates_made % MAX_TEMPLATES;
        self.templates_made += 1;
        match self.templates.get_mut(position) {
            Some(oldest) => *oldest = template,
            None => self.templates.push(template),
        }
        Some((position, true))
    }

    pub(super) fn into_briefs(self) -> Briefs<'a> {
        Briefs {
            briefs: vec![Brief::default(); self.templates.len()],
            values: self.values.into_iter(),
        }
    }
}

/// Turns the skimmed lines into briefs. It must be given every one of them, in order.
pub(super) struct Briefs<'a> {
    /// The latest for each template.
    briefs: Vec<Brief<'a>>,
    values: <Values<'a> as IntoIterator>::IntoIter,
}

impl<'a> Briefs<'a> {
    /// None if a key that decides how the row counts is missing: the library's parser has to say.
    #[inline]
    pub(super) fn next(&mut self, line: Skimmed) -> Option<&mut Brief<'a>> {
        let brief = &mut self.briefs[usize::from(line.template)];
        if line.is_first {
            *brief = Brief::default();
        }
        for (key, value) in self.values.by_ref().take(line.values as usize) {
            brief.set(key, value);
        }
        brief.what = brief.classify(line.row_type)?;
        Some(brief)
    }
}

#[cfg(test)]
mod tests;
