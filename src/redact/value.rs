//! Where a value starts and ends: quoted, wrapped, in a list, in a YAML block, or bare.

use super::literal::{is_code, is_keyword, is_prose, is_secret, is_setting, looks_like_password};
use super::secret_name::Secrecy;
use super::words::{head, is_blank, is_identifier, leading, range_in, vocabulary, words};

/// How much of a value decides whether it is a secret. Only a secret is followed further.
const JUDGED_BYTES: usize = 128;

/// A string literal, or as much of one as its line has.
pub(super) struct Quoted<'a> {
    pub(super) inside: &'a str,
    pub(super) after: &'a str,
}

/// Reads the literal that `text` starts with. Its quotes may be escaped, as in `Debug` output.
pub(super) fn quoted(text: &str) -> Option<Quoted<'_>> {
    let prefix = ["r#", "b", "r", "f", "u", "N", "@"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix));
    let text = prefix.unwrap_or(text);
    let escapes = leading(head(text, 8), |c| c == '\\').len();
    let mark = text[escapes..].chars().next()?;
    let (opening, closing) = match mark {
        '"' | '\'' if text.starts_with("\"\"\"") || text.starts_with("'''") => (3, &text[..3]),
        '"' | '\'' | '`' => (escapes + 1, &text[..=escapes]),
        '“' => (escapes + 3, "”"),
        '‘' => (escapes + 3, "’"),
        '「' => (escapes + 3, "」"),
        _ => return None,
    };
    let rest = &text[opening..];
    let mut escaped = false;
    for (at, c) in rest.char_indices() {
        if !escaped && let Some(after) = rest[at..].strip_prefix(closing) {
            // SQL and YAML write a quote inside quotes twice.
            if closing == "'" && at > 0 && after.starts_with('\'') {
                escaped = true;
                continue;
            }
            let inside = &rest[..at];
            return Some(Quoted { inside, after });
        }
        if c == '\n' && !escaped && !(opening == 3 && mark.is_ascii()) {
            let (inside, after) = rest.split_at(at);
            return Some(Quoted { inside, after });
        }
        escaped = c == '\\' && !escaped;
    }
    let (inside, after) = rest.split_at(rest.len());
    Some(Quoted { inside, after })
}

/// What is known of the place where a value stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) secrecy: Secrecy,
    /// In a URL's query, where `&` ends the value.
    pub(super) in_query: bool,
    /// After a spaced `:` or `=`, where a sentence or a phrase can follow.
    pub(super) spaced: bool,
    /// The name starts a line of a configuration file, so the value may fill the rest.
    pub(super) starts_line: bool,
    /// After `NAME=`, as in a shell or an `.env` file, where a bare word is no variable.
    pub(super) in_environment: bool,
    /// A header such as `Cookie`, whose value is a list of pairs.
    pub(super) has_pairs: bool,
}

impl Place {
    pub(super) fn of(secrecy: Secrecy) -> Self {
        Self {
            secrecy,
            in_query: false,
            spaced: false,
            starts_line: false,
            in_environment: false,
            has_pairs: false,
        }
    }

    pub(super) fn at_most(self, secrecy: Secrecy) -> Self {
        let secrecy = self.secrecy.min(secrecy);
        Self { secrecy, ..self }
    }
}

/// The secret that `text` starts with, if it does.
pub(super) fn secret(text: &str, place: Place) -> Option<&str> {
    let inner = unwrapped(text);
    match quoted(head(inner, JUDGED_BYTES)) {
        Some(_) => quoted_secret(inner, place),
        None => bare_secret(text, place),
    }
}

/// The inside of the string literal that `text` starts with, if that is a secret.
pub(super) fn quoted_secret(text: &str, place: Place) -> Option<&str> {
    let judged = quoted(head(text, JUDGED_BYTES))?.inside;
    // In `"password=" + name`, the quote ends a literal.
    if judged.starts_with([' ', ',', ')']) || !is_secret(without_scheme(judged), place.secrecy) {
        return None;
    }
    Some(without_scheme(quoted(text)?.inside))
}

/// Steps into `Some(`, `String::from(`, `[` and the like.
pub(super) fn unwrapped(mut text: &str) -> &str {
    for _ in 0..4 {
        let rest = text.strip_prefix("new ").or(text.strip_prefix("[]"));
        let rest = rest.unwrap_or(text);
        let callee = leading(head(rest, 64), |c| is_identifier(c) || c == ':' || c == '.');
        match rest[callee.len()..].strip_prefix(['(', '[']) {
            Some(inside)
                if words(callee).last().is_none_or(wraps) && !words(callee).any(fetches) =>
            {
                text = inside.trim_start()
            }
            _ => break,
        }
    }
    text
}

/// `Bearer` and its like are names, so they stay.
pub(super) fn without_scheme(value: &str) -> &str {
    match head(value, 20).split_once(is_blank) {
        Some((scheme, _)) if is_scheme(scheme) => {
            value[scheme.len()..].trim_start_matches(is_blank)
        }
        _ => value,
    }
}

