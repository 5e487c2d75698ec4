//! Keys: those of known issuers, PEM blocks, and long random strings from anyone.

use super::random::{is_hex, is_random};
use crate::redact::words::{
    head, is_identifier, leading, range_in, runs, tail, trailing, vocabulary, words,
};

/// No key is shorter.
const MIN_BYTES: usize = 16;

/// After these, less evidence of randomness is enough.
const ISSUERS: &str = "sk- sk_ pk_ rk_ gsk_ xai- hf_ npm_ pypi- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ \
    glpat- glrt- xoxa- xoxb- xoxp- xoxr- xoxs- xapp- whsec_ AIza GOCSPX- tvly- pplx- r8_ shpat_ \
    dop_v1_ dckr_pat_ lin_api_ ntn_ sbp_ PMAK- NRAK- AGE-SECRET-KEY-";

fn in_key(b: u8) -> bool {
    b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-' | b'+' | b'/')
}

pub(super) fn find<'a>(text: &'a str, is_public: bool, hide: &mut impl FnMut(&'a str)) {
    let mut done = 0;
    for run in runs(text, in_key) {
        let (before, word, after) = (&text[..run.start], &text[run.clone()], &text[run.end..]);
        if run.start < done {
            continue;
        }
        if word.ends_with("-----BEGIN") {
            let (length, is_private) = pem_block(after);
            done = run.end + length;
            if is_private {
                hide(&text[run.end - "-----BEGIN".len()..done]);
            }
        } else if word.starts_with("eyJ") && word.len() > 10 && after.starts_with('.') {
            done = run.end + further_parts(after);
            hide(&text[run.start..done]);
        } else if let Some(hash) = password_hash(text, run.start) {
            done = range_in(text, hash).end;
            hide(hash);
        } else if word.len() < MIN_BYTES {
            continue;
        } else if word.contains('/') && is_path(before, word) {
            in_path(before, word, hide);
        } else if is_issued(before, word)
            || is_id_with_key(word, after)
            || !is_public && is_key(word) && !is_labelled(before)
        {
            done = run.end + further_parts(after);
            hide(&text[run.start - earlier_parts(before)..done]);
        }
    }
}

/// The length of a block from after `-----BEGIN`, and whether it is a private key.
fn pem_block(text: &str) -> (usize, bool) {
    let label = leading(head(text, 40), |c| {
        c.is_ascii_uppercase() || c.is_ascii_digit() || c == ' '
    });
    let Some(body) = text[label.len()..].strip_prefix("-----") else {
        return (0, false);
    };
    let start = text.len() - body.len();
    if !label.contains("PRIVATE KEY") {
        let in_body = |c: char| c.is_ascii_alphanumeric() || "+/=\\\r\n".contains(c);
        return (start + leading(body, in_body).len(), false);
    }
    // The first line alone is something that people search for.
    let first = runs(head(body, 64), in_key).next();
    if first.is_none_or(|run| {
        run.len() < 9 && run.end < body.len() && !body.starts_with(['\n', '\r', '\\'])
    }) {
        return (start, false);
    }
    let end = body.find("-----END").map_or(body.len(), |at| {
        let last_line = &body[at + "-----END".len()..];
        let label = leading(last_line, |c| c.is_ascii_uppercase() || c == ' ');
        body.len() - last_line[label.len()..].trim_start_matches('-').len()
    });
    (start + end, true)
}

/// A hash such as `$6$salt$digest`, whose scheme starts at `at`.
fn password_hash(text: &str, at: usize) -> Option<&str> {
    let start = text[..at].strip_suffix('$')?.len();
    let (scheme, _) = head(&text[at..], 12).split_once('$')?;
    let hash = leading(head(&text[start..], 160), |c| {
        c.is_ascii_alphanumeric() || "$./+=,".contains(c)
    });
    let is_hash = matches!(
        scheme,
        "1" | "2a" | "2b" | "2y" | "5" | "6" | "y" | "apr1" | "argon2id"
    );
    (is_hash && hash.len() >= 26).then_some(hash)
}

/// The length of the padding and the dotted parts that go on from a key, as in a JSON Web Token.
fn further_parts(text: &str) -> usize {
    let mut rest = text;
    while let Some(next) = rest.strip_prefix(['.', '~']) {
        let part = leading(next, |c| c.is_ascii() && in_key(c as u8));
        if part.len() < 6 || part.bytes().skip(1).all(|b| b.is_ascii_lowercase()) {
            break;
        }
        rest = &next[part.len()..];
    }
    text.len() - rest.trim_start_matches('=').len()
}

/// The length of the parts with which some keys begin, such as `123456:` or `aB8Q~`.
fn earlier_parts(before: &str) -> usize {
    let near = tail(before, 64);
    let mut rest = near;
    while let Some(start) = rest.strip_suffix(['.', '~', '!', ':']) {
        let part = trailing(start, is_identifier);
        let is_number = part.len() >= 6 && part.bytes().all(|b| b.is_ascii_digit());
        let is_scrambled = !rest.ends_with(':')
            && part.contains(char::is_numeric)
            && part.contains(char::is_uppercase);
        if !is_number && !is_scrambled {
            break;
        }
        rest = &start[..start.len() - part.len()];
    }
    near.len() - rest.len()
}

/// A run with slashes is base64 unless its segments are words, as a path's are.
fn is_path(before: &str, run: &str) -> bool {
    let is_word = |segment: &&str| {
        segment.len() >= 3 && segment.bytes().all(|b| b.is_ascii_lowercase() || b == b'-')
    };
    let is_base64 = run.len() >= 32 && is_random(run) && run.contains(char::is_uppercase);
    before.ends_with(['.', '~'])
        || !is_base64
        || run.split('/').filter(is_word).count() * 100 > run.len()
}

