//! Finds the secrets' names in a text, and asks each for its value.

use super::mention::Mention;
use super::value::{Place, quoted_secret};
use super::words::{is_wide, range_in, runs};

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

/// The next literal of a list, given the text from the closing quote of the last one.
fn next_in_list(text: &str, place: Place) -> Option<&str> {
    let rest = text.trim_start_matches('\\').strip_prefix(['"', '\''])?;
    quoted_secret(rest.strip_prefix(',')?.trim_start(), place)
}