fn bare_secret(text: &str, place: Place) -> Option<&str> {
    let text = without_scheme(text);
    let near = head(text, JUDGED_BYTES);
    let judged = bare(near, place);
    let after = leading(&near[judged.len()..], |c| c != '\n');
    // Such as "api_key: Mistral API key", which documents a parameter.
    let describes_secret = place.spaced
        && judged.chars().all(char::is_alphabetic)
        && after
            .split(' ')
            .skip(1)
            .take(2)
            .any(|word| word.trim_end_matches('.') == "key");
    let is_sentence = after.starts_with(' ') && (is_prose(judged) || describes_secret)
        || !judged.is_ascii() && judged.chars().all(|c| c >= '\u{2E80}');
    let is_next_name = place.spaced && judged.ends_with(':');
    let place = match place.has_pairs && judged.contains('=') {
        true => Place {
            secrecy: Secrecy::Credential,
            ..place
        },
        false => place,
    };
    if is_sentence
        || is_next_name
        || !is_secret(judged, place.secrecy)
        || is_code(judged, after, place.spaced)
            && !(place.in_environment && !place.spaced && is_setting(judged, after))
    {
        return None;
    }
    let mut end = bare(text, place).len();
    if place.has_pairs {
        end += further_pairs(&text[end..], judged.contains('='));
    } else if place.starts_line || place.spaced && judged.chars().all(char::is_alphabetic) {
        end += further_words(after, place);
    }
    Some(&text[..end])
}

/// An unquoted value ends at white space, or at punctuation that belongs to the text around it.
pub(super) fn bare(text: &str, place: Place) -> &str {
    let mut depth = 0_u32;
    let ends = |&(at, c): &(usize, char)| {
        let next = &text[at + c.len_utf8()..];
        let ends_word = !next.starts_with(char::is_alphanumeric);
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth > 0 => depth -= 1,
            ')' | ']' | '}' | '"' | '\'' | '`' => return ends_word && depth == 0,
            '&' | '#' if place.in_query => return true,
            '&' if matches!(next.as_bytes(), [b'a'..=b'z', b'=', b'0'..=b'9', ..]) => return true,
            ',' | ';' | '&' => return starts_pair(next),
            '\\' => return next.starts_with(['n', 'r', '"']),
            '<' => return next.starts_with('/'),
            '，' | '。' | '；' | '、' | '）' | '…' => return true,
            _ => return c.is_whitespace(),
        }
        false
    };
    let end = text.char_indices().find(ends);
    text[..end.map_or(text.len(), |(at, _)| at)].trim_end_matches([',', ';', '.'])
}

/// Whether `text` starts as `Initial Catalog=` does.
fn starts_pair(text: &str) -> bool {
    let name = leading(head(text, 32), |c| {
        c.is_ascii_alphabetic() || "_-. ".contains(c)
    });
    let after = &text[name.len()..];
    name.len() >= 2 && after.starts_with('=') && !after.starts_with("==") && after.len() > 1
}

/// The length of the rest of a cookie or digest header, or of what follows an unknown scheme.
fn further_pairs(text: &str, has_first: bool) -> usize {
    let place = Place::of(Secrecy::Credential);
    if !has_first {
        let next = bare(text.strip_prefix(' ').unwrap_or_default(), place);
        return if looks_like_password(next) {
            1 + next.len()
        } else {
            0
        };
    }
    let mut end = 0;
    loop {
        let closed = text[end..].strip_prefix('"').unwrap_or(&text[end..]);
        let pair = closed.strip_prefix([';', ',']).map(str::trim_start);
        let Some(pair) = pair.filter(|pair| bare(head(pair, 64), place).contains('=')) else {
            return end;
        };
        end = range_in(text, bare(pair, place)).end;
    }
}

/// The length of the rest of a passphrase that fills its line.
fn further_words(line: &str, place: Place) -> usize {
    let line = line.trim_end();
    let is_plain = |word: &str| {
        word.chars().all(char::is_alphanumeric)
            && (place.starts_line || !is_prose(word) && !is_keyword(word))
    };
    let is_phrase = place.secrecy == Secrecy::Password && line.split(' ').all(is_plain);
    if is_phrase { line.len() } else { 0 }
}

/// The lines at the start of `text` that are indented by more than `indent`.
pub(super) fn block(text: &str, indent: usize) -> &str {
    let is_inside = |line: &&str| line.trim().is_empty() || leading(line, is_blank).len() > indent;
    let lines = text.split_inclusive('\n').take_while(is_inside);
    text[..lines.map(str::len).sum()].trim()
}

vocabulary! {
    /// Last in the name of a function that returns its argument in another type.
    wraps: "some" "ok" "from" "new" "of" "string" "str" "byte" "bytes" "secret" "sensitive"
    "static" "borrowed" "owned" "password" "token" "key" "credential"
}

vocabulary! {
    fetches: "get" "read" "load" "fetch" "find" "require" "ask" "prompt" "create" "generate"
}

vocabulary! {
    is_scheme: "bearer" "basic" "token" "apikey" "api-key" "key" "digest" "ntlm" "negotiate" "bot"
    "oauth" "ssws" "splunk" "aws4-hmac-sha256"
}
