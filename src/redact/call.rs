//! Secrets that have no name, and that a function knows by their position.

use super::secret_name::{Secrecy, is_secret_name};
use super::value::{Place, quoted_secret, unwrapped};
use super::words::{head, is_identifier, leading, range_in, tail, trailing, vocabulary, words};

const MAX_CALLEE_BYTES: usize = 48;
const MAX_ARGUMENTS_BYTES: usize = 256;

/// Calls `hide` with the literal in `smtp.login(user, "X")`, `jwt.sign(claims, "X")` and the like.
pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    for open in memchr::memchr_iter(b'(', text.as_bytes()) {
        let before = tail(&text[..open], MAX_CALLEE_BYTES).trim_end_matches([' ', '=', ':']);
        let callee = trailing(before, |c| is_identifier(c) || c == '.' || c == ':');
        let near = head(&text[open + 1..], MAX_ARGUMENTS_BYTES);
        // An account's id is followed by its key, whatever the function is called.
        let first = leading(head(near, MAX_CALLEE_BYTES), is_identifier);
        let after_account = words(first).next().is_some_and(names_account).then_some([
            None,
            Some(Secrecy::Possible),
            None,
        ]);
        let Some(signature) = signature(callee, &text[..open]).or(after_account) else {
            continue;
        };
        for (argument, secrecy) in arguments(near).zip(signature) {
            let literal = unwrapped(&text[range_in(text, argument.trim_start()).start..]);
            if let Some(secret) = secrecy.and_then(|it| quoted_secret(literal, Place::of(it))) {
                hide(secret);
            }
        }
    }
}

/// What the first three arguments of a function are.
fn signature(callee: &str, before: &str) -> Option<[Option<Secrecy>; 3]> {
    use Secrecy::{Likely, Password, Possible};
    let last = words(callee).last()?;
    let has = |name: &str| words(callee).any(|word| word.eq_ignore_ascii_case(name));
    Some(match last {
        // A browser test types into a field that it has just named.
        _ if types(last) && words(tail(before, MAX_CALLEE_BYTES)).any(is_secret_name) => {
            [Some(Password), None, None]
        }
        _ if has("plain") && has("auth") => [None, None, Some(Password)],
        _ if has("bind") && has("simple") || has("begin") && has("fi") => {
            [None, Some(Password), None]
        }
        _ if has("bcrypt") && !has("gen") || has("secret") && has("spec") => {
            [Some(Password), None, None]
        }
        _ if has("cookie") && has("parser") => [Some(Password), None, None],
        _ if starts(last) => [Some(Possible), None, None],
        _ if logs_in(last) || last.eq_ignore_ascii_case("hmac") => [None, Some(Password), None],
        _ if signs(last) && has("jwt") => [None, Some(Password), None],
        _ if has("hmac") => [Some(Likely), None, None],
        _ if connects(last) => [None, None, Some(Password)],
        _ if has("client") && (last == "new" || last.ends_with("lient")) => [Some(Possible); 3],
        _ => return None,
    })
}

/// Splits what follows an opening parenthesis at the commas outside brackets and quotes.
fn arguments(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote) = (0, None);
    text.split(move |c| {
        match c {
            _ if quote == Some(c) => quote = None,
            _ if depth < 0 || quote.is_some() => {}
            '"' | '\'' => quote = Some(c),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    })
}

vocabulary! {
    logs_in: "auth" "login" "authenticate" "credential" "credentials" "authentication" "basic"
}

vocabulary! {
    starts: "start" "init" "initialize" "configure" "setup" "wallet"
}

vocabulary! {
    types: "type" "fill" "keys"
}

vocabulary! {
    names_account: "app" "application" "account" "client"
}

vocabulary! {
    signs: "sign" "verify" "encode" "decode"
}

vocabulary! {
    connects: "connect" "connection" "mysqli" "pdo"
}
