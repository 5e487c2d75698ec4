//! Cuts text to a length. JSON is cut inside its longest strings, so that it keeps its keys.

use super::json::{Kind, MAX_NESTING, Token, encoded, is_json, tokens};
use super::words::head;

/// What stands for a hidden value. A cut never goes through it.
pub(crate) const MARKER: &str = "[redacted]";
const ELLIPSIS: &str = "…";
/// The shortest that a string can be cut to.
pub(super) const EMPTIED: &str = "\"…\"";
/// The last member of an object that has lost members.
const LOST_MEMBERS: &str = "\"…\":\"…\"";
/// What a string keeps when there is no room for all the keys anyway.
const SAMPLE_BYTES: usize = 64;

/// The start of `text` and an ellipsis, within `max_bytes`. A marker is kept whole or not at all.
pub(super) fn text(text: &str, max_bytes: usize) -> String {
    let mut kept = head(text, max_bytes.saturating_sub(ELLIPSIS.len()));
    if let Some(at) = kept.rfind('[')
        && kept.len() - at < MARKER.len()
        && text[at..].starts_with(MARKER)
    {
        kept = &kept[..at];
    }
    [kept.strip_suffix(ELLIPSIS).unwrap_or(kept), ELLIPSIS].concat()
}

/// Valid JSON within `max_bytes`, from JSON that may stop short.
pub(super) fn json(json: &str, max_bytes: usize, nesting: u8) -> String {
    // Each token takes a byte, so later ones cannot fit.
    let tokens: Vec<_> = tokens(json).take(max_bytes.saturating_add(1)).collect();
    let count = |kind| tokens.iter().filter(|token| token.kind == kind).count();
    let closing = match count(Kind::Open) - count(Kind::Close) {
        0 => 0,
        open => open + 1 + LOST_MEMBERS.len(),
    };
    let cap = longest_string(&tokens, max_bytes.saturating_sub(closing));
    let has_room = cap.is_some() && closing == 0;
    let cap = cap.unwrap_or(SAMPLE_BYTES.min(max_bytes));

    let (mut out, mut closers) = (String::new(), String::new());
    // The length of `out` after its last whole value or opening bracket.
    let mut whole = 0;
    for token in &tokens {
        match token.kind {
            Kind::String => out.push_str(&string(*token, cap, nesting)),
            _ => out.push_str(token.text),
        }
        let depth = closers.len() + usize::from(token.kind == Kind::Open);
        let overflows = out.len() + depth + 1 + LOST_MEMBERS.len() > max_bytes;
        let may_be_partial = token.kind == Kind::Scalar
            && json.as_bytes().as_ptr_range().end == token.text.as_bytes().as_ptr_range().end;
        if overflows && !has_room && token.kind != Kind::Close || may_be_partial {
            break;
        }
        match token.kind {
            Kind::Open => closers.push(if token.text == "{" { '}' } else { ']' }),
            Kind::Close => drop(closers.pop()),
            Kind::Key | Kind::Separator => continue,
            Kind::String | Kind::Scalar => {}
        }
        whole = out.len();
    }
    out.truncate(whole);
    if whole == 0 {
        return if max_bytes < EMPTIED.len() {
            ELLIPSIS
        } else {
            EMPTIED
        }
        .to_owned();
    }
    if !closers.is_empty() {
        if !out.ends_with(['{', '[']) {
            out.push(',');
        }
        out.push_str(if closers.ends_with('}') {
            LOST_MEMBERS
        } else {
            EMPTIED
        });
        out.extend(closers.chars().rev());
    }
    out
}

/// The greatest length of strings at which all tokens fit, if there is one.
fn longest_string(tokens: &[Token<'_>], max_bytes: usize) -> Option<usize> {
    let (strings, others): (Vec<&Token<'_>>, Vec<_>) =
        tokens.iter().partition(|token| token.kind == Kind::String);
    let mut room = max_bytes.checked_sub(others.iter().map(|token| token.text.len()).sum())?;
    let length =
        |token: &&Token<'_>| token.text.len() + if token.is_closed() { 0 } else { EMPTIED.len() };
    let mut lengths: Vec<_> = strings.iter().map(length).collect();
    lengths.sort_unstable();
    for (index, &length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if length > share {
            return (share >= EMPTIED.len()).then_some(share);
        }
        room -= length;
    }
    Some(max_bytes)
}

/// A whole string of at most `max_bytes`, quotes and escapes included.
fn string(token: Token<'_>, max_bytes: usize, nesting: u8) -> String {
    if token.text.len() <= max_bytes && token.is_closed() {
        return token.text.to_owned();
    }
    let inside = token.decoded();
    let holds_json = nesting < MAX_NESTING && is_json(&inside);
    let mut budget = max_bytes.saturating_sub(2);
    while budget > ELLIPSIS.len() {
        let cut = encoded(&match holds_json {
            true => json(&inside, budget, nesting + 1),
            false => text(&inside, budget),
        });
        if cut.len() <= max_bytes {
            return cut;
        }
        // Escapes made it too long.
        budget = budget.saturating_mul(max_bytes) / cut.len() * 15 / 16;
    }
    EMPTIED.to_owned()
}
