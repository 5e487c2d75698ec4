//! The OTLP/HTTP endpoint that the command's processes post to.

use std::convert::Infallible;
use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use turnscope::receive::{Batch, Encoding, Receiver, Sender, Signal};

/// OTLP's recommended limit. It holds for the unpacked body too.
const MAX_BODY_BYTES: usize = 64 << 20;
const SETTLE_EVERY: Duration = Duration::from_millis(250);
/// How long processes that outlive the command, such as its MCP servers, have to send the rest.
const LINGER: Duration = Duration::from_secs(1);
/// Carries the token for a program that takes its URL as an argument, which `ps` shows to all.
pub(super) const TOKEN_HEADER: &str = "x-turnscope-token";
/// The last part of the URL that `turnscope proxy` posts to.
pub(super) const PROXY_PATH: &str = "/proxy";

/// Where the endpoint is, and the secret that lets a process post to it.
pub(super) struct Address {
    pub(super) origin: String,
    pub(super) token: String,
}

impl Address {
    pub(super) fn url(&self) -> String {
        format!("{}/{}", self.origin, self.token)
    }
}

pub(super) fn listen() -> anyhow::Result<(TcpListener, Address)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let listener = listener.context("cannot listen on 127.0.0.1")?;
    listener.set_nonblocking(true)?;
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("no random numbers: {error}"))?;
    let address = Address {
        origin: format!("http://{}", listener.local_addr()?),
        token: format!("{:032x}", u128::from_ne_bytes(secret)),
    };
    Ok((listener, address))
}

pub(super) struct Server {
    pub(super) token: String,
    pub(super) receiver: Mutex<Receiver>,
}

struct Refusal(StatusCode, String);

impl Server {
    pub(super) fn receiver(&self) -> MutexGuard<'_, Receiver> {
        self.receiver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves until `exited` brings its value, and the last senders have hung up.
    pub(super) async fn serve<T>(
        self: &Arc<Self>,
        listener: tokio::net::TcpListener,
        mut exited: oneshot::Receiver<T>,
    ) -> Option<T> {
        let mut connections = JoinSet::new();
        let mut ticks = tokio::time::interval(SETTLE_EVERY);
        let mut exit: Option<(Option<T>, Instant)> = None;
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => self.receiver().settle(Instant::now()),
                accepted = listener.accept() => match accepted {
                    Ok((sender, _)) => _ = connections.spawn(Arc::clone(self).connection(sender)),
                    // Out of descriptors, most likely, until a connection closes.
                    Err(_) => tokio::time::sleep(SETTLE_EVERY).await,
                },
                Some(_) = connections.join_next() => {}
                value = &mut exited, if exit.is_none() => exit = Some((value.ok(), Instant::now())),
            }
            let is_over =
                |(_, at): &mut (_, Instant)| connections.is_empty() || at.elapsed() > LINGER;
            if let Some((value, _)) = exit.take_if(is_over) {
                return value;
            }
        }
    }

    async fn connection(self: Arc<Self>, sender: tokio::net::TcpStream) {
        let _ = sender.set_nodelay(true);
        let service = service_fn(|request| self.answer(request));
        let mut server = http1::Builder::new();
        // A sender that was killed straight after its last request must still be read.
        server.half_close(true);
        let _ = server.serve_connection(TokioIo::new(sender), service).await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let encoding = encoding(&head);
        let taken = self.take(&head, encoding, body).await;
        let encoding = encoding.unwrap_or(Encoding::Json);
        let (status, body) = match taken {
            Ok(()) => (StatusCode::OK, encoding.success()),
            Err(Refusal(status, reason)) => (status, encoding.failure(&reason)),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let content_type = HeaderValue::from_static(encoding.content_type());
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        Ok(response)
    }

    async fn take(
        &self,
        head: &Parts,
        encoding: Option<Encoding>,
        body: Incoming,
    ) -> Result<(), Refusal> {
        let (sender, signal) = self.route(head)?;
        let body = read(body).await;
        let Some(signal) = signal else {
            return Ok(());
        };
        let batch = body.and_then(|body| unpack(head, body)).and_then(|body| {
            let reason = "the content type must be application/x-protobuf or application/json";
            let encoding = encoding.ok_or_else(|| unsupported(reason))?;
            Batch::decode(signal, encoding, body.into()).map_err(bad_request)
        });
        match batch {
            Ok(batch) => {
                self.receiver().accept(batch, sender, Instant::now());
                Ok(())
            }
            Err(refusal) => {
                let reason = format!("a request was refused: {}", refusal.1);
                self.receiver().report_gap(&reason);
                Err(refusal)
            }
        }
    }

    /// Who sent the request, and its signal. That is none for metrics, which are thrown away.
    fn route(&self, head: &Parts) -> Result<(Sender, Option<Signal>), Refusal> {
        let path = head.uri.path();
        let first = path.split('/').nth(1).unwrap_or_default();
        let header = head.headers.get(TOKEN_HEADER).map(HeaderValue::as_bytes);
        let is_token = |offered: &[u8]| bool::from(offered.ct_eq(self.token.as_bytes()));
        let path = if is_token(first.as_bytes()) {
            &path[1 + first.len()..]
        } else if header.is_some_and(is_token) {
            path
        } else {
            let reason =
                "only the traced command may post here: use OTEL_EXPORTER_OTLP_ENDPOINT as given";
            return Err(Refusal(StatusCode::UNAUTHORIZED, reason.into()));
        };
        let (sender, path) = match path.strip_prefix(PROXY_PATH) {
            Some(path) => (Sender::Proxy, path),
            None => (Sender::Agent, path),
        };
        let signal = match path.trim_matches('/') {
            // Some programs pass the base URL to their span exporter as it is.
            "v1/traces" | "" => Some(Signal::Traces),
            "v1/logs" => Some(Signal::Logs),
            "v1/metrics" => None,
            _ => {
                let reason = "the paths are /v1/traces, /v1/logs and /v1/metrics";
                return Err(Refusal(StatusCode::NOT_FOUND, reason.into()));
            }
        };
        if head.method != Method::POST {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "use POST".into()));
        }
        Ok((sender, signal))
    }
}

