//! Carries one direction's lines from pipe to pipe.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use turnscope::mcp::Link;

use crate::proxy::MAX_MESSAGE;

const BUFFER: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Sender {
    Client,
    Server,
}

impl Sender {
    /// Only a client's JSON is ever changed, so nothing else has to wait for the end of its line.
    fn may_be_edited(self, line: &[u8]) -> bool {
        matches!(
            (self, line.first()),
            (Self::Client, Some(b'{' | b'[' | b' ' | b'\t' | b'\r'))
        )
    }

    fn trace<'a>(self, link: &Link, line: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Client => link.client_sent(line),
            Self::Server => {
                link.server_sent(line);
                Cow::Borrowed(line)
            }
        }
    }

    fn note_too_large(self, link: &Link) {
        match self {
            Self::Client => link.request_unread(),
            Self::Server => link.reply_unread(),
        }
    }
}

/// Passes bytes on until the input ends or the output breaks. A line is traced before its last
/// piece leaves, so that a call's row is there when the call returns.
pub(super) fn pump(
    from: Sender,
    link: &Link,
    input: impl Read,
    output: &mut impl Write,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER, input);
    let (mut line, mut sent, mut oversized) = (Vec::new(), 0, false);
    loop {
        let arrived = match input.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            arrived => arrived?,
        };
        let newline = memchr::memchr(b'\n', arrived);
        let length = newline.map_or(arrived.len(), |at| at + 1);
        line.extend_from_slice(&arrived[..length]);
        input.consume(length);
        let is_whole = newline.is_some() || length == 0;

        if !oversized && line.len() - usize::from(newline.is_some()) > MAX_MESSAGE {
            oversized = true;
            from.note_too_large(link);
        }
        if is_whole && !oversized {
            output.write_all(&from.trace(link, &line)[sent..])?;
        } else if oversized || !from.may_be_edited(&line) {
            output.write_all(&line[sent..])?;
            sent = line.len();
        }
        if length == 0 {
            return Ok(());
        }
        if is_whole || oversized {
            line.clear();
            line.shrink_to(16 * BUFFER);
            (sent, oversized) = (0, !is_whole);
        }
    }
}
