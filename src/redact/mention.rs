//! How a value follows a secret's name, in configuration, source, commands and sentences.

use super::literal::{is_keyword, is_secret, looks_like_password};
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

/// A secret's name, with the text on either side.
pub(super) struct Mention<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
    pub(super) place: Place,
}

impl<'a> Mention<'a> {
    pub(super) fn new(text: &'a str, previous: &'a str, name: &'a str) -> Option<Self> {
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
            Secrecy::Possible
                if name.ends_with("_KEY") || name == "--key" || in_query && name != "code" =>
            {
                Secrecy::Likely
            }
            Secrecy::Likely if name.ends_with("_PASS") => Secrecy::Password,
            known => known,
        };
        let is_header = |word: &str| {
            word.eq_ignore_ascii_case("cookie") || word.eq_ignore_ascii_case("authorization")
        };
        // In upper case it may be a shell's variable, which a command follows.
        let starts_line = (before.is_empty() || before.ends_with('\n'))
            && name.contains(char::is_lowercase)
            && after.starts_with('=');
        let in_environment = !name.contains(char::is_lowercase)
            && after.starts_with('=')
            && !before.ends_with(['(', '\t'])
            && !before.ends_with(", ");
        let place = Place {
            in_query,
            starts_line,
            in_environment,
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

    pub(super) fn value(&self) -> Option<&'a str> {
        if self.after.starts_with("::") {
            return None;
        }
        let closers = leading(head(self.after, 8), |c| "\"'`\\])*[?”".contains(c));
        let rest = self.after[closers.len()..].trim_start_matches(is_blank);
        let is_spaced = rest.len() + closers.len() < self.after.len();
        if let Some(content) = self.after_attributes() {
            return self.element(content);
        }
        if let Some(value) = self.form_part().or_else(|| self.paired()) {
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
        } else if let Some(argument) = strip(&[", "]).filter(|_| closers.contains(['"', '\''])) {
            self.next_argument(argument.trim_start())
        } else if let Some(argument) = strip(&[", "]).filter(|_| self.is_flag()) {
            secret(argument, self.place.at_most(Secrecy::Likely))
        } else if let Some(initializer) = strip(&["{"]).filter(|_| !is_spaced) {
            quoted_secret(initializer.trim_start(), self.place)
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

    /// The body of a multipart form's part, after `name="password"` and any further headers.
    fn form_part(&self) -> Option<&'a str> {
        if !self.before.ends_with("form-data; name=\"") {
            return None;
        }
        let lines = head(self.after, 4 * REACH).lines();
        let first = lines.skip_while(|line| !line.is_empty()).nth(1)?;
        let line = self.after[range_in(self.after, first).start..]
            .lines()
            .next()?;
        is_secret(first, self.place.secrecy).then_some(line)
    }

    /// `name: DB_PASSWORD` and then `value: X`, in any markup.
    fn paired(&self) -> Option<&'a str> {
        let near = head(self.after, REACH);
        let mut names = runs(near, |b| b.is_ascii_alphabetic()).map(|run| &near[run]);
        let label = names.find(|&name| name != "key")?;
        let between = &near[..range_in(near, label).start];
        let is_property_list = label == "string" && between.starts_with("</key>");
        let is_label = words(label).last().is_some_and(labels_value)
            && (between.contains('{')
                || !between.contains(|c: char| c.is_numeric() || ":=(.".contains(c)));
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
            .trim_end_matches(['"', '\'', '\\', '#'])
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
        let is_setter = words(method).next().is_some_and(sets) || self.before.ends_with("string ");
        let is_alone =
            quoted(head(argument, REACH)).is_none_or(|literal| !literal.after.starts_with(','));
        let most = if is_setter && is_alone {
            Secrecy::Password
        } else {
            Secrecy::Likely
        };
        quoted_secret(unwrapped(argument), self.place.at_most(most))
    }

