//! Hides secrets and personal details in free text, and cuts it to length.
//!
//! | file | knows |
//! |---|---|
//! | `secret_name`, `field` | what a secret is called |
//! | `named`, `mention`, `value`, `literal` | how a value follows a name, where it ends, and whether it is real |
//! | `command`, `call`, `table` | secrets that only their position gives away |
//! | `nearby` | what a password that a person chose looks like |
//! | `shape` | keys, cards, IBANs, logins and e-mail addresses |
//! | `escapes` | colour codes, `%22` and `&quot;` |
//! | `json`, `walk` | JSON's tokens, and what its structure says about them |
//! | `cut` | how to shorten text and JSON |
//! | `content` | which keys hold prompts and results |
//!
//! Each finder is one pass with a bounded look around, and allocates only for a table or an escape.
//! None has to be compiled, so a short-lived process pays nothing for them at its start.

mod call;
mod command;
mod content;
mod cut;
mod escapes;
mod field;
mod harmless;
mod json;
mod literal;
mod mention;
mod named;
mod nearby;
mod secret_name;
mod shape;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod walk;
mod words;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use regex::bytes::Regex;

pub(crate) use content::{is_content_callsite, is_content_event, is_content_key};
pub(crate) use cut::MARKER;
use escapes::Unescaped;
use field::Field;
pub(crate) use harmless::Harmless;
use secret_name::Secrecy;
pub(crate) use secret_name::is_secret_name;
use walk::TextRules;
pub(crate) use words::boundary_below;
use words::{head, range_in};

/// How far past the cut a secret that begins before it is followed.
const LOOKAHEAD: usize = 64 * 1024;

/// How many layers of escapes are taken off, as for a URL inside a URL.
const MAX_ESCAPE_DEPTH: u8 = 2;

#[derive(Debug)]
pub(crate) struct Redactor {
    own_patterns: Vec<Regex>,
    max_bytes: usize,
    redactions: AtomicU64,
}

impl Redactor {
    pub(crate) fn new(own_patterns: Vec<Regex>, max_bytes: usize) -> Self {
        Self {
            own_patterns,
            max_bytes,
            redactions: AtomicU64::new(0),
        }
    }

    pub(crate) fn redactions(&self) -> u64 {
        self.redactions.load(Relaxed)
    }

    pub(crate) fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// How much of a long text `clean` needs.
    pub(crate) fn window(&self) -> usize {
        self.max_bytes.saturating_add(LOOKAHEAD)
    }

    /// Borrows when there was nothing to change.
    pub(crate) fn clean<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.clean_to(text, self.max_bytes)
    }

    /// Like `clean`, but hides the whole value of a key such as `api_key`.
    pub(crate) fn clean_field<'a>(&self, key: &str, text: &'a str) -> Cow<'a, str> {
        self.clean_field_to(key, text, self.max_bytes)
    }

    pub(crate) fn clean_field_to<'a>(
        &self,
        key: &str,
        text: &'a str,
        max_bytes: usize,
    ) -> Cow<'a, str> {
        let field = Field::named(key);
        if field.secrecy >= Some(Secrecy::Credential) && text != MARKER {
            return Cow::Owned(self.marker());
        }
        self.redact(text, field, max_bytes)
    }

    /// Keeps what is harmless in `text`, within `max_bytes`.
    pub(crate) fn clean_to<'a>(&self, text: &'a str, max_bytes: usize) -> Cow<'a, str> {
        self.redact(text, Field::default(), max_bytes)
    }

    /// Applies only the user's patterns, to a line whose parts were cleaned one by one.
    pub(crate) fn apply_own_patterns<'a>(&self, line: &'a str) -> Cow<'a, str> {
        self.replace(line, self.own_matches(line), usize::MAX)
    }

    /// What stands for a hidden value. Counts as a redaction.
    pub(crate) fn marker(&self) -> String {
        self.redactions.fetch_add(1, Relaxed);
        MARKER.to_owned()
    }

    fn replace<'a>(
        &self,
        text: &'a str,
        mut secrets: Vec<Range<usize>>,
        max_bytes: usize,
    ) -> Cow<'a, str> {
        let end = boundary_below(text, max_bytes);
        secrets.retain(|secret| {
            secret.start < end && !secret.is_empty() && text[secret.clone()] != *MARKER
        });
        if secrets.is_empty() && end == text.len() {
            return Cow::Borrowed(text);
        }
        secrets.sort_by_key(|secret| secret.start);
        let (mut clean, mut done) = (String::new(), 0);
        for secret in secrets {
            // Overlapping secrets share one marker, so that no fragment of either remains.
            if secret.start >= done {
                clean.push_str(&text[done..secret.start]);
                clean.push_str(&self.marker());
            }
            done = done.max(secret.end);
        }
        clean.push_str(&text[done.min(end)..end]);
        if done.max(end) < text.len() || clean.len() > max_bytes {
            clean = cut::text(&clean, max_bytes);
        }
        Cow::Owned(clean)
    }
}

