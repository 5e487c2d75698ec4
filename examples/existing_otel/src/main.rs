//! An HTTP service with its own tracer provider and `tracing-opentelemetry` layer.
//!
//! ```text
//! cargo run          # prints its URL; Enter stops it
//! curl -X POST URL
//! ```

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Router, routing::post};
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::io::AsyncReadExt;
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (turnscope, telemetry) = turnscope::builder().service("helpdesk").build()?;
    let resource = Resource::builder()
        .with_service_name("helpdesk")
        .with_attribute(KeyValue::new("deployment.environment.name", "staging"));
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        // In place of `with_batch_exporter`: spans are now redacted, retried, spooled and counted.
        .with_span_processor(telemetry.span_processor())
        .build();
    let otel = tracing_opentelemetry::layer().with_tracer(provider.tracer("helpdesk"));
    tracing_subscriber::registry()
        .with(turnscope)
        .with(otel.with_filter(LevelFilter::INFO))
        .try_init()?;

    let routes = Router::new().route("/ask", post(ask));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/ask", listener.local_addr()?);
    axum::serve(listener, routes.layer(middleware::from_fn(server_span)))
        .with_graceful_shutdown(async { drop(tokio::io::stdin().read_u8().await) })
        .await?;
    telemetry.shutdown_within(std::time::Duration::from_secs(30))?;
    Ok(())
}

async fn server_span(request: Request, next: Next) -> Response {
    let span = tracing::info_span!("POST /ask", otel.kind = "server");
    let caller = TraceContextPropagator::new().extract(&HeaderExtractor(request.headers()));
    let _ = span.set_parent(caller);
    next.run(request).instrument(span).await
}

async fn ask() -> String {
    let turn = async |_| turnscope::tool("search").trace(|_| query_index()).await;
    let run = async |_| turnscope::turn().trace(turn).await;
    turnscope::run("helpdesk")
        .trace(run)
        .await
        .unwrap_or_else(|error| error.to_string())
}

#[tracing::instrument(fields(db.url = "postgres://app:hunter2@db/articles"))]
async fn query_index() -> std::io::Result<String> {
    Ok("Turn it off and on again.\n".to_owned())
}
