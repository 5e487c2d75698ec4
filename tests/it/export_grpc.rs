//! OTLP over gRPC has the same retries, spool and count as over HTTP.

#![cfg(feature = "grpc")]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use tempfile::tempdir;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Code, Request, Response, Status};
use turnscope::AlertKind::{ExportFailing, ExportRecovered, SpansRejected};
use turnscope::{Export, Protocol};

use crate::support::authority::{Authority, pem};
use crate::support::collector::{Collector, decode};
use crate::support::exporting::{Agent, PATIENCE, to};

/// Each reply is a number of rejected spans, or a failure.
#[derive(Default)]
struct Script {
    replies: Mutex<VecDeque<Result<i64, Status>>>,
    spans: Mutex<usize>,
}

#[tonic::async_trait]
impl TraceService for Script {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        if request
            .metadata()
            .get("x-key")
            .is_none_or(|key| key != "right")
        {
            return Err(Status::unauthenticated("who?"));
        }
        let rejected_spans = self.replies.lock().unwrap().pop_front().unwrap_or(Ok(0))?;
        *self.spans.lock().unwrap() += decode(&request.get_ref().encode_to_vec()).len();
        let partial = ExportTracePartialSuccess {
            rejected_spans,
            ..Default::default()
        };
        Ok(Response::new(ExportTraceServiceResponse {
            partial_success: Some(partial),
        }))
    }
}

struct GrpcCollector {
    script: Arc<Script>,
    export: Export,
    _runtime: tokio::runtime::Runtime,
}

/// It takes requests of up to 100 kB.
fn collector(
    replies: impl Into<VecDeque<Result<i64, Status>>>,
    tls: Option<ServerTlsConfig>,
) -> GrpcCollector {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let incoming =
        runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap() });
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", incoming.local_addr().unwrap());
    let script = Arc::new(Script {
        replies: Mutex::new(replies.into()),
        ..Script::default()
    });
    let service = TraceServiceServer::from_arc(script.clone())
        .accept_compressed(tonic::codec::CompressionEncoding::Gzip)
        .max_decoding_message_size(100_000);
    let mut server = tls.map_or_else(Server::builder, |tls| {
        Server::builder().tls_config(tls).unwrap()
    });
    runtime.spawn(server.add_service(service).serve_with_incoming(incoming));
    let export = Export::new()
        .protocol(Protocol::Grpc)
        .endpoint(url)
        .header("x-key", "right");
    GrpcCollector {
        script,
        export,
        _runtime: runtime,
    }
}

#[test]
fn spans_go_over_grpc_with_gzip_and_mutual_tls() {
    let (authority, folder) = (Authority::new(), tempdir().unwrap());
    let ((chain, key), (client_chain, client_key)) =
        (authority.issue("server"), authority.issue("client"));
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(pem(chain), pem(key)))
        .client_ca_root(Certificate::from_pem(pem(authority.root())));
    let collector = collector([], Some(tls));
    let export = collector
        .export
        .gzip(true)
        .certificate(authority.root())
        .client_certificate(client_chain, client_key);
    let agent = Agent::start(folder.path(), export);
    agent.call_tools(5);
    assert_eq!(
        (
            agent.flush(PATIENCE).delivered,
            *collector.script.spans.lock().unwrap()
        ),
        (5, 5)
    );
}

#[test]
fn retryable_codes_are_retried_and_retry_info_is_obeyed() {
    // A `google.rpc.Status` whose one detail is a `RetryInfo` of one second.
    let details =
        b"\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x01";
    let throttled = Status::with_details(Code::ResourceExhausted, "slow down", details[..].into());
    let (collector, folder) = (
        collector([Err(Status::unavailable("")), Err(throttled)], None),
        tempdir().unwrap(),
    );
    let (mut agent, start) = (
        Agent::start(folder.path(), collector.export),
        Instant::now(),
    );
    agent.call_tools(5);
    assert_eq!(agent.shutdown_within(PATIENCE).delivered, 5);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(agent.alert_kinds(), [ExportFailing, ExportRecovered]);
}

#[test]
fn final_codes_partial_success_and_a_huge_span_are_counted_and_not_retried() {
    let replies = [
        Err(Status::invalid_argument("no")),
        Err(Status::resource_exhausted("quota")),
        Ok(2),
    ];
    let (collector, folder) = (collector(replies, None), tempdir().unwrap());
    let agent = Agent::start(folder.path(), collector.export);
    for rejected in [5, 5, 7] {
        agent.call_tools(5);
        assert_eq!(agent.flush(PATIENCE).rejected, rejected);
    }
    agent.call_tools(20);
    agent.end_huge_span(200_000);
    let counts = agent.flush(PATIENCE);
    assert_eq!((counts.rejected, counts.delivered), (8, 23));
    assert_eq!(counts.spooled, 5, "a spent quota is no fault of the spans");
    agent.alert(SpansRejected);
}

#[test]
fn a_wrong_key_keeps_the_spans_for_the_right_one() {
    let (collector, folder) = (collector([], None), tempdir().unwrap());
    let mut agent = Agent::start(
        folder.path(),
        collector.export.clone().header("x-key", "wrong"),
    );
    agent.call_tools(5);
    assert!(agent.alert(ExportFailing).message.contains("check the key"));
    assert_eq!(agent.shutdown().spooled, 5);
    assert_eq!(
        Agent::start(folder.path(), collector.export)
            .flush(PATIENCE)
            .delivered,
        5
    );
}

#[test]
fn a_closed_port_or_the_wrong_protocol_loses_nothing_and_names_the_fix() {
    let (down, http, grpc) = (Collector::down(), Collector::start(), collector([], None));
    for (export, words) in [
        (to(&down).protocol(Protocol::Grpc), "connection refused"),
        (
            to(&http).protocol(Protocol::Grpc),
            "gRPC port (usually 4317)",
        ),
        (
            grpc.export.protocol(Protocol::HttpProtobuf),
            "HTTP port (usually 4318)",
        ),
    ] {
        let folder = tempdir().unwrap();
        let mut agent = Agent::start(folder.path(), export);
        agent.call_tools(5);
        assert_eq!(agent.shutdown().spooled, 5);
        let alert = agent.alert(ExportFailing);
        assert!(alert.message.contains(words), "{alert}");
    }
}

#[test]
#[ignore = "needs Jaeger"]
fn peer_real_jaeger_takes_grpc_and_a_batch_beyond_its_limit_is_split() {
    let url = std::env::var("TURNSCOPE_TEST_JAEGER_GRPC").expect("TURNSCOPE_TEST_JAEGER_GRPC");
    let folder = tempdir().unwrap();
    let agent = Agent::start(
        folder.path(),
        Export::new().protocol(Protocol::Grpc).endpoint(url),
    );
    agent.call_tools(9);
    agent.end_huge_span(5 << 20);
    let counts = agent.flush(PATIENCE);
    assert_eq!((counts.delivered, counts.rejected), (9, 1));
}
