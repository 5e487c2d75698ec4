//! Passwords that follow no known syntax, but look chosen and stand near talk of logging in.

use super::literal::is_technical;
use super::secret_name::{Secrecy, secrecy};
use super::shape::{is_hex, is_labelled, oddness};
use super::words::{head, runs, tail, vocabulary, words};

/// How far from a password its hint may stand.
const REACH: usize = 120;
const SYMBOLS: &[u8] = b"!@#$%^&*?+~";
/// Digits that people write for letters, and those letters.
const LOOKALIKES: [(u8, u8); 6] = [
    (b'0', b'o'),
    (b'1', b'i'),
    (b'3', b'e'),
    (b'4', b'a'),
    (b'5', b's'),
    (b'7', b't'),
];

/// What the text around a word speaks of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hint {
    Nothing,
    Login,
    Secret,
}

pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    let in_word = |b: u8| b.is_ascii_alphanumeric() || b"_-./".contains(&b) || SYMBOLS.contains(&b);
    for run in runs(text, in_word) {
        let word = text[run.clone()].trim_end_matches(['.', '?']);
        let is_login_key =
            text[..run.start].ends_with(" login ") && word.len() >= 32 && is_hex(word);
        let Some(needed) = hint_needed(word).or(is_login_key.then_some(Hint::Login)) else {
            continue;
        };
        let (before, after) = (
            tail(&text[..run.start], REACH),
            head(&text[run.end..], REACH),
        );
        let is_name = after.starts_with(['(', '=', '<', '[']) && !after.starts_with("</");
        let is_login = before.ends_with(':') && word.contains('@') && after.starts_with([':', '(']);
        let is_id = is_labelled(before) && !word.bytes().any(|b| SYMBOLS.contains(&b));
        if !is_name
            && !is_login
            && !is_id
            && hint(before).max(hint(after).min(Hint::Login)) >= needed
        {
            hide(word);
        }
    }
}

/// The less that `word` looks like a password, the plainer the hint must be.
fn hint_needed(word: &str) -> Option<Hint> {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let is_candidate = (7..=200).contains(&word.len())
        && word.starts_with(char::is_alphanumeric)
        && has(u8::is_ascii_digit)
        && !word.contains(['/', '.', '%']);
    if !is_candidate || words(word).any(is_technical) {
        return None;
    }
    if is_hex(word) {
        // Commit hashes and digests have 40 or 64 digits.
        return (word.len() >= 32 && !matches!(word.len(), 40 | 64)).then_some(Hint::Secret);
    }
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    // Java prints objects as `User@1b6d3586` and inner classes as `Login$1`.
    let is_object = word
        .split_once(['@', '$'])
        .is_some_and(|(_, end)| is_hex(end) && end.len() != 3 && end.len() != 4);
    let has_symbol = has(|b| SYMBOLS.contains(b)) && !is_object;
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let ends_in_number = (1..=4).contains(&(word.len() - stem.len()))
        && stem.len() >= 5
        && stem.bytes().all(|b| b.is_ascii_alphabetic());
    match (has_symbol, is_respelled(word)) {
        (true, true) if is_mixed => Some(Hint::Nothing),
        (true, _) if is_mixed || word.ends_with('!') => Some(Hint::Login),
        (_, true) if is_mixed => Some(Hint::Login),
        (_, true) => Some(Hint::Secret),
        _ if is_mixed && is_scrambled(word) => Some(Hint::Login),
        _ => ends_in_number.then_some(Hint::Secret),
    }
}

/// Whether `word` is generated, though too short for that alone to make it a key.
fn is_scrambled(word: &str) -> bool {
    word.bytes().all(|b| b.is_ascii_alphanumeric())
        && oddness(word.as_bytes()) >= 50
        && words(word).count() >= 5
}

/// Whether `word` is words with digits for some of their letters, as `s3cr3t` is.
fn is_respelled(word: &str) -> bool {
    let mut buffer = [0; 32];
    let Some(letters) = buffer.get_mut(..word.len()) else {
        return false;
    };
    letters.copy_from_slice(word.as_bytes());
    let mut has_lookalike = false;
    for (at, around) in word.as_bytes().windows(3).enumerate() {
        let is_inside = around[0].is_ascii_alphabetic() && around[2].is_ascii_lowercase();
        // Not `v1beta` or `log4j`.
        let is_known = around.starts_with(b"v1") || around.ends_with(b"4j");
        let lookalike = LOOKALIKES.iter().find(|(digit, _)| *digit == around[1]);
        if let Some(&(_, letter)) = lookalike.filter(|_| is_inside && !is_known) {
            (letters[at + 1], has_lookalike) = (letter, true);
        }
    }
    has_lookalike && oddness(letters) < 36
}

fn hint(text: &str) -> Hint {
    let of_name = |name: &str| match secrecy(name) {
        Some(Secrecy::Password | Secrecy::Credential) => Hint::Secret,
        Some(_) => Hint::Login,
        None if words(name).any(|word| logs_in(word) || secrecy(word).is_some()) => Hint::Login,
        None => Hint::Nothing,
    };
    let names = runs(text, |b| b.is_ascii_alphanumeric() || b == b'_');
    let has_flag = ["-p ", "-P ", "/p ", "-u ", "-U "]
        .iter()
        .any(|flag| text.contains(flag));
    let least = if has_flag { Hint::Login } else { Hint::Nothing };
    names
        .map(|name| of_name(&text[name]))
        .fold(least, Hint::max)
}

vocabulary! {
    logs_in: "user" "username" "useradd" "usermod" "login" "logon" "signin" "sign" "admin" "root"
    "administrator" "account" "authenticate" "authentication" "bind" "connect" "connection" "unlock"
    "encrypt" "decrypt" "keystore" "keychain" "pfx" "pkcs" "certificate" "community" "ssid" "wifi"
    "vpn" "ftp" "ldap" "smtp" "imap" "sudo" "chpasswd" "identified"
}
