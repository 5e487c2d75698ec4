//! Secrets that have no name, and that a function knows by their position.

use super::secret_name::Secrecy;
use super::value::{Place, quoted_secret, unwrapped};
use super::words::{head, is_identifier, range_in, tail, trailing, vocabulary, words};

const MAX_CALLEE_BYTES: usize = 48;
const MAX_ARGUMENTS_BYTES: usize = 256;

/// Calls `hide` with the literal in `smtp.login(user, "X")`, `jwt.sign(claims, "X")` and the like.
pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    for open in memchr::memchr_iter(b'(', text.as_bytes()) {
        let before = tail(&text[..open], MAX_CALLEE_BYTES).trim_end_matches([' ', '=', ':']);
        let callee = trailing(before, |c| is_identifier(c) || c == '.' || c == ':');
        let Some(signature) = signature(callee) else {
            continue;
        };
        let near = head(&text[open + 1..], MAX_ARGUMENTS_BYTES);
        for (argument, secrecy) in arguments(near).zip(signature) {
            let literal = unwrapped(&text[range_in(text, argument.trim_start()).start..]);
            if let Some(secret) = secrecy.and_then(|it| quoted_secret(literal, Place::of(it))) {
                hide(secret);
            }
        }
    }
}

/// What the first three arguments of a function are.
fn signature(callee: &str) -> Option<[Option<Secrecy>; 3]> {
    use Secrecy::{Likely, Password, Possible};
    let last = words(callee).last()?;
    let has = |name: &str| words(callee).any(|word| word.eq_ignore_ascii_case(name));
    Some(match last {
        _ if logs_in(last) || last.eq_ignore_ascii_case("hmac") => [None, Some(Password), None],
        _ if signs(last) && has("jwt") => [None, Some(Password), None],
        _ if has("hmac") => [Some(Likely), None, None],
        _ if connects(last) => [None, None, Some(Likely)],
        _ if has("client") && (last == "new" || last.ends_with("lient")) => [Some(Possible); 3],
        _ => return None,
    })
}

/// Splits what follows an opening parenthesis at the commas outside further brackets.
fn arguments(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    text.split(move |c| {
        match c {
            _ if depth < 0 => {}
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0
    })
}

vocabulary! {
    logs_in: "auth" "login" "authenticate" "credential" "credentials" "authentication" "basic"
}

vocabulary! {
    signs: "sign" "verify" "encode" "decode"
}

vocabulary! {
    connects: "connect" "connection" "mysqli" "pdo"
}