/// A file's path is kept. A URL's may hold a key, as a webhook's does.
fn in_path<'a>(before: &str, path: &'a str, hide: &mut impl FnMut(&'a str)) {
    let start = trailing(tail(before, 128), |c| !c.is_whitespace() && c != '"');
    let is_hook = start.contains("hooks.") || path.contains("hook");
    let is_url = start.contains("://") || start.ends_with(':') || is_hook;
    let mut parent = "";
    for segment in path.split('/') {
        let is_secret = is_url && is_key(segment) && !labels_public_value(parent)
            || is_hook && segment.len() >= 20 && (is_hex(segment) || is_random(segment));
        // As in `https://rpc.example/v3/KEY`.
        let is_api_key = is_url
            && matches!(parent.as_bytes(), [b'v', b'0'..=b'9'])
            && segment.len() == 32
            && is_hex(segment);
        if is_secret || is_api_key || is_issued("", segment) {
            hide(segment);
        }
        parent = segment;
    }
}

fn parts(run: &str) -> impl Iterator<Item = &str> {
    run.split(['-', '_', '+', '/'])
}

fn is_issued(before: &str, run: &str) -> bool {
    if run.len() < MIN_BYTES {
        return false;
    }
    let is_aws = run.len() == 20
        && (run.starts_with("AKIA") || run.starts_with("ASIA"))
        && run
            .bytes()
            .all(|b| b.is_ascii_uppercase() || b.is_ascii_digit());
    let is_generated = |part: &str| {
        let has_digits = part.contains(|c: char| c.is_ascii_digit());
        part.len() >= 10 && has_digits || part.len() >= 12 && is_random(part) || part.len() >= 30
    };
    let is_known = || ISSUERS.split(' ').any(|prefix| run.starts_with(prefix));
    is_aws || parts(run).any(is_generated) && (before.ends_with("ya29.") || is_known())
}

/// A random id, a dot, and a key in hex.
fn is_id_with_key(run: &str, after: &str) -> bool {
    let key = head(after, 33).strip_prefix('.').unwrap_or_default();
    key.len() == 32
        && is_hex(key)
        && !is_hex(run)
        && run.contains(char::is_uppercase)
        && !run.contains(['-', '_'])
}

fn is_key(run: &str) -> bool {
    let longest = parts(run).max_by_key(|part| part.len()).unwrap_or_default();
    let prefix = &run[..range_in(run, longest).start];
    let has = |class: fn(&u8) -> bool| run.as_bytes().iter().any(class);
    let is_mixed = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    // Mangled symbols, IPFS addresses, SSH public keys, and ULIDs.
    let is_name = run.starts_with("_Z")
        || run.starts_with("_R")
        || run.starts_with("baf") && run.len() == 59
        || run.starts_with("Qm") && run.len() == 46
        || run.starts_with("AAAAB3Nza")
        || run.starts_with("AAAAC3Nza")
        || longest.len() == 26 && longest.starts_with("01");
    if is_name || parts(prefix).any(labels_public_value) {
        return false;
    }
    let hex = trailing(longest, |c| c.is_ascii_hexdigit());
    if hex.len() >= MIN_BYTES && longest.len() - hex.len() <= 4 {
        // Hex alone is a hash or an id, and so is a name with a commit's hash after a dash.
        let tag = &run[..prefix.len() + longest.len() - hex.len()];
        let names_build = tag.ends_with('-') && matches!(hex.len(), 40 | 64);
        return hex.len() >= 32 && tag.starts_with(char::is_alphabetic) && !names_build;
    }
    let is_varied = longest
        .bytes()
        .fold(0_u128, |seen, b| seen | 1 << b)
        .count_ones()
        >= 8;
    let is_long = longest.len() >= 24
        || longest.len() >= 20 && has(u8::is_ascii_digit)
        || longest.len() >= MIN_BYTES && is_mixed && has(u8::is_ascii_digit);
    // Base64 has separators of its own, but far fewer than a model's or a pod's name.
    let is_base64 = run.len() >= 28 && is_mixed && parts(run).count() * 7 <= run.len();
    is_varied && (is_long && is_random(longest) || is_base64 && is_random(run))
}

/// Whether the word before a run, as in `request id: X` or `SHA256:X`, says that it is no secret.
pub(in crate::redact) fn is_labelled(before: &str) -> bool {
    let label = tail(before, 40).trim_end_matches(|c: char| " :=\"'\\,(".contains(c));
    labels_public_value(trailing(label, is_identifier))
}

/// Whether `name` is that of an id, a digest or an encoded file.
pub(in crate::redact) fn labels_public_value(name: &str) -> bool {
    let is_word = |word: &&str| !word.as_bytes()[0].is_ascii_digit();
    name == "h1" || words(name).filter(is_word).last().is_some_and(is_public)
}

vocabulary! {
    is_public: "id" "ids" "uuid" "guid" "sha" "md" "hash" "digest" "checksum" "integrity" "etag"
    "fingerprint" "commit" "rev" "nonce" "cursor" "base" "trace" "span" "run" "req" "request" "msg"
    "resp" "call" "toolu" "srvtoolu" "chatcmpl" "cmpl" "fc" "rs" "asst" "thread" "file" "batch" "job"
    "org" "user" "cus" "pi" "ch" "sub" "evt" "price" "acct" "order" "txn" "build" "cache" "tmp" "d"
}
