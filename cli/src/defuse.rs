//! Keeps names in a CI log from being taken for commands.

use std::io::{self, Write};

/// GitHub's runner obeys `##[` anywhere in a line, and `::` at its start. The last character of
/// each is written as a JSON escape, so that JSON keeps its meaning.
pub(crate) struct Defused<W> {
    sink: W,
    /// The two bytes before this one, with the blanks that start a line left out.
    before: [u8; 2],
}

impl<W> Defused<W> {
    pub(crate) fn new(sink: W) -> Self {
        let before = [b'\n'; 2];
        Self { sink, before }
    }
}

impl<W: Write> Write for Defused<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            match (self.before, byte) {
                ([b'#', b'#'], b'[') | ([b'\n', b':'], b':') => {
                    self.sink.write_all(&bytes[written..at])?;
                    write!(self.sink, "\\u{byte:04x}")?;
                    written = at + 1;
                }
                // The runner trims blanks beyond ASCII too.
                ([_, b'\n'], _) if !byte.is_ascii_graphic() => continue,
                _ => {}
            }
            self.before = [self.before[1], byte];
        }
        self.sink.write_all(&bytes[written..])?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
