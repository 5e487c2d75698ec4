//! What JSON has to escape in a string. No test of a chunk has a branch, so each is vectorised.

/// For texts that are shorter than a chunk.
static IS_ESCAPED: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = is_escaped(byte as u8);
        byte += 1;
    }
    table
};

/// Ids and names need none.
#[inline(always)]
pub(crate) fn needs_escapes(text: &[u8]) -> bool {
    match text.last_chunk() {
        Some(last) => any_in(last) || text.as_chunks().0.iter().any(any_in),
        None => text.iter().any(|&byte| IS_ESCAPED[usize::from(byte)]),
    }
}

#[inline]
fn any_in(chunk: &[u8; 16]) -> bool {
    (chunk.iter()).fold(false, |any, &byte| any | is_escaped(byte))
}

/// With its second bit flipped, a quote comes straight after the control characters.
#[inline]
const fn is_escaped(byte: u8) -> bool {
    (byte ^ 2 <= b' ') | (byte == b'\\')
}

/// How many bytes longer the escapes make it.
pub(super) fn added_by_escapes(text: &[u8]) -> usize {
    if !needs_escapes(text) {
        return 0;
    }
    // Short enough for counters of one byte, which is what makes this quick.
    let in_chunk = |chunk: &[u8]| {
        let (mut escaped, mut in_hex) = (0_u8, 0_u8);
        for &byte in chunk {
            let has_letter = (byte.wrapping_sub(8) < 6) & (byte != 11);
            escaped += u8::from(is_escaped(byte));
            in_hex += u8::from((byte < b' ') & !has_letter);
        }
        usize::from(escaped) + 4 * usize::from(in_hex)
    };
    text.chunks(224).map(in_chunk).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_character_at_any_place_counts_as_serde_json_writes_it() {
        for length in 0..70 {
            for (at, character) in
                (0..=length).flat_map(|at| ('\0'..'\u{82}').map(move |c| (at, c)))
            {
                let mut text = "x".repeat(length);
                text.insert(at, character);
                let added = serde_json::to_string(&text).unwrap().len() - 2 - text.len();
                assert_eq!(added_by_escapes(text.as_bytes()), added, "{text:?}");
                assert_eq!(needs_escapes(text.as_bytes()), added > 0, "{text:?}");
            }
        }
    }
}
