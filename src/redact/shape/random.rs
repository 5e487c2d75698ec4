//! Tells generated strings from words, however the words are joined.

/// For each letter from `a`, those that often follow it in English and in identifiers.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy",
    "aeijlorsuy",
    "acehiklorstuy",
    "adeilorsu",
    "abcdefgilmnpqrstvwxy",
    "aefilortuy",
    "aeghilnorsu",
    "aeiortu",
    "abcdefglmnoprstvxz",
    "eos",
    "eis",
    "adeilostuy",
    "abeilmopsu",
    "acdefgiknostuvy",
    "abcdfgiklmnoprstuvw",
    "aehiloprstu",
    "u",
    "acdegikmnorstuvy",
    "acehikopstuy",
    "acehiloprstuy",
    "abcdefgilmnprst",
    "aeio",
    "aehinors",
    "ceipt",
    "enps",
    "aei",
];

pub(in crate::redact) fn is_random(text: &str) -> bool {
    text.len() > 10 && oddness(text.as_bytes()) >= 40
}

/// How many of a hundred neighbours in `text` are ones that words do not have: up to about 25 in
/// identifiers, and about 65 in random letters and digits.
pub(in crate::redact) fn oddness(text: &[u8]) -> usize {
    let (mut odd, mut all) = (0, 0);
    for pair in text.windows(2) {
        let (a, b) = (pair[0], pair[1]);
        if !a.is_ascii_alphanumeric() || !b.is_ascii_alphanumeric() {
            continue;
        }
        all += 2;
        odd += match (a.is_ascii_digit(), b.is_ascii_digit()) {
            (true, true) => 0,
            (true, false) | (false, true) => 2,
            _ if a.is_ascii_lowercase() && b.is_ascii_uppercase() => 1,
            _ if b == a + 1 => 0,
            _ => {
                let followers = FOLLOWERS[usize::from(a.to_ascii_lowercase() - b'a')];
                2 * usize::from(!followers.as_bytes().contains(&b.to_ascii_lowercase()))
            }
        };
    }
    odd * 100 / all.max(1)
}

pub(in crate::redact) fn is_hex(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_hexdigit())
}
