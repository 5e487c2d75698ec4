//! Finds the JSON objects in a reply, however it is framed and wherever it was cut into chunks.
//!
//! A reply is one object, or many: as server-sent events, on lines, in an array, or bare as a client
//! library hands them on. Nothing between the objects matters, except OpenAI's `[DONE]`.

use memchr::{memchr, memmem};

/// An object past this size is passed over. Generated images are the largest in real replies.
const MAX_EVENT_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq)]
pub(super) enum Event<'a> {
    Object(&'a [u8]),
    Oversized,
    Done,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Events {
    /// The reply's first byte that is no blank, which tells its framing.
    opening: Option<u8>,
    unfinished: Option<Unfinished>,
    /// The last bytes between objects, without blanks.
    between: u64,
}

/// An object whose end has not come yet.
#[derive(Clone, Debug, Default)]
struct Unfinished {
    bytes: Vec<u8>,
    oversized: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
    at_line_start: bool,
}

enum End {
    Closed,
    /// A server-sent event ended inside its object.
    Broken,
}

impl Events {
    pub(super) fn read(&mut self, mut chunk: &[u8], mut found: impl FnMut(Event<'_>)) {
        if self.opening.is_none() {
            self.opening = chunk.trim_ascii_start().first().copied();
        }
        let is_sse = self.is_sse();
        while !chunk.is_empty() {
            if self.unfinished.is_none() {
                let Some(start) = memchr(b'{', chunk) else {
                    return self.look_for_done(chunk, found);
                };
                (chunk, self.between) = (&chunk[start..], 0);
                // Nearly every event is a whole line, whose end is quick to find.
                let end = memchr(b'\n', chunk).unwrap_or_default();
                if let line @ [.., b'}'] = chunk[..end].trim_ascii_end() {
                    found(Event::Object(line));
                    chunk = chunk[end..].trim_ascii_start();
                    continue;
                }
            }
            let object = self.unfinished.get_or_insert_default();
            let (length, end) = object.scan(chunk, is_sse);
            let part;
            (part, chunk) = chunk.split_at(length);
            object.append(part);
            let Some(end) = end else { return };
            match end {
                End::Closed if object.oversized => found(Event::Oversized),
                End::Closed => found(Event::Object(object.without_field_names())),
                End::Broken => {}
            }
            self.unfinished = None;
        }
    }

    /// Whether the reply opens as server-sent events do: with a field, a comment or a byte-order mark.
    pub(super) fn is_sse(&self) -> bool {
        matches!(self.opening, Some(b'd' | b'e' | b'i' | b'r' | b':' | 0xef))
    }

    /// Whether the reply opens as neither events nor JSON do.
    pub(super) fn is_foreign(&self) -> bool {
        !self.is_sse() && !matches!(self.opening, None | Some(b'{' | b'['))
    }

    fn look_for_done(&mut self, text: &[u8], mut found: impl FnMut(Event<'_>)) {
        for &byte in text.iter().filter(|byte| !byte.is_ascii_whitespace()) {
            self.between = self.between << 8 | u64::from(byte);
            if self.between.to_be_bytes().ends_with(b"[DONE]") {
                found(Event::Done);
            }
        }
    }
}

impl Unfinished {
    /// How much of `chunk` belongs to the object, and how it ended there, if it did.
    fn scan(&mut self, chunk: &[u8], is_sse: bool) -> (usize, Option<End>) {
        for (at, &byte) in chunk.iter().enumerate() {
            match byte {
                b'\n' if is_sse && self.at_line_start => return (at + 1, Some(End::Broken)),
                b'\n' if self.in_string => return (at + 1, Some(End::Broken)),
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => return (at + 1, Some(End::Closed)),
                b'}' => self.depth -= 1,
                _ => {}
            }
            self.at_line_start = byte == b'\n' || (byte == b'\r' && self.at_line_start);
        }
        (chunk.len(), None)
    }

    fn append(&mut self, part: &[u8]) {
        self.oversized |= self.bytes.len() + part.len() > MAX_EVENT_BYTES;
        if self.oversized {
            self.bytes = Vec::new();
        } else {
            self.bytes.extend_from_slice(part);
        }
    }

    /// An event may spread its object over several `data:` lines.
    fn without_field_names(&mut self) -> &[u8] {
        const FIELD: &[u8] = b"\ndata:";
        let mut at = 0;
        while let Some(offset) = memmem::find(&self.bytes[at..], FIELD) {
            at += offset;
            self.bytes[at..at + FIELD.len()].fill(b' ');
        }
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_framing_yields_the_same_objects_wherever_it_is_cut() {
        let objects = [
            json!({"a": {"b": "}\n\"{\\"}}),
            json!({"c": [{}, "data: [DONE]"]}),
        ];
        let [a, c] = &objects;
        let spread = format!("{a:#}").replace('\n', "\ndata: ");
        let bodies = [
            format!("\u{feff}: hello {{\n\nevent: x\ndata: {a}\n\nid: 1\ndata:{c}\n\n"),
            format!("data: {spread}\n\ndata: {{\"torn\":\"ev\n\ndata: {c}"),
            format!("{a}\n{c}\n"),
            format!("{a}{c}"),
            format!("{:#}", json!(objects)),
            format!("{a:#}\n\n{c:#}\n"),
        ];
        let mut rng = fastrand::Rng::with_seed(12);
        for (round, body) in bodies.iter().cycle().take(900).enumerate() {
            let body = body.replace('\n', ["\n", "\r\n"][rng.usize(..2)]) + " data: [DONE]\n\n";
            let (mut rest, mut events, mut seen) = (body.as_bytes(), Events::default(), Vec::new());
            while !rest.is_empty() {
                let length = rng.usize(..=rest.len().min(1 + round / 4));
                events.read(rest.split_off(..length).unwrap(), |event| {
                    seen.push(match event {
                        Event::Object(bytes) => serde_json::from_slice(bytes).unwrap(),
                        other => Value::from(format!("{other:?}")),
                    });
                });
            }
            assert_eq!(seen, [a.clone(), c.clone(), json!("Done")], "{body}");
        }
    }
}
