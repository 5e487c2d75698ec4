//! Fits a conversation into an attribute: valid JSON, cut inside strings, keeping the newest.

use serde_json::{Value, json};

use super::part::{Part, messages};
use crate::measure::size;
use crate::redact::Redactor;

/// A part that would keep less of its payload than this is left out, with all before it.
const MIN_PAYLOAD_BYTES: usize = 40;

/// `gen_ai.input.messages`, or with a finish reason `gen_ai.output.messages`.
pub(crate) fn as_messages(
    parts: &[Part],
    finish_reason: Option<&str>,
    redactor: &Redactor,
) -> Option<String> {
    let message = |role: &str, parts: &[Part]| {
        let mut message = json!({"role": role, "parts": list(parts)});
        if let Some(reason) = finish_reason {
            message["finish_reason"] = reason.into();
        }
        message
    };
    let kept = newest(parts, redactor, |part| bytes(&message(&part.role, &[])));
    let json = Value::from_iter(messages(&kept).map(|parts| message(&parts[0].role, parts)));
    (!kept.is_empty()).then(|| json.to_string())
}

/// `gen_ai.system_instructions`.
pub(crate) fn as_instructions(parts: &[Part], redactor: &Redactor) -> Option<String> {
    let kept = newest(parts, redactor, |_| 0);
    (!kept.is_empty()).then(|| list(&kept).to_string())
}

pub(super) fn list(parts: &[Part]) -> Value {
    parts.iter().map(Part::to_json).collect()
}

fn bytes(json: &Value) -> usize {
    size(json).unwrap_or_default() as usize
}

/// The newest parts that fit the limit on free text, redacted. Unless all fit, each takes at most
/// half of the room that the newer ones left, so that one long result does not push out the rest.
fn newest(parts: &[Part], redactor: &Redactor, envelope: impl Fn(&Part) -> usize) -> Vec<Part> {
    let frame = |part: &Part| envelope(part) + bytes(&part.with_payload("".into()).to_json());
    let whole = |part: &Part| frame(part) + bytes(&part.payload);
    let mut older: usize = parts.iter().map(whole).sum();
    let (mut room, mut kept) = (redactor.max_bytes().saturating_sub(2), Vec::new());
    for part in parts.iter().rev() {
        older -= whole(part);
        let least = frame(part) + bytes(&part.payload).min(MIN_PAYLOAD_BYTES);
        let share = room.saturating_sub(older).max(room / 2).max(least);
        if share > room {
            break;
        }
        let allowed = share - frame(part);
        let mut part = part.redacted(redactor, allowed);
        shorten(&mut part.payload, allowed);
        room = room.saturating_sub(whole(&part));
        kept.push(part);
    }
    kept.reverse();
    kept
}

/// Cuts `payload` until its JSON, with its escapes, is no longer than `max_bytes`.
fn shorten(payload: &mut Value, max_bytes: usize) {
    if bytes(payload) <= max_bytes {
        return;
    }
    let text = payload
        .as_str()
        .map_or_else(|| payload.to_string(), String::from);
    let mut used = "\"…\"".len();
    let fits = |character: &char| {
        used += size(character).unwrap_or(8) as usize - 2;
        used <= max_bytes
    };
    *payload = String::from_iter(text.chars().take_while(fits).chain(['…'])).into();
}
