//! A call through rmcp's client and server over an in-memory pipe, bare and wrapped.

use std::time::Instant;

use anyhow::Result;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::clock::{process_cpu_ns, quantile};
use crate::rounds::{Figures, SPANS, figures, measure};
use crate::stacks::Payload;
use crate::{Options, case};

pub fn compare(options: &Options) -> Result<()> {
    let sizes = [
        ("100 B", 100, 5000),
        ("100 KB", 100_000, 300),
        ("10 MB", 10_000_000, 3),
    ];
    let mut cases = Vec::new();
    for (size, bytes, calls) in sizes {
        cases.push(case!(format!("bare, {size}") => "wrappers", options.size(calls), bytes));
        cases.push(case!(format!("bare with trace keys, {size}") => "wrappers", options.size(calls), bytes, "--trace-keys"));
        cases.push(case!(format!("wrapped, {size}") => "wrappers", options.size(calls), bytes, "--wrapped"));
    }
    let medians = measure(&cases, options.rounds.min(5))?;
    medians.print("A call through rmcp, with client and server both wrapped");
    for (size, ..) in sizes {
        medians.print_ratio(
            "p50 µs",
            &format!("wrapped, {size}"),
            &format!("bare, {size}"),
            (size == "100 B").then_some(1.8),
        );
    }
    Ok(())
}

struct Echo;

impl ServerHandler for Echo {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text = request
            .arguments
            .as_ref()
            .and_then(|arguments| arguments["text"].as_str());
        Ok(CallToolResult::success(vec![ContentBlock::text(text.unwrap_or_default())]).into())
    }
}

#[derive(clap::Args)]
pub struct Worker {
    calls: usize,
    payload_bytes: usize,
    #[arg(long)]
    wrapped: bool,
    /// Shows what rmcp itself spends on carrying a context
    #[arg(long)]
    trace_keys: bool,
}

impl Worker {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<Figures> {
        let (near, far) = tokio::io::duplex(1 << 16);
        if !self.wrapped {
            let (client, _server) = tokio::join!(().serve(near), Echo.serve(far));
            let client = client?;
            return self
                .time(async |params| client.call_tool(params).await, || Ok(0))
                .await;
        }
        let telemetry = turnscope::init()?;
        let (client, _server) = tokio::join!(
            ().serve(near),
            turnscope::mcp::server("echo", Echo).serve(far)
        );
        let client = turnscope::mcp::client("echo", client?);
        self.time(
            async |params| client.call_tool(params).await,
            || Ok(telemetry.shutdown()?.spans.delivered),
        )
        .await
    }

    async fn time(
        &self,
        call: impl AsyncFn(CallToolRequestParams) -> Result<CallToolResult, rmcp::ServiceError>,
        stop: impl FnOnce() -> Result<u64>,
    ) -> Result<Figures> {
        let mut params = CallToolRequestParams::new("echo");
        params.arguments = Payload::new(self.payload_bytes)
            .arguments
            .as_object()
            .cloned();
        if self.trace_keys {
            let meta = params.meta.get_or_insert_default();
            meta.set_traceparent(format!("00-{:032x}-{:016x}-01", 1, 1));
            meta.set_tracestate(format!("turnscope=p:{0:016x};c:{0:016x};f:{0:012x}", 1));
        }
        let (mut micros, before) = (Vec::new(), process_cpu_ns());
        for _ in 0..self.calls {
            let (params, start) = (params.clone(), Instant::now());
            call(params).await?;
            micros.push(start.elapsed().as_secs_f64() * 1e6);
        }
        let spans = stop()? as f64;
        let cpu = (process_cpu_ns() - before) / 1000.0 / self.calls as f64;
        Ok(figures([
            ("p50 µs", quantile(&mut micros, 0.5)),
            ("process µs/call", cpu),
            (SPANS, spans),
        ]))
    }
}
