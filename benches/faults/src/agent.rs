//! The process under test: the same runs on either stack, with default settings.

use std::time::{Duration, Instant};

use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::info_span;
use tracing_subscriber::prelude::*;
use turnscope::Usage;

/// One run, and four turns that each have a model call and three tool calls.
pub const SPANS_IN_A_RUN: usize = 21;

/// Prints a line when each run has ended, and last what shutdown returned and how long it took.
pub fn main(stack: &str, runs: usize, pause: Duration) {
    let (one_run, shutdown): (fn(), Box<dyn FnOnce() -> bool>) = if stack == "stock" {
        let provider = stock_provider();
        (stock_run, Box::new(move || provider.shutdown().is_ok()))
    } else {
        let telemetry = turnscope::init().unwrap();
        (turnscope_run, Box::new(|| telemetry.shutdown().is_ok()))
    };
    for _ in 0..runs {
        one_run();
        if !pause.is_zero() {
            println!("ran");
            std::thread::sleep(pause);
        }
    }
    let start = Instant::now();
    let verdict = if shutdown() { "Ok" } else { "Err" };
    println!("{verdict} in {:.1} s", start.elapsed().as_secs_f64());
}

fn turnscope_run() {
    let turn = || {
        turnscope::model_call("openai", "gpt")
            .trace_blocking(|call| call.usage(Usage::new(1200, 300)));
        for _ in 0..3 {
            turnscope::tool("Read")
                .server("files")
                .arguments("src/lib.rs")
                .trace_blocking(|call| call.result("text"));
        }
    };
    turnscope::run("agent")
        .trace_blocking(|_| (0..4).for_each(|_| turnscope::turn().trace_blocking(|_| turn())));
}

fn stock_run() {
    let _run = info_span!("agent.run", gen_ai.agent.name = "agent").entered();
    for turn in 0..4 {
        let _turn = info_span!("agent.turn", turn).entered();
        info_span!(
            "agent.model_call",
            provider = "openai",
            model = "gpt",
            input_tokens = 1200,
            output_tokens = 300
        )
        .in_scope(|| ());
        for _ in 0..3 {
            info_span!(
                "tool.Read",
                tool = "Read",
                server = "files",
                bytes_in = 12,
                bytes_out = 6
            )
            .in_scope(|| ());
        }
    }
}

fn stock_provider() -> SdkTracerProvider {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(10)));
    let client = Blocking(config.build().new_agent());
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(client)
        .build()
        .unwrap();
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("agent"));
    tracing_subscriber::registry().with(layer).init();
    provider
}

/// Stands in for the exporter's blocking reqwest client, with the same time-out.
#[derive(Debug)]
struct Blocking(ureq::Agent);

#[async_trait::async_trait]
impl HttpClient for Blocking {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let (head, mut body) = self.0.run(request.map(Vec::from))?.into_parts();
        Ok(http::Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
