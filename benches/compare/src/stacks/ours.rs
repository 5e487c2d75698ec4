//! turnscope.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use tracing_subscriber::prelude::*;
use turnscope::{Builder, Usage};

use super::{CALL_ID, Payload, Running, TOOLS, TURNS};

pub fn start(builder: Builder) -> Result<Running> {
    let (layer, telemetry) = builder.build()?;
    tracing_subscriber::registry().with(layer).init();
    Ok(Running {
        run,
        stop: Box::new(|| {
            Ok(telemetry
                .shutdown_within(Duration::from_secs(120))
                .map(drop)?)
        }),
    })
}

pub fn run(payload: &Payload) {
    turnscope::run("reviewer")
        .tenant("acme")
        .trace_blocking(|_| {
            for _ in 0..TURNS {
                turnscope::turn().trace_blocking(|_| {
                    turnscope::model_call("openai", "gpt-5").trace_blocking(|call| {
                        call.usage(Usage::new(1200, 300));
                        call.finish_reason("tool_calls");
                    });
                    for name in TOOLS {
                        let tool = turnscope::tool(name)
                            .server("files")
                            .tool_call_id(CALL_ID)
                            .arguments(&payload.arguments);
                        let _ = tool.trace_blocking(|_| {
                            black_box(turnscope::trace_env().next());
                            payload.application_work();
                            Ok::<_, &str>(&payload.result)
                        });
                    }
                });
            }
        });
}
