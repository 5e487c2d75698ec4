//! Card numbers and IBANs, known by their check digits.

use super::key::is_labelled;
use crate::redact::words::runs;

/// Each country that has IBANs, and their length there.
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BR29 BY28 CH21 CR22 CY28 \
    CZ24 DE22 DK18 DO28 EE20 EG29 ES24 FI18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HR21 HU28 IE22 \
    IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 MC27 MD24 ME22 MK19 MR27 MT31 \
    MU30 NL18 NO15 PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 SA24 SC31 SE24 SI19 SK24 SM27 SV28 TN24 \
    TR26 UA29 VA22 VG24 XK20";
const MAX_LENGTH: usize = 34;

pub(super) fn find<'a>(text: &'a str, hide: &mut impl FnMut(&'a str)) {
    let bytes = text.as_bytes();
    for run in runs(text, |b| b.is_ascii_alphanumeric()) {
        let is_number = match bytes[run.clone()] {
            [b'2'..=b'6', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..] => is_card,
            [b'A'..=b'z', b'A'..=b'z', b'0'..=b'9', b'0'..=b'9', ..] => is_iban,
            _ => continue,
        };
        // Such as the fraction of a decimal, or the middle of a UUID.
        let is_part = matches!(bytes[..run.start], [.., last, b'.' | b'-' | b'_'] if last.is_ascii_alphanumeric());
        // One in ten ids has a valid check digit by chance, and 64-bit ids have 19 digits.
        let is_id = run.len() == 19 || is_labelled(&text[..run.start]);
        if is_part || is_id {
            continue;
        }
        if let Some(length) = grouped(&bytes[run.start..], is_number) {
            hide(&text[run.start..run.start + length]);
        }
    }
}

/// The length of the groups at the start of `text` that together make a number.
fn grouped(text: &[u8], is_number: fn(&[u8]) -> bool) -> Option<usize> {
    let (mut number, mut length) = ([0; MAX_LENGTH], 0);
    for (at, &byte) in text.iter().enumerate() {
        if byte.is_ascii_alphanumeric() {
            *number.get_mut(length)? = byte.to_ascii_uppercase();
            length += 1;
            let ends_group = !text.get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
            if ends_group && length >= 14 && is_number(&number[..length]) {
                return Some(at + 1);
            }
        } else if !matches!(byte, b' ' | b'-') || length % 4 != 0 && length != 10 || at > 2 * length
        {
            return None;
        }
    }
    None
}

fn is_card(number: &[u8]) -> bool {
    let has_issuer = matches!(
        (number, number.len()),
        ([b'4' | b'6', ..] | [b'5', b'0'..=b'8', ..], 16)
            | ([b'2', b'2'..=b'7', ..] | [b'3', b'5', ..], 16)
            | ([b'3', b'4' | b'7', ..], 15)
            | ([b'3', b'0' | b'6' | b'8', ..], 14)
            | ([b'6', b'2', ..], 19)
    );
    let luhn = |(place, digit): (usize, &u8)| {
        let weighted = u32::from(digit - b'0') << (place % 2);
        weighted / 10 + weighted % 10
    };
    has_issuer
        && number.iter().all(u8::is_ascii_digit)
        && number.iter().rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
}

fn is_iban(number: &[u8]) -> bool {
    let rotated = number[4..].iter().chain(&number[..4]);
    let values = rotated.filter_map(|&b| char::from(b).to_digit(36));
    let remainder = values.fold(0, |sum, n| (sum * if n < 10 { 10 } else { 100 } + n) % 97);
    let is_country = |entry: &str| {
        entry.as_bytes()[..2] == number[..2] && entry[2..].parse() == Ok(number.len())
    };
    remainder == 1 && IBAN_LENGTHS.split(' ').any(is_country)
}
