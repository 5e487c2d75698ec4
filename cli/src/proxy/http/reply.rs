//! A reply's body on its way to the client: each chunk goes on at once and as it came, and a copy
//! is read for its messages.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, response};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use turnscope::Outcome;
use turnscope::mcp::Link;

use super::sse::{Events, Found};
use crate::proxy::MAX_MESSAGE;

const READABLE_CODINGS: [&str; 3] = ["gzip", "deflate", "identity"];

/// A reply in any other coding would hide how its call ended.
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
    link: Arc<Link>,
    /// Dropping it reads the message of a JSON reply.
    reader: Option<Box<dyn Write + Send>>,
}

impl ReplyBody {
    pub(super) fn new(head: &response::Parts, body: Incoming, link: Link) -> Self {
        link.http_status(head.status);
        let header = |name| {
            let value = head.headers.get(name).and_then(|value| value.to_str().ok());
            value.unwrap_or_default().to_ascii_lowercase()
        };
        let link = Arc::new(link);
        let messages = Messages {
            link: Arc::clone(&link),
            form: match header(CONTENT_TYPE).starts_with("text/event-stream") {
                true => Form::Events(Events::new(MAX_MESSAGE)),
                false => Form::Json(Vec::new()),
            },
        };
        let reader: Box<dyn Write + Send> = match &*header(CONTENT_ENCODING) {
            "gzip" => Box::new(MultiGzDecoder::new(messages)),
            "deflate" => Box::new(ZlibDecoder::new(messages)),
            _ => Box::new(messages),
        };
        let reader = Some(reader);
        let mut reply = Self { body, link, reader };
        // An empty body is never polled.
        if reply.body.is_end_stream() {
            reply.end();
        }
        reply
    }

    fn read(&mut self, chunk: &[u8]) {
        let read = |reader: &mut Box<dyn Write + Send>| reader.write_all(chunk).and(reader.flush());
        if self
            .reader
            .as_mut()
            .map(read)
            .is_some_and(|read| read.is_err())
        {
            self.link.reply_unread();
            self.reader = None;
        }
    }

    fn end(&mut self) {
        self.reader = None;
        self.link.close(Outcome::Disconnected);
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
            self.read(chunk);
        }
        // Before the last chunk leaves, so that the row is there when the call returns.
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            self.end();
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

struct Messages {
    link: Arc<Link>,
    form: Form,
}

enum Form {
    Json(Vec<u8>),
    Events(Events),
}

impl Write for Messages {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        match &mut self.form {
            Form::Json(json) if json.len() + chunk.len() > MAX_MESSAGE => {
                *json = Vec::new();
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            Form::Json(json) => json.extend_from_slice(chunk),
            Form::Events(events) => events.read(chunk, |found| match found {
                Found::Message(message) => drop(self.link.server_sent(message)),
                Found::Oversized => self.link.reply_unread(),
                Found::Id => self.link.can_be_resumed(),
            }),
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        if let Form::Json(json) = &self.form {
            self.link.server_sent(json);
        }
    }
}