    /// What follows the tag in `<ns:Password Type="text">`.
    fn after_attributes(&self) -> Option<&'a str> {
        let prefix = tail(self.before, REACH).trim_end_matches(|c| is_identifier(c) || c == ':');
        if !prefix.ends_with('<') || !self.after.starts_with(' ') {
            return None;
        }
        let attributes = leading(head(self.after, 4 * REACH), |c| c != '>' && c != '<');
        self.after[attributes.len()..]
            .strip_prefix('>')
            .filter(|_| !attributes.ends_with('/'))
    }

    /// `<password>X</password>`, but not the `<password>` of a usage line.
    fn element(&self, content: &'a str) -> Option<&'a str> {
        let content = content.trim_start();
        if let Some(data) = content.strip_prefix("<![CDATA[") {
            return secret(leading(head(data, 4 * REACH), |c| c != ']'), self.place);
        }
        let inside = leading(content, |c| c != '<' && c != '>');
        let is_closed = content[inside.len()..].starts_with("</");
        (is_closed && is_secret(inside.trim_end(), self.place.secrecy)).then(|| inside.trim_end())
    }

    /// `--token X`, `PASSWORD 'X'`, a line of `.netrc` and a row of a table.
    fn next_word(&self, rest: &'a str) -> Option<&'a str> {
        let rest = rest.strip_prefix(['|', '│']).map_or(rest, str::trim_start);
        let is_quoted = quoted(head(rest, REACH)).is_some() && !rest.starts_with('`');
        let word = bare(head(rest, REACH), self.place);
        let is_usage =
            word.chars().all(|c| c.is_ascii_uppercase() || c == '_') && secrecy(word).is_some();
        if rest.starts_with('-') || is_usage {
            None
        } else if self.is_flag()
            || self.is_directive(&rest[word.len()..])
            || is_quoted
                && (self.place.secrecy == Secrecy::Password || self.name.contains(['_', '-']))
        {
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
        let phrase = near.split(' ').take(8).take_while(|word| {
            !word.ends_with('.') && (!describes(word.trim_end_matches(':')) || *word == "user")
        });
        let is_link = |word: &&str| introduces(word) || word.ends_with(':') || *word == "=";
        phrase
            .filter(is_link)
            .find_map(|link| self.introduced(link, &rest[range_in(near, link).end..]))
    }

    fn introduced(&self, link: &str, rest: &'a str) -> Option<&'a str> {
        let value = rest.trim_start_matches([' ', ':', '*', '\r', '\n']);
        // A generated password may hold any punctuation.
        let line = leading(head(value, REACH), |c| c != '\n').trim_end();
        let classes = [char::is_uppercase, char::is_lowercase, char::is_numeric];
        let is_generated = line.len() >= 8
            && !line.contains([' ', '"', '\'', '`', '/', '.'])
            && classes.iter().all(|&class| line.contains(class));
        if is_generated && link.ends_with(':') && self.place.secrecy == Secrecy::Password {
            return Some(line);
        }
        let value = value.strip_prefix("now ").unwrap_or(value);
        let is_quoted = quoted(head(value, REACH)).is_some();
        let is_phrase = bare(head(value, REACH), self.place).matches('-').count() >= 2;
        match (is_quoted || is_phrase)
            && matches!(link, "is" | "=")
            && self.place.secrecy == Secrecy::Password
        {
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

    /// `ENV DB_PASSWORD X` or `auth_pass X;`, given what follows the value.
    fn is_directive(&self, rest: &str) -> bool {
        let line = trailing(tail(self.before, REACH), |c| c != '\n');
        let is_setting = self.name.contains(['_', '-'])
            || self.after.starts_with(['\t'])
            || self.after.starts_with("  ");
        let is_netrc = self.name == "password" && line.split(' ').any(|word| word == "login");
        let ends_line = rest.is_empty() || rest.starts_with([';', '\r', '\n']);
        ends_line
            && (is_setting
                && line.split_whitespace().count() <= 1
                && !line.trim_start().contains('\t')
                || is_netrc && line.contains("machine "))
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
        || first == "As"
        || annotation.contains(['&', '<', '['])
        || first.starts_with(char::is_uppercase) && !annotation.trim().contains(' ');
    if !is_type || annotation.split(' ').any(looks_like_password) {
        return None;
    }
    Some(unwrapped(value.trim_start())).filter(|value| quoted(head(value, REACH)).is_some())
}

vocabulary! {
    labels_value: "value" "default" "body"
}

vocabulary! {
    sets: "set" "with" "password" "api" "bearer" "access"
}

vocabulary! {
    /// In a sentence, these do not make a name a switch as they do in an identifier.
    is_verb: "is" "has" "use" "needs" "show"
}

vocabulary! {
    introduces: "is" "was" "to" "as" "ist" "lautet" "est" "es" "é" "è" "är" "er" "on" "это" "-" "—"
}
