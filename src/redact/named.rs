//! How a value follows a secret's name, in configuration, source, commands and sentences.

use super::literal::{is_keyword, looks_like_password};
use super::secret_name::{Secrecy, describes, secrecy};
use super::value::{Place, bare, block, quoted, quoted_secret, secret, unwrapped};
use super::words::{
    head, is_blank, is_identifier, is_wide, leading, range_in, runs, tail, trailing, vocabulary,
    words,
};

/// Longer runs are data, not names.
const MAX_NAME_BYTES: usize = 200;
/// How far a type, a phrase or markup may stand between a name and its value.
const REACH: usize = 64;

/// Calls `hide` with each value whose name gives it away.
pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    let in_name = |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'.' | 0x80..);
    let (mut previous, mut done) = ("", 0);
    let names = runs(text, in_name).flat_map(|run| names_in(&text[run]));
    for name in names {
        let at = range_in(text, name);
        if at.start >= done
            && at.end < text.len()
            && let Some(mention) = Mention::new(text, previous, name)
            && let Some(mut value) = mention.value()
        {
            let is_list = text[at.end..range_in(text, value).start].contains('[');
            loop {
                hide(value);
                done = range_in(text, value).end;
                match next_in_list(&text[done..], mention.place).filter(|_| is_list) {
                    Some(next) => value = next,
                    None => break,
                }
            }
        }
        previous = name;
    }
}

/// Splits a run at punctuation beyond ASCII, and where Chinese or Japanese gives way to ASCII.
fn names_in(mut run: &str) -> impl Iterator<Item = &str> {
    let in_name = |c: char| c.is_ascii() || c.is_alphanumeric() || c == '्';
    std::iter::from_fn(move || {
        run = run.trim_start_matches(|c| !in_name(c));
        let ends = |&(at, c): &(usize, char)| !in_name(c) || c.is_ascii() && is_wide(&run[..at]);
        let end = run.char_indices().find(ends);
        let name;
        (name, run) = run.split_at(end.map_or(run.len(), |(at, _)| at));
        (!name.is_empty()).then_some(name)
    })
}

/// A secret's name, with the text on either side.
struct Mention<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
    place: Place,
}

impl<'a> Mention<'a> {
    fn new(text: &'a str, previous: &'a str, name: &'a str) -> Option<Self> {
        let at = range_in(text, name);
        let (before, after) = (&text[..at.start], &text[at.end..]);
        let mut known = secrecy(tail(name, MAX_NAME_BYTES));
        // One word before it changes the meaning: "API key", "unexpected token".
        if (known.is_some() || name.eq_ignore_ascii_case("passe") || name == "phrase")
            && name.chars().all(char::is_alphabetic)
            && before
                .strip_suffix(' ')
                .is_some_and(|b| b.ends_with(previous))
            && previous.starts_with(char::is_alphabetic)
            && previous.len() < REACH
            && secrecy(previous).is_none()
            && !is_verb(previous)
        {
            known = secrecy(&text[at.start - 1 - previous.len()..at.end]);
        }

        let in_query = before.ends_with(['?', '&']);
        let secrecy = match known? {
            Secrecy::Possible if name.ends_with("_KEY") || in_query && name != "code" => {
                Secrecy::Likely
            }
            Secrecy::Likely if name.ends_with("_PASS") => Secrecy::Password,
            known => known,
        };
        let is_header = |word: &str| {
            word.eq_ignore_ascii_case("cookie") || word.eq_ignore_ascii_case("authorization")
        };
        let place = Place {
            in_query,
            has_pairs: words(name).last().is_some_and(is_header),
            ..Place::of(secrecy)
        };
        Some(Self {
            before,
            name,
            after,
            place,
        })
    }