impl TextRules for Redactor {
    fn redact<'a>(&self, text: &'a str, field: Field, max_bytes: usize) -> Cow<'a, str> {
        let needs_no_rule = self.own_patterns.is_empty() && field.secrecy.is_none();
        if needs_no_rule && text.len() <= max_bytes && is_plain_label(text) {
            return Cow::Borrowed(text);
        }
        if field.nesting <= json::MAX_NESTING && json::is_json(text) {
            let clean = walk::redact(self, text, field, max_bytes, max_bytes);
            return match text.len().max(clean.len()) > max_bytes {
                true => Cow::Owned(cut::json(&clean, max_bytes, field.nesting)),
                false => clean,
            };
        }
        let window = head(text, max_bytes.saturating_add(LOOKAHEAD));
        let mut secrets = self.own_matches(window);
        find(window, field, MAX_ESCAPE_DEPTH, &mut secrets);
        self.replace(text, secrets, max_bytes)
    }

    fn own_matches(&self, text: &str) -> Vec<Range<usize>> {
        let found = self
            .own_patterns
            .iter()
            .flat_map(|pattern| pattern.find_iter(text.as_bytes()));
        let mut ranges: Vec<_> = found
            .filter(|found| !found.is_empty())
            .map(|found| boundary_below(text, found.start())..boundary_above(text, found.end()))
            .collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    fn hide(&self) -> String {
        self.marker()
    }
}

/// Adds what each finder finds in `text`, as it stands and with its escapes taken off.
fn find(text: &str, field: Field, escape_depth: u8, secrets: &mut Vec<Range<usize>>) {
    let mut hide = |secret| secrets.push(range_in(text, secret));
    let value = value::without_scheme(text);
    if (field.secrecy).is_some_and(|secrecy| literal::is_secret(value, secrecy)) {
        hide(value);
    }
    shape::find(text, field.is_public, &mut hide);
    named::find(text, &mut hide);
    command::find(text, &mut hide);
    call::find(text, &mut hide);
    table::find(text, &mut hide);
    nearby::find(text, &mut hide);

    if escape_depth > 0
        && let Some(unescaped) = Unescaped::new(text)
    {
        let known = secrets.len();
        find(&unescaped.text, field, escape_depth - 1, secrets);
        for secret in &mut secrets[known..] {
            *secret = unescaped.in_source(secret.clone());
        }
    }
}

/// Most labels are a path or an identifier of short words, which no finder needs to see: it has no
/// place for a name's value, no stretch as long as a key's, and too few digits for a card.
fn is_plain_label(text: &str) -> bool {
    let (mut stretch, mut unusual) = (0, 0);
    text.bytes().all(|byte| {
        match byte {
            b'a'..=b'z' => stretch += 1,
            b'A'..=b'Z' | b'0'..=b'9' => (stretch, unusual) = (stretch + 1, unusual + 1),
            b'_' | b'-' | b'.' | b'/' => stretch = 0,
            _ => return false,
        }
        stretch < if unusual == 0 { 12 } else { 10 } && unusual < 8
    })
}

fn boundary_above(text: &str, index: usize) -> usize {
    (index..text.len())
        .find(|&i| text.is_char_boundary(i))
        .unwrap_or(text.len())
}
