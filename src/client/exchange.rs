//! One request and its reply, as `reqwest` has them.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http_body::{Body, Frame, SizeHint};
use reqwest::{Method, Request, Response, ResponseBuilderExt};

use super::endpoint::Endpoint;
use super::layer::TraceModels;
use crate::layer::discovery;
use crate::model;
use crate::record::Outcome;
use crate::span::WireCall;

const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
/// What is shorter is a placeholder, as local servers take, and may well be an ordinary word.
const MIN_KEY_BYTES: usize = 8;

pub(super) struct Exchange {
    call: WireCall,
    asks_for_stream: bool,
}

impl Exchange {
    /// None if `request` is no model call, or no layer records it.
    pub(super) fn start(settings: &TraceModels, request: &Request) -> Option<Self> {
        let is_wanted = request.method() == Method::POST && discovery::any_layer();
        let endpoint = is_wanted.then(|| Endpoint::of(request.url()))??;
        let body = request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default();
        let read = model::Request::read(body);
        let model = read.model.text().or(endpoint.model.map(Into::into));
        if !endpoint.is_certain && (model.is_none() || read.message_count().is_none()) {
            return None;
        }
        let provider = settings.provider.as_deref().unwrap_or(endpoint.provider);
        Some(Self {
            call: WireCall::start(provider, model.as_deref(), (&read, body), || keys(request))?,
            asks_for_stream: read.stream.unwrap_or(endpoint.streams),
        })
    }

    /// Waits for the reply, and gives it on with a body that is read as it passes.
    pub(super) async fn trace<E>(
        self,
        sending: impl Future<Output = Result<Response, E>>,
        cause: fn(&E) -> Option<&reqwest::Error>,
    ) -> Result<Response, E> {
        let mut call = self.call;
        let sent = call.wrap(sending).await;
        let response = match sent {
            Ok(response) => response,
            Err(error) => {
                match cause(&error) {
                    Some(error) => fail(call, error),
                    None => call.fail(Outcome::Error, None, || "a middleware failed".into()),
                }
                return Err(error);
            }
        };
        let header = |name| response.headers().get(name)?.to_str().ok();
        let kind = header(CONTENT_TYPE).unwrap_or_default();
        let is_compressed = header(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        let is_stream = kind.contains("event-stream") || kind.contains("ndjson");
        let status = response.status().as_u16();
        let is_stream = (is_stream || self.asks_for_stream) && !is_compressed && status < 400;
        Ok(match call.replied(status, is_stream) {
            true => observed(response, call),
            false => response,
        })
    }
}

fn keys(request: &Request) -> Vec<String> {
    let headers = KEY_HEADERS
        .iter()
        .filter_map(|&name| request.headers().get(name)?.to_str().ok());
    let headers = headers
        .filter_map(|value| value.rsplit(' ').next())
        .map(String::from);
    let query = request
        .url()
        .query_pairs()
        .filter(|(name, _)| name == "key");
    let all = headers.chain(query.map(|(_, key)| key.into_owned()));
    all.filter(|key| key.len() >= MIN_KEY_BYTES).collect()
}

fn fail(call: WireCall, error: &reqwest::Error) {
    let (outcome, kind) = if error.is_timeout() {
        (Outcome::Timeout, None)
    } else if error.is_connect() {
        (Outcome::Error, Some("connection_failed"))
    } else {
        (Outcome::Disconnected, None)
    };
    // Only the innermost cause, since reqwest's own text has the URL.
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    call.fail(outcome, kind, || {
        causes.last().map(ToString::to_string).unwrap_or_default()
    });
}

fn observed(response: Response, call: WireCall) -> Response {
    // A response keeps its URL through `http`'s type only in an extension that the builder adds.
    let with_url = http::Response::builder()
        .url(response.url().clone())
        .body(());
    let (mut head, body) = http::Response::<reqwest::Body>::from(response).into_parts();
    if let Ok(with_url) = with_url {
        head.extensions.extend(with_url.into_parts().0.extensions);
    }
    let call = Some(call);
    http::Response::from_parts(head, reqwest::Body::wrap(Observed { body, call })).into()
}

/// A body that hands each chunk on as it comes, and ends the call with its last.
struct Observed {
    body: reqwest::Body,
    call: Option<WireCall>,
}

impl Body for Observed {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let polled = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let is_over = match (&polled, &mut self.call) {
            (Some(Ok(frame)), Some(call)) => frame.data_ref().is_some_and(|chunk| call.read(chunk)),
            _ => true,
        };
        if is_over && let Some(call) = self.call.take() {
            match &polled {
                Some(Err(error)) => fail(call, error),
                _ => call.finish(Outcome::Ok),
            }
        }
        Poll::Ready(polled)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
