//! Whether what stands in a secret's place is one, and not a reference, a type or a sentence.

use super::secret_name::{Secrecy, secrecy};
use super::shape::{is_hex, is_random};
use super::words::{is_identifier, leading, vocabulary, words};

pub(super) fn is_secret(value: &str, secrecy: Secrecy) -> bool {
    if is_stand_in(value) || is_location(value) {
        return false;
    }
    match secrecy {
        Secrecy::Possible => looks_generated(value) && !is_uuid(value),
        Secrecy::Likely => looks_generated(value) || looks_like_password(value),
        Secrecy::Credential | Secrecy::Password => {
            !is_keyword(value) && !is_message(value) && !is_quantity(value)
        }
    }
}

/// A variable, a template's slot, a mask, or an example such as `YOUR_API_KEY`.
fn is_stand_in(value: &str) -> bool {
    let is_name = |name: &str| {
        let name = name.strip_prefix("env:").unwrap_or(name);
        name.chars().all(|c| is_identifier(c) || c == '.')
            && !(name.contains(char::is_lowercase) && name.contains(char::is_numeric))
    };
    let enclosed = |open, close| value.starts_with(open) && value.ends_with(close);
    let first = words(value).next().unwrap_or_default();
    value
        .chars()
        .all(|c| !c.is_alphanumeric() || c == 'x' || c == 'X')
        && value != "X"
        || ["${", "$(", "{{", "#{", "%(", "<%", "[redacted"]
            .iter()
            .any(|opening| value.starts_with(opening))
        || value.strip_prefix('$').is_some_and(is_name)
        || [('<', '>'), ('{', '}'), ('%', '%'), ('[', ']')]
            .iter()
            .any(|&(open, close)| enclosed(open, close) && !words_mix_with_digits(value))
        || matches!(
            value,
            "%s" | "%v" | "%q" | "!secret" | "!vault" | "!Ref" | "!Sub" | "&'a" | "&'static"
        )
        || value.ends_with("xxxxxx")
        || value.ends_with("XXXXXX")
        || first.eq_ignore_ascii_case("your") && !words_mix_with_digits(value)
}

/// A path or a URL says where the secret is kept.
fn is_location(value: &str) -> bool {
    let is_path = ["/", "./", "../", "~/", "C:\\", "arn:"]
        .iter()
        .any(|start| value.starts_with(start));
    let scheme = leading(value, |c| c.is_ascii_lowercase());
    let is_one_odd_name = (value.strip_prefix('/'))
        .is_some_and(|name| !name.contains(['/', '.']) && looks_like_password(name));
    is_path && !is_random(value) && !is_one_odd_name && !value.contains(['!', '#', '+', '='])
        || value[scheme.len()..].starts_with("://")
}

/// A small number, a duration, a board's pin, or the version of a package such as `jsonwebtoken`.
fn is_quantity(value: &str) -> bool {
    let number = value
        .trim_start_matches("GPIO")
        .trim_start_matches(['^', '~', '=', '>', 'v'])
        .trim_end_matches("ms");
    number.starts_with(|c: char| c.is_ascii_digit())
        && number
            .split('.')
            .all(|part| part.len() < 4 && part.bytes().all(|b| b.is_ascii_digit()))
}

/// Such as a form's complaint about a password.
fn is_message(value: &str) -> bool {
    value.contains(' ') && value.split(' ').any(complains)
}

fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn looks_generated(value: &str) -> bool {
    let digits = value.trim_start_matches("0x").split('-');
    let is_hex_key =
        value.len() >= 20 && digits.clone().all(is_hex) && value.contains(char::is_alphabetic);
    is_hex_key
        || !value.contains(' ')
            && (value.len() >= 16
                && is_random(value)
                && !is_hex(value)
                && !value.contains([':', '.'])
                || digits
                    .into_iter()
                    .any(|part| part.len() == 32 && is_hex(part)))
}

/// Mixes letters, digits and symbols as no word, name or version does.
pub(super) fn looks_like_password(value: &str) -> bool {
    let has = |class: fn(char) -> bool| value.contains(class);
    let has_symbol = value
        .trim_start_matches(['&', '*', '#', '!', '$'])
        .trim_end_matches(['!', '*'])
        .contains(['!', '#', '$', '%', '^', '&', '*']);
    let is_mixed = has(char::is_uppercase) && has(char::is_lowercase) && has(char::is_numeric);
    value.len() >= 6
        && has(char::is_alphabetic)
        && !has(|c| c.is_whitespace() || matches!(c, '(' | '[' | '<' | '{'))
        && !words(value).any(is_technical)
        && (has_symbol || words_mix_with_digits(value) || is_mixed && !value.contains(['/', ':']))
}

/// Whether a stretch of five or more letters and digits has both, and is no amount such as `3600s`.
pub(super) fn words_mix_with_digits(value: &str) -> bool {
    value.split(|c: char| !c.is_alphanumeric()).any(|part| {
        let letters = part.bytes().filter(u8::is_ascii_alphabetic).count();
        part.len() >= 5 && part.is_ascii() && letters >= 3 && letters < part.len()
    })
}

