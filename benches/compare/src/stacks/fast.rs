//! fastrace, through its own span API. Its attributes are all strings.

use std::borrow::Cow;
use std::hint::black_box;

use anyhow::Result;
use fastrace::collector::Config;
use fastrace::prelude::*;
use fastrace_opentelemetry::OpenTelemetryReporter;
use opentelemetry::InstrumentationScope;
use opentelemetry_sdk::Resource;

use super::{CALL_ID, Payload, Running, TOOLS, TURNS, exporter, size};

type Text = Cow<'static, str>;

pub fn start() -> Result<Running> {
    let scope = InstrumentationScope::builder("bench").build();
    let reporter =
        OpenTelemetryReporter::new(exporter()?, Cow::Owned(Resource::builder().build()), scope);
    fastrace::set_reporter(reporter, Config::default());
    let stop = || {
        fastrace::flush();
        Ok(())
    };
    Ok(Running {
        run,
        stop: Box::new(stop),
    })
}

fn run(payload: &Payload) {
    let tenant = || ("turnscope.tenant", Text::from("acme"));
    let run = Span::root("agent.run", SpanContext::random()).with_properties(|| {
        [
            tenant(),
            ("gen_ai.operation.name", "invoke_agent".into()),
            ("gen_ai.agent.name", "reviewer".into()),
            (
                "turnscope.run.id",
                format!("{:016x}", fastrand::u64(..)).into(),
            ),
            ("turnscope.outcome", "ok".into()),
        ]
    });
    let _run = run.set_local_parent();
    for turn in 0..TURNS {
        let _turn = LocalSpan::enter_with_local_parent("agent.turn")
            .with_properties(|| [tenant(), ("turnscope.turn", turn.to_string().into())]);
        drop(
            LocalSpan::enter_with_local_parent("agent.model_call").with_properties(|| {
                [
                    tenant(),
                    ("span.kind", "client".into()),
                    ("gen_ai.operation.name", "chat".into()),
                    ("gen_ai.provider.name", "openai".into()),
                    ("gen_ai.request.model", "gpt-5".into()),
                    ("gen_ai.response.finish_reasons", "tool_calls".into()),
                    ("gen_ai.usage.input_tokens", 1200.to_string().into()),
                    ("gen_ai.usage.output_tokens", 300.to_string().into()),
                ]
            }),
        );
        for name in TOOLS {
            let _tool = LocalSpan::enter_with_local_parent(["tool.", name].concat())
                .with_properties(|| {
                    [
                        tenant(),
                        ("span.kind", "client".into()),
                        ("gen_ai.operation.name", "execute_tool".into()),
                        ("gen_ai.tool.name", name.into()),
                        ("gen_ai.tool.call.id", CALL_ID.into()),
                        ("mcp.method.name", "tools/call".into()),
                        ("turnscope.server", "files".into()),
                        ("turnscope.attempt", "1".into()),
                        (
                            "turnscope.bytes_in",
                            size(&payload.arguments).to_string().into(),
                        ),
                        (
                            "turnscope.bytes_out",
                            size(&payload.result).to_string().into(),
                        ),
                        ("turnscope.outcome", "ok".into()),
                    ]
                });
            black_box(
                SpanContext::current_local_parent().map(|context| context.encode_w3c_traceparent()),
            );
        }
    }
}