fn encoding(head: &Parts) -> Option<Encoding> {
    let content_type = head.headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let essence = content_type.split(';').next()?.trim();
    let mut encodings = [Encoding::Protobuf, Encoding::Json].into_iter();
    encodings.find(|encoding| essence.eq_ignore_ascii_case(encoding.content_type()))
}

/// Reads a body that is too large to its end as well, or its sender would not see the refusal.
async fn read(mut body: Incoming) -> Result<Vec<u8>, Refusal> {
    let announced = body.size_hint().lower().min(MAX_BODY_BYTES as u64);
    let mut kept = Some(Vec::with_capacity(announced as usize));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| bad_request("its body broke off"))?;
        let data = frame.into_data().unwrap_or_default();
        kept = kept.filter(|kept| kept.len() + data.len() <= MAX_BODY_BYTES);
        if let Some(kept) = &mut kept {
            kept.extend_from_slice(&data);
        }
    }
    kept.ok_or_else(too_large)
}

fn unpack(head: &Parts, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
    let coding = head.headers.get(CONTENT_ENCODING);
    let coding = coding.map(|coding| coding.as_bytes().to_ascii_lowercase());
    match coding.as_deref() {
        None | Some(b"identity" | b"") => Ok(body),
        Some(b"gzip") => {
            let mut unpacked = Vec::new();
            let mut reader = MultiGzDecoder::new(&body[..]).take(MAX_BODY_BYTES as u64 + 1);
            let size = reader.read_to_end(&mut unpacked);
            let size = size.map_err(|error| bad_request(format!("bad gzip: {error}")))?;
            (size <= MAX_BODY_BYTES)
                .then_some(unpacked)
                .ok_or_else(too_large)
        }
        Some(_) => Err(unsupported("the only compression is gzip")),
    }
}

fn bad_request(reason: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, reason.to_string())
}

fn unsupported(reason: &str) -> Refusal {
    Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason.into())
}

fn too_large() -> Refusal {
    let reason = format!(
        "its body is over {} MiB; lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
        MAX_BODY_BYTES >> 20
    );
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason)
}
