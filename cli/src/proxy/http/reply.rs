//! A reply's body on its way to the client: each chunk goes on at once and as it came, and a copy
//! is read for its messages.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, response};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use turnscope::Outcome;

use super::sse::{EventParser, Found};
use crate::proxy::tap::{Exchange, MAX_MESSAGE};

const READABLE_CODINGS: [&str; 3] = ["gzip", "deflate", "identity"];

/// Narrows `Accept-Encoding`, since a reply in another coding would hide how its call ended.
pub(super) fn accept_only_readable_codings(headers: &mut HeaderMap) {
    let is_readable = |offer: &&str| {
        let coding = offer.split(';').next().unwrap_or_default().trim();
        READABLE_CODINGS.contains(&&*coding.to_ascii_lowercase())
    };
    if let Some(header) = headers.get_mut(ACCEPT_ENCODING) {
        let offers = header.to_str().unwrap_or_default().split(',');
        let offers: Vec<_> = offers.filter(is_readable).collect();
        if let Ok(narrowed) = HeaderValue::from_str(offers.join(",").trim()) {
            *header = narrowed;
        }
    }
}

pub(super) struct ReplyBody {
    body: Incoming,
    decoder: Decoder,
}

impl ReplyBody {
    pub(super) fn new(head: &response::Parts, body: Incoming, mut exchange: Exchange) -> Self {
        exchange.reply_status(head.status);
        let header = |name| {
            let value = head.headers.get(name).and_then(|value| value.to_str().ok());
            value.unwrap_or_default().to_ascii_lowercase()
        };
        let format = match header(CONTENT_TYPE).starts_with("text/event-stream") {
            true => Format::Events(EventParser::new(MAX_MESSAGE)),
            false => Format::Json(Vec::new()),
        };
        let mut messages = Messages { exchange, format };
        let decoder = match &*header(CONTENT_ENCODING) {
            "gzip" | "x-gzip" => Decoder::Gzip(MultiGzDecoder::new(messages)),
            "deflate" => Decoder::Deflate(ZlibDecoder::new(messages)),
            "" | "identity" => Decoder::Plain(messages),
            _ => {
                messages.give_up();
                Decoder::Plain(messages)
            }
        };
        let mut reply = Self { body, decoder };
        // An empty body is never polled.
        if reply.body.is_end_stream() {
            reply.decoder.messages().end(Outcome::Disconnected, true);
        }
        reply
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.decoder.messages().end(Outcome::Cancelled, false);
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(chunk) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.decoder.read(chunk);
        }
        // Calls end before the last chunk leaves, so that the row is there when the call returns.
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            let is_whole = !matches!(frame, Some(Err(_)));
            self.decoder.messages().end(Outcome::Disconnected, is_whole);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

enum Decoder {
    Plain(Messages),
    Gzip(MultiGzDecoder<Messages>),
    Deflate(ZlibDecoder<Messages>),
}

impl Decoder {
    fn messages(&mut self) -> &mut Messages {
        match self {
            Self::Plain(messages) => messages,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        }
    }

    fn read(&mut self, chunk: &[u8]) {
        if matches!(self.messages().format, Format::Done) {
            return;
        }
        let decoder: &mut dyn Write = match self {
            Self::Plain(messages) => messages,
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        if decoder.write_all(chunk).and(decoder.flush()).is_err() {
            self.messages().give_up();
        }
    }
}

/// Takes the decoded body, and shows its messages to the exchange.
struct Messages {
    exchange: Exchange,
    format: Format,
}

enum Format {
    Json(Vec<u8>),
    Events(EventParser),
    /// The body has ended, or cannot be read.
    Done,
}

impl Messages {
    fn give_up(&mut self) {
        self.format = Format::Done;
        self.exchange.channel().reply_unread();
    }

    fn end(&mut self, outcome: Outcome, is_whole: bool) {
        if let Format::Json(json) = std::mem::replace(&mut self.format, Format::Done) {
            self.exchange.reply_body(&json, is_whole);
        }
        self.exchange.close(outcome);
    }
}

impl Write for Messages {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        let exchange = &mut self.exchange;
        match &mut self.format {
            Format::Json(json) if json.len() + chunk.len() > MAX_MESSAGE => {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            Format::Json(json) => json.extend_from_slice(chunk),
            Format::Events(events) => events.read(chunk, |found| match found {
                Found::Message(message) => _ = exchange.channel().server_sent(message),
                Found::Oversized => exchange.channel().reply_unread(),
                Found::Id(id) => exchange.event_id(id),
                Found::Retry(millis) => exchange.retry_after(Duration::from_millis(millis)),
            }),
            Format::Done => {}
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
