//! A request's body on its way to the upstream.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::proxy::tap::{Exchange, MAX_MESSAGE};

pub(super) struct RequestBody {
    read: Bytes,
    /// The rest of a body that is too large to trace.
    unread: Option<Incoming>,
}

impl RequestBody {
    pub(super) async fn trace(mut body: Incoming, exchange: &Exchange) -> hyper::Result<Self> {
        let mut read = Vec::new();
        while let Some(frame) = body.frame().await {
            read.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if read.len() > MAX_MESSAGE {
                exchange.channel().request_unread();
                let (read, unread) = (read.into(), Some(body));
                return Ok(Self { read, unread });
            }
        }
        exchange.request_body(&read).apply(&mut read);
        let (read, unread) = (read.into(), None);
        Ok(Self { read, unread })
    }

    pub(super) fn length(&self) -> Option<usize> {
        self.unread.is_none().then_some(self.read.len())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        match &mut self.unread {
            Some(unread) => Pin::new(unread).poll_frame(cx),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.length() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let exact = |length| SizeHint::with_exact(length as u64);
        self.length().map(exact).unwrap_or_default()
    }
}
