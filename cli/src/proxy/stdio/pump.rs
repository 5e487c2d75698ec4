//! Carries one direction's messages from pipe to pipe.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use crate::proxy::tap::{Channel, MAX_MESSAGE};

const BUFFER: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sender {
    Client,
    Server,
}

/// Passes bytes on until the input ends or the output breaks. A message is traced before its last
/// piece leaves, so that a call's row is there when the call returns.
pub(super) fn pump(
    from: Sender,
    channel: &Channel,
    input: impl Read,
    output: &mut impl Write,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER, input);
    let (mut message, mut brackets) = (Vec::new(), Brackets::default());
    let (mut sent, mut oversized) = (0, false);
    loop {
        let arrived = match input.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            arrived => arrived?,
        };
        let newline = memchr::memchr(b'\n', arrived);
        let length = newline.map_or(arrived.len(), |at| at + 1);
        let is_blank = arrived[..length].iter().all(|byte| *byte <= b' ');
        message.extend_from_slice(&arrived[..length]);
        input.consume(length);

        if !oversized && message.len() - usize::from(newline.is_some()) > MAX_MESSAGE {
            oversized = true;
            match from {
                Sender::Client => channel.request_unread(),
                Sender::Server => channel.reply_unread(),
            }
        }
        let is_json = !oversized && starts_like_json(&message);
        if from == Sender::Client && !is_json && !oversized {
            // It may be a header such as `Content-Length`, which an edit would make wrong.
            channel.stop_adding_context();
        }
        // Some peers send no newline, and wait for the answer all the same.
        let is_whole = newline.is_some()
            || length == 0
            || (is_json && !is_blank && ends_like_json(&message) && brackets.are_closed(&message));
        match from {
            _ if !is_whole || oversized => {}
            Sender::Client => channel.client_sent(&message).apply(&mut message),
            Sender::Server if length == 0 => channel.server_broke_off(&message),
            Sender::Server => _ = channel.server_sent(&message),
        }
        let may_be_edited = from == Sender::Client && is_json && channel.adds_context();
        if is_whole || !may_be_edited {
            output.write_all(&message[sent..])?;
            sent = message.len();
        }
        if length == 0 {
            return Ok(());
        }
        if is_whole || oversized {
            // One large message is often followed by another, and fresh pages are slow.
            let room = (2 * message.len()).max(16 * BUFFER);
            message.clear();
            message.shrink_to(room);
            (sent, oversized, brackets) = (0, !is_whole, Brackets::default());
        }
    }
}

/// 0xef begins a byte-order mark.
fn starts_like_json(message: &[u8]) -> bool {
    (message.first()).is_none_or(|first| b"{[ \t\r\n\xef".contains(first))
}

/// A quick check, which spares most large messages the count of their brackets.
fn ends_like_json(message: &[u8]) -> bool {
    let mut from_end = message.iter().rev().filter(|byte| **byte > b' ');
    matches!(from_end.next(), Some(b'}' | b']'))
        && (from_end.next()).is_some_and(|byte| b"{}[]\"0123456789el".contains(byte))
}

/// Counts a growing message's brackets, and looks at each byte once.
#[derive(Default)]
struct Brackets {
    counted_to: usize,
    open: isize,
    in_string: bool,
}

impl Brackets {
    fn are_closed(&mut self, message: &[u8]) -> bool {
        while let Some(&byte) = message.get(self.counted_to) {
            self.counted_to += 1;
            match (self.in_string, byte) {
                (_, b'"') => self.in_string = !self.in_string,
                (true, b'\\') => self.counted_to += 1,
                (false, b'{' | b'[') => self.open += 1,
                (false, b'}' | b']') => self.open -= 1,
                _ => {}
            }
        }
        self.open <= 0
    }
}
