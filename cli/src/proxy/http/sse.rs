//! Finds the events in a `text/event-stream`, however it was cut into chunks.

/// What a line begins with, as far as the `data` of a message is concerned.
const DATA: &[u8] = b"data:";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub(super) enum Found<'a> {
    Message(&'a [u8]),
    /// An event whose data is past the limit.
    Oversized,
    /// An event id, by which a client can resume the stream.
    Id(&'a [u8]),
    /// How many milliseconds a client is to wait before it resumes the stream.
    Retry(u64),
}

#[derive(Default)]
pub(super) struct EventParser {
    limit: usize,
    /// The data lines of this event so far, then the unfinished line.
    buffer: Vec<u8>,
    line_start: usize,
    after_carriage_return: bool,
    oversized: bool,
    is_other_type: bool,
}

impl EventParser {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub(super) fn read(&mut self, mut chunk: &[u8], mut found: impl FnMut(Found<'_>)) {
        while let Some(&first) = chunk.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                chunk = &chunk[1..];
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            self.extend_line(&chunk[..end.unwrap_or(chunk.len())]);
            let Some(end) = end else { return };
            self.after_carriage_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
            self.end_line(&mut found);
        }
    }

    fn extend_line(&mut self, part: &[u8]) {
        let room = (self.limit + "data: ".len()).saturating_sub(self.buffer.len());
        if part.len() > room {
            self.oversized = true;
            // One byte stays, so that the line is not taken for the blank one that ends the event.
            (self.buffer, self.line_start) = (vec![b':'], 0);
        } else {
            self.buffer.extend_from_slice(part);
        }
    }

    fn end_line(&mut self, found: &mut impl FnMut(Found<'_>)) {
        let line = &self.buffer[self.line_start..];
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        if line.is_empty() {
            return self.end_event(found);
        }
        if let Some(data) = line.strip_prefix(DATA) {
            // The data is JSON, so blanks in place of the field's name change nothing and move nothing.
            let data_start = self.buffer.len() - data.len();
            self.buffer[self.line_start..data_start].fill(b' ');
            self.line_start = self.buffer.len();
            return;
        }
        if let Some(name) = line.strip_prefix(b"event:") {
            self.is_other_type = !matches!(name.trim_ascii(), b"" | b"message");
        } else if let Some(id) = line.strip_prefix(b"id:").map(<[u8]>::trim_ascii)
            && !id.is_empty()
        {
            found(Found::Id(id));
        } else if let Some(retry) = line.strip_prefix(b"retry:")
            && let Ok(millis) = String::from_utf8_lossy(retry).trim().parse()
        {
            found(Found::Retry(millis));
        }
        self.buffer.truncate(self.line_start);
    }

    fn end_event(&mut self, found: &mut impl FnMut(Found<'_>)) {
        let data = self.buffer[..self.line_start].trim_ascii();
        if self.oversized {
            found(Found::Oversized);
        } else if !self.is_other_type && !data.is_empty() {
            found(Found::Message(data));
        }
        *self = Self {
            after_carriage_return: self.after_carriage_return,
            ..Self::new(self.limit)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_stream_is_cut_and_its_lines_end() {
        let large = format!("data: {}", "7".repeat(200));
        #[rustfmt::skip]
        let lines = [
            "\u{feff}data: [1,", ": keep-alive", "data:2]", "",
            "id: 4", "retry: 9", "data:", "",
            "event: ping", "data: 3", "",
            &large, "data: 4", "",
            "event: message", "data: 5", "",
            "data: unfinished",
        ];
        let mut rng = fastrand::Rng::with_seed(11);
        for ending in ["\n", "\r\n", "\r"].repeat(100) {
            let stream = lines.join(ending);
            let (mut rest, mut events, mut seen) =
                (stream.as_bytes(), EventParser::new(64), Vec::new());
            while !rest.is_empty() {
                let chunk = rest.split_off(..rng.usize(..=rest.len().min(90))).unwrap();
                events.read(chunk, |found| {
                    seen.push(match found {
                        Found::Message(data) => str::from_utf8(data).unwrap().replace(' ', ""),
                        other => format!("{other:?}"),
                    });
                });
            }
            assert_eq!(
                seen,
                ["[1,2]", "Id([52])", "Retry(9)", "Oversized", "5"],
                "{ending:?}"
            );
        }
    }
}
