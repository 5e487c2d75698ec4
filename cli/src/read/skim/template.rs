//! A line that has been read, for the next ones to be compared with.

use jiter::Jiter;
use turnscope::events::ValueType;

use super::keys::{KeyAction, SCHEMA_BIT, SKIMMED, known_key, position_of};
use crate::read::brief::{Key, RowType};
use crate::read::value::{Value, read_value, skip_value};

/// The values that were read, in order, each with its field.
pub(super) type Values<'a> = Vec<(Key, Value<'a>)>;

pub(super) struct Template<'a> {
    line: &'a str,
    pub(super) row_type: RowType,
    /// The values that may change. The rest of the line, such as its `schema`, may not.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// How many bytes lie between the slot before and this one.
    gap: u32,
    length: u32,
    action: KeyAction,
}

/// Why a line was not read.
pub(super) enum Mismatch {
    /// It differs from the template in more than its values.
    OtherLayout,
    /// It is one for the library's parser.
    OddValue,
}

impl<'a> Template<'a> {
    /// Parses all of `line`, and adds its values to `values`.
    pub(super) fn new(line: &'a str, values: &mut Values<'a>) -> Option<Self> {
        let mut json = Jiter::new(line.as_bytes());
        let (mut members, mut keys_seen, mut schema) = (Vec::with_capacity(64), 0, None);
        let mut next = json.next_object().ok()?.map(known_key);
        while let Some(key) = next {
            let bit = key.map_or(0, |key| key.bit);
            keys_seen = (keys_seen & bit == 0).then_some(keys_seen | bit)?;
            json.peek().ok()?;
            let start = json.current_index();
            match bit {
                SCHEMA_BIT => schema = position_of(json.next_str().ok()?),
                _ => json.next_skip().ok()?,
            }
            members.push((start, json.current_index(), key));
            next = json.next_key().ok()?.map(known_key);
        }
        json.finish().ok()?;

        // The schema says what each key means, and it may have come last.
        let (schema, mut slots, mut last_end) = (schema?, Vec::with_capacity(members.len()), 0);
        for (start, end, key) in members {
            let action = key.map_or(KeyAction::Skip, |key| key.actions[schema]);
            read(action, &line[start..end], values).filter(|&length| length == end - start)?;
            if !key.is_some_and(|key| key.sorts_rows) {
                let (gap, length) = ((start - last_end) as u32, (end - start) as u32);
                slots.push(Slot {
                    gap,
                    length,
                    action,
                });
                last_end = end;
            }
        }
        Some(Self {
            line,
            row_type: SKIMMED[schema].0,
            slots,
        })
    }

    /// Adds the values in which `line` differs to `values`, and makes it the line to compare with.
    /// After a miss the template is as it was. `resized` is only room to work in.
    #[inline]
    pub(super) fn read_changes(
        &mut self,
        line: &'a str,
        values: &mut Values<'a>,
        resized: &mut Vec<(usize, u32)>,
    ) -> Result<(), Mismatch> {
        let (old, new) = (self.line.as_bytes(), line.as_bytes());
        // Positions are in the old line. `shift` is how much further along they are in the new one.
        let (mut differs_at, mut end, mut shift) = (common_prefix(old, new), 0, 0_isize);
        resized.clear();
        for (position, slot) in self.slots.iter().enumerate() {
            let start = end + slot.gap as usize;
            end = start + slot.length as usize;
            // A difference just behind a value may be another digit of it.
            if differs_at > end {
                continue;
            }
            if differs_at < start {
                return Err(Mismatch::OtherLayout);
            }
            let rest = line
                .get(start.wrapping_add_signed(shift)..)
                .ok_or(Mismatch::OtherLayout)?;
            let length = match read(slot.action, rest, values) {
                Some(length) => length,
                None if rest.starts_with(' ') => return Err(Mismatch::OtherLayout),
                None => return Err(Mismatch::OddValue),
            };
            if length != slot.length as usize {
                shift += length as isize - slot.length as isize;
                resized.push((position, length as u32));
            }
            differs_at = end + common_prefix(&old[end..], &rest.as_bytes()[length..]);
        }
        if differs_at != old.len() || differs_at.wrapping_add_signed(shift) != new.len() {
            return Err(Mismatch::OtherLayout);
        }
        for &(position, length) in &*resized {
            self.slots[position].length = length;
        }
        self.line = line;
        Ok(())
    }
}

/// Reads the value that `text` starts with, and returns its length.
#[inline]
fn read<'a>(action: KeyAction, text: &'a str, values: &mut Values<'a>) -> Option<usize> {
    let (value_type, key) = match action {
        KeyAction::Read(value_type, key) => (value_type, key),
        KeyAction::Skip => return skip_value(text),
        KeyAction::GiveUp => return None,
    };
    let (value, length) = read_value(text, value_type)?;
    if let Some(key) = key {
        // A text with escapes can't be borrowed from its line.
        if matches!((value, value_type), (Value::Opaque, ValueType::Text)) {
            return None;
        }
        values.push((key, value));
    }
    Some(length)
}

/// How many bytes `a` and `b` start alike with.
#[inline]
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut alike = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if difference != 0 {
            return alike + difference.trailing_zeros() as usize / 8;
        }
        alike += size_of::<u128>();
    }
    let rest = a[alike..].iter().zip(&b[alike..]);
    alike + rest.take_while(|(a, b)| a == b).count()
}
