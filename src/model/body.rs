//! The bytes of whatever a caller hands over as a request or a reply.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

/// Text and bytes as they are, and any other value as JSON; a list gives its items in a row.
pub(crate) fn bytes_of(body: &(impl Serialize + ?Sized)) -> Option<Vec<u8>> {
    let mut json = serde_json::Serializer::with_formatter(Vec::new(), Unquoted { depth: 0 });
    body.serialize(&mut json).ok()?;
    Some(json.into_inner())
}

/// Writes JSON inside objects, and outside them only what strings and bytes hold.
struct Unquoted {
    depth: usize,
}

impl Unquoted {
    fn punctuate<W: Write + ?Sized>(&self, out: &mut W, mark: &[u8]) -> io::Result<()> {
        out.write_all(if self.depth == 0 { b"" } else { mark })
    }
}

impl Formatter for Unquoted {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(if self.depth == 0 { b"}\n" } else { b"}" })
    }

    fn begin_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.punctuate(out, b"\"")
    }

    fn end_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.punctuate(out, b"\"")
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.punctuate(out, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.punctuate(out, b"]")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.punctuate(out, if first { b"" } else { b"," })
    }

    fn write_u8<W: Write + ?Sized>(&mut self, out: &mut W, byte: u8) -> io::Result<()> {
        match self.depth {
            0 => out.write_all(&[byte]),
            _ => CompactFormatter.write_u8(out, byte),
        }
    }

    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        match self.depth {
            0 => out.write_all(bytes),
            _ => CompactFormatter.write_byte_array(out, bytes),
        }
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        if self.depth > 0 {
            return CompactFormatter.write_char_escape(out, escape);
        }
        out.write_all(&[match escape {
            CharEscape::Quote => b'"',
            CharEscape::ReverseSolidus => b'\\',
            CharEscape::Solidus => b'/',
            CharEscape::Backspace => 8,
            CharEscape::FormFeed => 12,
            CharEscape::LineFeed => b'\n',
            CharEscape::CarriageReturn => b'\r',
            CharEscape::Tab => b'\t',
            CharEscape::AsciiControl(byte) => byte,
        }])
    }
}
