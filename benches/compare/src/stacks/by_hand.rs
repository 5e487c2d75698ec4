//! `tracing-opentelemetry` wired by hand, and logfire, which takes the same `tracing` spans.

use std::hint::black_box;

use anyhow::Result;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use tracing::field::Empty;
use tracing::info_span;
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use super::{CALL_ID, Payload, Running, TOOLS, TURNS, exporter, size};

/// With the default queue of 2,048, the peers would drop most spans and not do the same job.
fn processor() -> Result<BatchSpanProcessor> {
    let config = BatchConfigBuilder::default()
        .with_max_queue_size(1 << 16)
        .build();
    Ok(BatchSpanProcessor::builder(exporter()?)
        .with_batch_config(config)
        .build())
}

pub fn start(tuned: bool, with_file: bool) -> Result<Running> {
    let provider = SdkTracerProvider::builder()
        .with_span_processor(processor()?)
        .build();
    let otel = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("bench"))
        .with_threads(!tuned)
        .with_location(!tuned)
        .with_target(!tuned)
        .with_tracked_inactivity(!tuned);
    let subscriber = tracing_subscriber::registry().with(otel);
    let appender = if with_file {
        let (writer, appender) = NonBlockingBuilder::default()
            .lossy(false)
            .finish(std::fs::File::create("events.jsonl")?);
        let json = tracing_subscriber::fmt::layer()
            .json()
            .with_span_events(FmtSpan::CLOSE)
            .with_span_list(!tuned)
            .with_writer(writer);
        subscriber
            .with(json.with_filter(filter_fn(|metadata| metadata.name() == "tool")))
            .init();
        Some(appender)
    } else {
        subscriber.init();
        None
    };
    let stop = move || {
        drop(appender);
        Ok(provider.shutdown()?)
    };
    Ok(Running {
        run,
        stop: Box::new(stop),
    })
}

pub fn start_logfire() -> Result<Running> {
    let configured = logfire::configure()
        .send_to_logfire(false)
        .with_console(None);
    let logfire = configured
        .with_additional_span_processor(processor()?)
        .finish()?;
    Ok(Running {
        run,
        stop: Box::new(move || Ok(logfire.shutdown()?)),
    })
}

fn run(payload: &Payload) {
    let run_id = format!("{:016x}", fastrand::u64(..));
    let run = info_span!(
        "agent.run",
        turnscope.tenant = "acme",
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = "reviewer",
        turnscope.run.id = run_id,
        turnscope.outcome = "ok",
    );
    let _run = run.enter();
    for turn in 0..TURNS {
        let _turn = info_span!(
            "agent.turn",
            turnscope.tenant = "acme",
            turnscope.turn = turn
        )
        .entered();
        let model = info_span!(
            "agent.model_call",
            otel.kind = "client",
            turnscope.tenant = "acme",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = "openai",
            gen_ai.request.model = "gpt-5",
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        model.in_scope(|| {
            tracing::record_all!(
                model,
                gen_ai.response.finish_reasons = "tool_calls",
                gen_ai.usage.input_tokens = 1200,
                gen_ai.usage.output_tokens = 300
            );
        });
        drop(model);
        TOOLS.into_iter().for_each(|name| tool(name, payload));
    }
}

fn tool(name: &str, payload: &Payload) {
    let span = info_span!(
        "tool",
        otel.name = ["tool.", name].concat(),
        otel.kind = "client",
        turnscope.tenant = "acme",
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = CALL_ID,
        mcp.method.name = "tools/call",
        turnscope.server = "files",
        turnscope.attempt = 1,
        turnscope.bytes_in = size(&payload.arguments),
        turnscope.bytes_out = Empty,
        turnscope.outcome = Empty,
    );
    let _entered = span.enter();
    black_box(opentelemetry::Context::map_current(|context| {
        let span = context.span();
        format!(
            "00-{}-{}-01",
            span.span_context().trace_id(),
            span.span_context().span_id()
        )
    }));
    payload.application_work();
    tracing::record_all!(
        span,
        turnscope.bytes_out = size(&payload.result),
        turnscope.outcome = "ok"
    );
}
