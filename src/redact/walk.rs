//! Redacts JSON by its structure: a key, a flag or a `name` member says what a value is.

use std::borrow::Cow;
use std::ops::Range;

use super::command::Command;
use super::cut::{self, MARKER};
use super::field::Field;
use super::json::{Kind, Token, encoded, tokens};
use super::secret_name::{Secrecy, describes, secrecy};
use super::shape;
use super::words::{head, range_in, vocabulary, words};

/// What the walk needs for each string, which may hold JSON in its turn.
pub(super) trait TextRules {
    fn redact<'a>(&self, text: &'a str, field: Field, max_bytes: usize) -> Cow<'a, str>;
    /// What the user's own patterns match, in order of their starts.
    fn own_matches(&self, text: &str) -> Vec<Range<usize>>;
    /// The marker, counted as a redaction.
    fn hide(&self) -> String;
}

/// An object or an array that is being read.
#[derive(Default)]
struct Container {
    /// From the key that it stands under.
    own: Field,
    /// Of the value that comes next.
    next: Field,
    /// From a member such as `"name": "DB_PASSWORD"`, for the member `value`.
    named: Option<Secrecy>,
    /// The value that comes next is such a name.
    holds_name: bool,
    /// The value that comes next says which input of a page the member `text` is typed into.
    holds_selector: bool,
    is_array: bool,
    /// The value that comes next is the first of an array in an array, as a header's name is.
    starts_pair: bool,
    command: Command,
}

impl Container {
    fn read_key(&mut self, key: &str) {
        self.next = Field::named(key);
        self.holds_name = labels_name(key);
        self.holds_selector = selects_input(key);
        let inherited = match key {
            _ if labels_value(key) => self.own.secrecy.max(self.named),
            _ if describes(key) => None,
            _ => self.own.secrecy.min(Some(Secrecy::Likely)),
        };
        self.next.secrecy = self.next.secrecy.max(inherited);
    }

    fn read_value(&mut self, text: &str) {
        let is_name = text.len() <= 64 && !text.contains([' ', '=', ':']);
        let named = || Some(text).filter(|_| is_name).and_then(secrecy);
        if self.is_array {
            // `["--token", "X"]` is sure, and `["password", "email"]` is not.
            let most = if std::mem::take(&mut self.starts_pair) || text.starts_with('-') {
                Secrecy::Password
            } else {
                Secrecy::Likely
            };
            self.next.secrecy = self.own.secrecy.max(named().min(Some(most)));
        } else if self.holds_name {
            self.named = named();
        } else if self.holds_selector {
            let named = words(head(text, 128)).filter_map(secrecy).max();
            self.named = named.filter(|&named| named == Secrecy::Password);
        }
    }
}

/// `json` with its secrets hidden and each string within `max_bytes`. It stops short once no cut
/// could fit more into `total_bytes`.
pub(super) fn redact<'a>(
    rules: &impl TextRules,
    json: &'a str,
    field: Field,
    max_bytes: usize,
    total_bytes: usize,
) -> Cow<'a, str> {
    let mut matches = rules.own_matches(json).into_iter().peekable();
    let (mut out, mut copied, mut least_bytes) = (String::new(), 0, 0);
    let mut outer = Vec::new();
    let mut container = Container {
        next: field,
        ..Container::default()
    };
    for token in tokens(json) {
        let at = range_in(json, token.text);
        if least_bytes > total_bytes {
            out.push_str(&json[copied..at.start]);
            return Cow::Owned(out);
        }
        while matches.next_if(|found| found.end <= at.start).is_some() {}
        let is_matched = matches
            .peek()
            .is_some_and(|found| straddles(found, &at, token.kind));
        let next = Field {
            nesting: field.nesting + 1,
            ..container.next
        };
        let clean = match token.kind {
            Kind::Open => {
                let inner = Container {
                    own: next,
                    next,
                    is_array: token.text == "[",
                    starts_pair: container.is_array,
                    ..Container::default()
                };
                outer.push(std::mem::replace(&mut container, inner));
                None
            }
            Kind::Close => {
                container = outer.pop().unwrap_or_default();
                None
            }
            Kind::Separator => None,
            Kind::Key => {
                let key = token.decoded();
                container.read_key(&key);
                let of_key = Field {
                    secrecy: None,
                    is_public: true,
                    ..next
                };
                changed(token, rules.redact(&key, of_key, usize::MAX))
            }
            Kind::String if is_matched && token.decoded() != MARKER => Some(encoded(&rules.hide())),
            Kind::String => {
                let text = token.decoded();
                let argument = container.is_array.then(|| container.command.read(&text));
                let clean = match argument.flatten() {
                    Some(secret) => {
                        let kept = &text[..range_in(&text, secret).start];
                        Cow::Owned(
                            rules.redact(kept, Field::default(), max_bytes).into_owned()
                                + &rules.hide(),
                        )
                    }
                    None => rules.redact(&text, next, max_bytes),
                };
                let clean = changed(token, clean);
                container.read_value(&text);
                clean
            }
            Kind::Scalar => {
                container.read_value("");
                (is_matched || is_secret_number(token.text, next)).then(|| encoded(&rules.hide()))
            }
        };
        let length = clean.as_ref().map_or(token.text.len(), String::len);
        least_bytes += match token.kind {
            Kind::String => length.min(cut::EMPTIED.len()),
            _ => length,
        };
        if let Some(clean) = clean {
            out.push_str(&json[copied..at.start]);
            out.push_str(&clean);
            copied = at.end;
        }
    }
    match copied {
        0 => Cow::Borrowed(json),
        _ => Cow::Owned(out + &json[copied..]),
    }
}

/// Whether a match of the user's reaches into a token from outside it, as `"ssn":"\d+"` does.
fn straddles(found: &Range<usize>, token: &Range<usize>, kind: Kind) -> bool {
    match kind {
        Kind::String => {
            found.start + 1 < token.end && (found.start <= token.start || found.end >= token.end)
        }
        _ => found.start < token.end,
    }
}

/// The string to write in place of `token`, if redaction changed what it holds.
fn changed(token: Token<'_>, clean: Cow<'_, str>) -> Option<String> {
    let Cow::Owned(clean) = clean else {
        return None;
    };
    let mut string = encoded(&clean);
    if !token.is_closed() {
        string.pop();
    }
    Some(string)
}

fn is_secret_number(scalar: &str, field: Field) -> bool {
    let mut is_card = false;
    shape::find(scalar, true, &mut |_| is_card = !field.is_public);
    let is_number = !scalar.starts_with(char::is_alphabetic);
    is_number && (is_card || field.secrecy >= Some(Secrecy::Credential))
}

vocabulary! {
    labels_name: "name" "key" "parameterkey" "header" "field" "label" "variable"
}

vocabulary! {
    labels_value: "value" "values" "parametervalue" "default" "data" "text" "stringvalue"
}

vocabulary! {
    selects_input: "selector" "locator" "element" "xpath" "placeholder"
}