    fn value(&self) -> Option<&'a str> {
        if self.after.starts_with("::") {
            return None;
        }
        let closers = leading(head(self.after, 8), |c| "\"'`\\])*[?”".contains(c));
        let rest = self.after[closers.len()..].trim_start_matches(is_blank);
        let is_spaced = rest.len() + closers.len() < self.after.len();
        if let Some(value) = self.paired() {
            return Some(value);
        }
        if let Some(value) = after_type(rest) {
            return quoted_secret(value, self.place);
        }
        let strip = |signs: &[&str]| signs.iter().find_map(|sign| rest.strip_prefix(sign));
        if let Some(operand) = strip(&["===", "!==", "==", "!=", "|| ", "?? ", "or ", "-> "]) {
            quoted_secret(operand.trim_start(), self.place)
        } else if let Some(default) = strip(&[":-", ":"]).filter(|_| self.before.ends_with("${")) {
            let default = leading(head(default, 4 * REACH), |c| c != '}');
            secret(default, self.place).filter(|_| !default.starts_with(['?', '+']))
        } else if let Some(value) = strip(&[":=", "=>", "?=", "||=", "<-", "=", ":", "：", "＝"])
        {
            self.assigned(value)
        } else if let Some(argument) = strip(&[","]).filter(|_| closers.contains(['"', '\''])) {
            self.next_argument(argument.trim_start())
        } else if let Some(argument) = strip(&["("]).filter(|_| !is_spaced) {
            self.first_argument(argument.trim_start())
        } else if let Some(element) = strip(&[">"]).filter(|_| !is_spaced) {
            self.element(element)
        } else if is_spaced || is_wide(self.name) {
            self.next_word(rest).or_else(|| self.in_sentence(rest))
        } else {
            None
        }
    }

    /// `name: DB_PASSWORD` and then `value: X`, in any markup.
    fn paired(&self) -> Option<&'a str> {
        let near = head(self.after, REACH);
        let mut names = runs(near, |b| b.is_ascii_alphabetic()).map(|run| &near[run]);
        let label = names.find(|&name| name != "key")?;
        let between = &near[..range_in(near, label).start];
        let is_property_list = label == "string" && between.starts_with("</key>");
        let is_label = words(label).last().is_some_and(labels_value)
            && !between.contains(|c: char| c.is_numeric() || ":=(.".contains(c));
        if !is_label && !is_property_list {
            return None;
        }
        let rest = &self.after[range_in(near, label).end..];
        let signs = leading(head(rest, 8), |c| "\\\"' ".contains(c));
        let value = match rest[signs.len()..].strip_prefix([':', '=', '>']) {
            Some(value) => value,
            None if between.ends_with("--") => rest,
            None => return None,
        };
        secret(value.trim_start_matches(is_blank), self.place)
    }

    fn assigned(&self, rest: &'a str) -> Option<&'a str> {
        let rest = match self.before.ends_with('*') || rest.starts_with("** ") {
            true => rest.trim_start_matches('*'),
            false => rest,
        };
        let value = rest.trim_start_matches(is_blank);
        let spaced = value.len() < rest.len();
        // In a shell, `TOKEN= command` sets nothing.
        if spaced && self.after.starts_with('=') && quoted(head(value, REACH)).is_none() {
            return secret(value, self.place.at_most(Secrecy::Likely));
        }
        let place = Place {
            spaced,
            ..self.place
        };
        // In source code a string has quotes.
        if self.is_in_source() && !value.starts_with(char::is_numeric) {
            return quoted_secret(unwrapped(value.trim_start()), place);
        }
        let header = leading(head(value, 8), |c| "|>+-\r ".contains(c));
        let Some(lines) = value[header.len()..].strip_prefix('\n') else {
            // `arn:aws:secret:name` and `auth:token:42` are paths.
            let is_path =
                !spaced && self.after.starts_with(':') && self.before.ends_with([':', '/']);
            return secret(
                value,
                place.at_most(if is_path {
                    Secrecy::Possible
                } else {
                    place.secrecy
                }),
            );
        };
        let line = trailing(tail(self.before, 4 * REACH), |c| c != '\n');
        let indent = leading(line, |c| is_blank(c) || c == '-').len();
        if header.starts_with(['|', '>']) && place.secrecy >= Secrecy::Credential {
            return Some(block(lines, indent)).filter(|block| !block.is_empty());
        }
        let item = lines.trim_start_matches([' ', '\t', '-']);
        let first = bare(head(item, REACH), place);
        let is_alone = item[first.len()..].starts_with(['\n', '\r']) || item.len() == first.len();
        match quoted(head(item, REACH)) {
            Some(literal) if !literal.after.starts_with(':') => quoted_secret(item, place),
            None if is_alone && !first.contains('=') => {
                secret(item, place.at_most(Secrecy::Likely))
            }
            _ => None,
        }
    }

    /// `setenv("API_KEY", "X")` and `["--token", "X"]`, but not `["password", "email"]`.
    fn next_argument(&self, argument: &'a str) -> Option<&'a str> {
        let is_call = self
            .before
            .trim_end_matches(['"', '\'', '\\'])
            .ends_with('(');
        let next = quoted(head(argument, REACH))?.inside;
        let is_name = secrecy(next).is_some()
            || describes(next)
            || next.contains(' ') && !self.place.has_pairs;
        match is_call && !is_name || self.is_flag() && !next.starts_with('-') {
            true => quoted_secret(argument, self.place),
            false => quoted_secret(argument, self.place.at_most(Secrecy::Likely)),
        }
    }

    /// `setPassword("X")`, but not `get_secret("db")`.
    fn first_argument(&self, argument: &'a str) -> Option<&'a str> {
        let method = self.name.rsplit('.').next().unwrap_or_default();
        let is_setter = words(method).next().is_some_and(sets);
        let most = if is_setter {
            Secrecy::Password
        } else {
            Secrecy::Likely
        };
        quoted_secret(unwrapped(argument), self.place.at_most(most))
    }

    /// `<password>X</password>`, but not the `<password>` of a usage line.
    fn element(&self, content: &'a str) -> Option<&'a str> {
        let content = content.trim_start();
        if let Some(data) = content.strip_prefix("<![CDATA[") {
            return secret(leading(head(data, 4 * REACH), |c| c != ']'), self.place);
        }
        let inside = leading(content, |c| c != '<' && c != '>');
        let is_closed = content[inside.len()..].starts_with("</");
        (is_closed && secret(inside, self.place).is_some()).then(|| inside.trim_end())
    }

    /// `--token X`, `PASSWORD 'X'`, a line of `.netrc` and a row of a table.
    fn next_word(&self, rest: &'a str) -> Option<&'a str> {
        let rest = rest.strip_prefix("| ").unwrap_or(rest);
        let is_quoted = quoted(head(rest, REACH)).is_some() && !rest.starts_with('`');
        let word = bare(head(rest, REACH), self.place);
        let is_usage =
            word.chars().all(|c| c.is_ascii_uppercase() || c == '_') && secrecy(word).is_some();
        if rest.starts_with('-') || is_usage {
            None
        } else if self.is_flag() || is_quoted && self.place.secrecy == Secrecy::Password {
            secret(rest, self.place)
        } else if word.trim_end_matches('=').contains('=') {
            None
        } else {
            secret(rest, self.place.at_most(Secrecy::Likely)).or_else(|| self.number(word))
        }
    }

    /// "The password for the staging database is X".
    fn in_sentence(&self, rest: &'a str) -> Option<&'a str> {
        let near = leading(head(rest, REACH), |c| !"\n,;".contains(c));
        let mut phrase = near
            .split(' ')
            .take(8)
            .take_while(|word| !describes(word) || *word == "user");
        let link = phrase.find(|&word| introduces(word) || word.ends_with(':') || word == "=")?;
        let value = rest[range_in(near, link).end..].trim_start_matches([' ', ':', '*']);
        let value = value.strip_prefix("now ").unwrap_or(value);
        let is_quoted = quoted(head(value, REACH)).is_some();
        match is_quoted && link == "is" && self.place.secrecy == Secrecy::Password {
            true => secret(value, self.place),
            false => secret(value, self.place.at_most(Secrecy::Likely)),
        }
        .or_else(|| self.number(bare(head(value, REACH), self.place)))
    }

    /// A PIN or a one-time code.
    fn number(&self, word: &'a str) -> Option<&'a str> {
        let is_code = self.place.secrecy == Secrecy::Password
            || self.place.secrecy == Secrecy::Credential && self.name.len() <= "code".len();
        (is_code && word.len() >= 4 && word.bytes().all(|b| b.is_ascii_digit())).then_some(word)
    }

    fn is_in_source(&self) -> bool {
        let is_declared = ["let ", "let mut ", "const ", "var ", "val ", "type "]
            .iter()
            .any(|word| self.before.ends_with(word));
        let is_member = self.name.starts_with("self.") || self.name.starts_with("this.");
        let is_spaced = self.after.starts_with(" = ") || self.after.starts_with(": ");
        (is_declared || is_member) && is_spaced || self.after.starts_with("\"] = ")
    }

    fn is_flag(&self) -> bool {
        self.name.starts_with('-') || self.name.starts_with("require") && !self.name.contains('_')
    }
}

/// The literal in `API_KEY: &str = "X"` and `password string = "X"`.
fn after_type(rest: &str) -> Option<&str> {
    let rest = rest.strip_prefix(':').unwrap_or(rest);
    let in_type = |c| is_identifier(c) || " &'<>[]()|?.:;".contains(c);
    let annotation = leading(head(rest, REACH), in_type);
    let value = rest[annotation.len()..].strip_prefix('=')?;
    let first = words(annotation).next()?;
    let is_type = is_keyword(first)
        || annotation.contains(['&', '<', '['])
        || first.starts_with(char::is_uppercase) && !annotation.trim().contains(' ');
    if !is_type || annotation.split(' ').any(looks_like_password) {
        return None;
    }
    Some(unwrapped(value.trim_start())).filter(|value| quoted(head(value, REACH)).is_some())
}

/// The next literal of a list, given the text from the closing quote of the last one.
fn next_in_list(text: &str, place: Place) -> Option<&str> {
    let rest = text.trim_start_matches('\\').strip_prefix(['"', '\''])?;
    quoted_secret(rest.strip_prefix(',')?.trim_start(), place)
}

vocabulary! {
    labels_value: "value" "default" "body"
}

vocabulary! {
    sets: "set" "with" "password" "api" "bearer" "access"
}

vocabulary! {
    /// In a sentence, these do not make a name a switch as they do in an identifier.
    is_verb: "is" "has" "use" "needs" "show" "first"
}

vocabulary! {
    introduces: "is" "was" "to" "as" "ist" "lautet" "est" "es" "é" "è" "är" "er" "on" "это" "-" "—"
}