/// Whether unquoted `value`, with `after` following it, is an expression or a type.
pub(super) fn is_code(value: &str, after: &str, spaced: bool) -> bool {
    let value = value.trim_start_matches(['&', '*', '@', ':', '!', '$']);
    if value.starts_with(['[', '(']) && !looks_like_password(&value[1..]) {
        return true;
    }
    let path = leading(value, |c| is_identifier(c) || matches!(c, '.' | '?'));
    let rest = &value[path.len()..];
    if !path.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return false;
    }
    let goes_on = rest.len() == 1 || after.ends_with(['{', '(', ',']);
    let closes = |closer| goes_on || rest.contains(closer) || after.contains(closer);
    let is_plain = !looks_like_password(path) && !is_random(path);
    let is_use = match rest.bytes().next() {
        Some(b'(') => closes(')') && (spaced || !is_word_and_number(path, rest)),
        Some(b'[') => closes(']'),
        Some(b'<') => closes('>'),
        Some(_) => ["::", "->", "!("].iter().any(|s| rest.starts_with(s)),
        None => is_variable(path, after, spaced),
    };
    is_plain && is_use
}

/// Whether `callee` and `arguments` are like `letmein(99)`, and not like `token_hex(16)`.
fn is_word_and_number(callee: &str, arguments: &str) -> bool {
    let number = arguments.trim_matches(['(', ')']);
    words(callee).count() == 1
        && !is_keyword(callee)
        && !number.is_empty()
        && number.bytes().all(|b| b.is_ascii_digit())
}

/// Whether what follows `NAME=` is the setting itself, though it could be read as a variable.
pub(super) fn is_setting(value: &str, after: &str) -> bool {
    let owner = value.split('.').next().unwrap_or_default();
    value.chars().all(|c| is_identifier(c) || c == '.')
        && !holds_settings(owner)
        && !after.starts_with([',', ')'])
}

/// Whether a bare word is a variable or a type. In a configuration file it would be the secret.
fn is_variable(path: &str, after: &str, spaced: bool) -> bool {
    let names_secret = secrecy(path).is_some();
    let is_compound = words(path).nth(1).is_some() && !path.contains(char::is_numeric);
    let is_member = path
        .split_once('.')
        .is_some_and(|(owner, _)| names_secret || owner.contains('_') || holds_settings(owner));
    let is_constant = path.contains('_') && !path.contains(char::is_lowercase);
    let operators = [
        ", ", ")", "}", "= ", "{", "| ", "|| ", "?? ", "or ", "if ", "+ ",
    ];
    let is_operand = after.trim_end() == ","
        || operators
            .iter()
            .any(|it| after.trim_start().starts_with(it));
    // People call a password `my_secret_password`, but hardly `access_token`.
    let is_issued = words(path).last().is_some_and(names_issued);
    is_member
        || is_operand && (names_secret || is_compound)
        || names_secret && (is_constant || spaced && (is_issued || after.starts_with(';')))
}

vocabulary! {
    names_issued: "token" "credential" "credentials" "creds"
}

vocabulary! {
    holds_settings: "self" "this" "config" "cfg" "conf" "settings" "options" "opts" "args" "params"
    "props" "env" "os" "process" "req" "request" "ctx" "var" "local" "data" "secrets" "form"
}

vocabulary! {
    /// Names of algorithms and encodings, which mix letters and digits.
    pub(super) is_technical: "sha" "base" "oauth" "utf" "argon" "pbkdf" "aes" "rsa" "ecdsa" "ipv" "http" "tlsv"
    "md" "win" "windows" "python" "sqlite" "secp" "ecdh" "chacha" "uint" "int" "float" "auth" "25519"
}

vocabulary! {
    complains: "must" "required" "invalid" "incorrect" "enter" "cannot" "should" "missing" "expired"
    "please" "forgot" "too" "not" "your" "reset" "confirm"
}

vocabulary! {
    /// A type, a constant, a state, or where secrets are looked up.
    pub(super) is_keyword: "true" "false" "yes" "no" "on" "off" "null" "nil" "none" "undefined"
    "string" "str" "&str" "text" "bytes" "int" "integer" "number" "bool" "boolean" "char" "any"
    "object" "usize" "u32" "u64" "i32" "i64" "varchar" "optional" "required" "redacted" "hidden"
    "masked" "empty" "unset" "missing" "invalid" "expired" "revoked" "valid" "ok" "enabled"
    "disabled" "include" "omit" "same-origin" "inherit" "read" "write" "bearer" "basic" "n/a" "todo"
    "default" "nullptr" "auto" "file" "files" "compat" "keyring" "stdin"
}

vocabulary! {
    /// Goes on with a sentence or an expression, where a value could have stood.
    pub(super) is_prose: "a" "an" "the" "is" "are" "was" "has" "have" "be" "to" "for" "of" "in" "at"
    "by" "as" "from" "with" "and" "or" "if" "not" "it" "its" "this" "that" "you" "your" "we" "must"
    "should" "can" "cannot" "can't" "could" "will" "may" "does" "do" "please" "see" "use" "set"
    "enter" "too" "failed" "error" "unable" "denied" "permission" "access" "incorrect" "wrong"
    "unknown" "unexpected" "expected" "found" "command" "field" "value" "authentication" "signature"
    "token" "request" "connection" "context" "minimum" "new" "await" "match" "try" "function" "async"
    "typeof" "lambda" "impl" "mut" "flag" "option" "instead" "when" "only" "changed" "updated"
    "password"
}
