//! Stands between clients and one Streamable HTTP server.

mod reply;
mod request;
mod sse;
mod upstream;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use turnscope::{AlertKind, Outcome};

use self::reply::ReplyBody;
use self::request::RequestBody;
use self::upstream::Upstream;
use super::args::ProxyArgs;
use super::os;
use super::recording::Recording;
use crate::proxy::tap::Tap;

type Reply = Response<Either<ReplyBody, Full<Bytes>>>;

pub(super) fn run(args: &ProxyArgs, listen: SocketAddr, url: &str) -> anyhow::Result<ExitCode> {
    os::raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let upstream = Upstream::new(url).context("bad --upstream")?;
    let listener = runtime.block_on(TcpListener::bind(listen));
    let listener = listener.with_context(|| format!("cannot listen on {listen}"))?;
    let recording = Recording::start(args, upstream.host())?;
    let proxy = Arc::new(Proxy {
        upstream,
        tap: recording.tap.clone(),
        loopback_only: listen.ip().is_loopback(),
        overloaded: Once::new(),
    });
    runtime.block_on(async {
        let stop = os::stop_signal()?;
        // The URL leaves out the upstream's path, where some hosted servers keep their key.
        eprintln!("turnscope: listening on http://{}/", listener.local_addr()?);
        tokio::spawn(expire_calls(proxy.tap.clone()));
        tokio::spawn(accept(listener, proxy));
        stop.await;
        anyhow::Ok(())
    })?;
    recording.finish(Outcome::Disconnected, None);
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

async fn expire_calls(tap: Tap) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        tap.expire(Instant::now());
    }
}

async fn accept(listener: TcpListener, proxy: Arc<Proxy>) {
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                proxy.note_overload(&error);
                // The client waits in the backlog until a connection closes.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let _ = client.set_nodelay(true);
        let proxy = Arc::clone(&proxy);
        let service = service_fn(move |request| {
            let proxy = Arc::clone(&proxy);
            async move { Ok::<_, Infallible>(proxy.exchange(request).await) }
        });
        let mut server = http1::Builder::new();
        server.preserve_header_case(true).auto_date_header(false);
        tokio::spawn(server.serve_connection(TokioIo::new(client), service));
    }
}

struct Proxy {
    upstream: Upstream,
    tap: Tap,
    loopback_only: bool,
    overloaded: Once,
}

impl Proxy {
    /// Says whether the error is the proxy's own lack of resources, and alerts the first time.
    fn note_overload(&self, error: &std::io::Error) -> bool {
        let is_ours = os::is_out_of_resources(error);
        if is_ours {
            self.overloaded.call_once(|| {
                let message = format!(
                    "the proxy cannot open another connection: {error}. \
                     Raise its hard limit, which `ulimit -Hn` shows"
                );
                self.tap.alert(AlertKind::ProxyOverloaded, message);
            });
        }
        is_ours
    }

    /// Dropped when the client goes away, which also drops the connection to the upstream.
    async fn exchange(&self, request: Request<Incoming>) -> Reply {
        // The upstream sees its own name as `Host`, so its guard against DNS rebinding moves here.
        if self.loopback_only && !request.headers().get(HOST).is_none_or(is_loopback) {
            return refuse(
                StatusCode::FORBIDDEN,
                "the Host header is not a loopback name",
            );
        }
        if request.method() == Method::CONNECT {
            return refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                "this proxy opens no tunnels",
            );
        }
        let (mut head, body) = request.into_parts();
        let mut exchange = self.tap.http(&head);
        let Ok(body) = RequestBody::trace(body, &exchange).await else {
            return refuse(StatusCode::BAD_REQUEST, "the request's body broke off");
        };
        if let Some((length, header)) = body.length().zip(head.headers.get_mut(CONTENT_LENGTH)) {
            *header = length.into();
        }
        reply::accept_only_readable_codings(&mut head.headers);
        match self.upstream.send(head, body).await {
            Ok(reply) => {
                let (head, body) = reply.into_parts();
                let body = ReplyBody::new(&head, body, exchange);
                Response::from_parts(head, Either::Left(body))
            }
            Err(error) => {
                let mut causes = error.chain().filter_map(|cause| cause.downcast_ref());
                if causes.any(|cause| self.note_overload(cause)) {
                    exchange.failed_in_proxy();
                    return refuse(StatusCode::SERVICE_UNAVAILABLE, "too many connections");
                }
                exchange.close(Outcome::Disconnected);
                let reason = format!("no reply from the upstream: {error:#}");
                refuse(StatusCode::BAD_GATEWAY, &reason)
            }
        }
    }
}

fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn refuse(status: StatusCode, reason: &str) -> Reply {
    let body = Full::from(format!("turnscope proxy: {reason}\n"));
    let mut reply = Response::new(Either::Right(body));
    *reply.status_mut() = status;
    let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(CONTENT_TYPE, plain_text);
    reply
}
