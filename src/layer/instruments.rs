//! Durations, tokens and errors as metrics.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

use crate::events::Side;
use crate::keys;
use crate::record::{Detail, Ending, ModelCallRecord, ToolCallRecord};
use crate::sync::lock;

/// How many values one label may take. Later ones become `_OTHER`.
const MAX_LABEL_VALUES: usize = 100;
const MCP_BUCKETS: [f64; 14] = [
    0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0,
];

pub(crate) struct Instruments {
    run_duration: Histogram<f64>,
    model_duration: Histogram<f64>,
    first_chunk: Histogram<f64>,
    tokens: Histogram<u64>,
    tool_duration: Histogram<f64>,
    tool_calls: Counter<u64>,
    mcp_client_duration: Histogram<f64>,
    mcp_server_duration: Histogram<f64>,
    label_values: Mutex<HashMap<&'static str, HashSet<Arc<str>>>>,
}

fn geometric(first: f64, factor: f64, count: i32) -> Vec<f64> {
    (0..count).map(|step| first * factor.powi(step)).collect()
}

impl Instruments {
    pub(crate) fn new(meter: &Meter) -> Self {
        let seconds = |name, buckets| {
            meter
                .f64_histogram(name)
                .with_unit("s")
                .with_boundaries(buckets)
                .build()
        };
        Self {
            run_duration: seconds("gen_ai.invoke_agent.duration", geometric(0.1, 2.0, 13)),
            model_duration: seconds("gen_ai.client.operation.duration", geometric(0.01, 2.0, 14)),
            first_chunk: seconds(
                "gen_ai.client.operation.time_to_first_chunk",
                geometric(0.01, 2.0, 14),
            ),
            tokens: meter
                .u64_histogram("gen_ai.client.token.usage")
                .with_unit("{token}")
                .with_boundaries(geometric(1.0, 4.0, 14))
                .build(),
            tool_duration: seconds("gen_ai.execute_tool.duration", geometric(0.01, 2.0, 14)),
            tool_calls: meter
                .u64_counter("turnscope.tool.calls")
                .with_unit("{call}")
                .build(),
            mcp_client_duration: seconds("mcp.client.operation.duration", MCP_BUCKETS.to_vec()),
            mcp_server_duration: seconds("mcp.server.operation.duration", MCP_BUCKETS.to_vec()),
            label_values: Mutex::default(),
        }
    }

    pub(super) fn record(&self, detail: &Detail, ending: &Ending) {
        let (seconds, error) = (
            ending.took.as_secs_f64(),
            (keys::ERROR_TYPE, ending.error_type.as_deref()),
        );
        match detail {
            Detail::Run(run) => self.run_duration.record(
                seconds,
                &self.labels([(keys::AGENT_NAME, Some(&run.agent)), error]),
            ),
            Detail::Turn | Detail::Wait(_) | Detail::Evaluation(_) | Detail::Application(_) => {}
            Detail::ModelCall(model) => self.model(model, ending),
            Detail::ToolCall(tool) => self.tool(tool, ending),
            Detail::Request(request) => self.mcp(
                request.side,
                [(keys::MCP_METHOD, Some(&request.method)), error],
                seconds,
            ),
        }
    }

    fn model(&self, model: &ModelCallRecord, ending: &Ending) {
        let operation = (keys::OPERATION, Some(keys::CHAT));
        let (provider, name) = (
            (keys::PROVIDER, model.provider.as_deref()),
            (keys::REQUEST_MODEL, model.model.as_deref()),
        );
        let with = |label| self.labels([operation, provider, name, label]);
        self.model_duration.record(
            ending.took.as_secs_f64(),
            &with((keys::ERROR_TYPE, ending.error_type.as_deref())),
        );
        if let Some(ms) = model.first_chunk_ms {
            self.first_chunk
                .record(ms / 1000.0, &self.labels([operation, provider, name]));
        }
        for (kind, tokens) in [("input", model.usage.input), ("output", model.usage.output)] {
            if let Some(tokens) = tokens {
                self.tokens
                    .record(tokens, &with((keys::TOKEN_TYPE, Some(kind))));
            }
        }
    }

    fn tool(&self, tool: &ToolCallRecord, ending: &Ending) {
        let (name, error) = (
            (keys::TOOL_NAME, Some(tool.name.as_str())),
            (keys::ERROR_TYPE, ending.error_type.as_deref()),
        );
        let seconds = ending.took.as_secs_f64();
        self.mcp(
            tool.side,
            [(keys::MCP_METHOD, Some(keys::TOOLS_CALL)), name, error],
            seconds,
        );
        // A call counts once, on its outermost side.
        if tool.call_id.is_none() {
            let outcome = (keys::OUTCOME, ending.outcome.channel().or(Some("ok")));
            self.tool_duration
                .record(seconds, &self.labels([name, error]));
            self.tool_calls.add(
                1,
                &self.labels([name, (keys::SERVER, tool.server.as_deref()), outcome]),
            );
        }
    }

    fn mcp<const N: usize>(
        &self,
        side: Option<Side>,
        labels: [(&'static str, Option<&str>); N],
        seconds: f64,
    ) {
        match side {
            Some(Side::Server) => self
                .mcp_server_duration
                .record(seconds, &self.labels(labels)),
            Some(Side::Client | Side::Proxy) => self
                .mcp_client_duration
                .record(seconds, &self.labels(labels)),
            None => {}
        }
    }

    fn labels<const N: usize>(&self, labels: [(&'static str, Option<&str>); N]) -> Vec<KeyValue> {
        let mut seen = lock(&self.label_values);
        let mut bounded = |key, value: &str| {
            let values = seen.entry(key).or_default();
            if values.len() < MAX_LABEL_VALUES && !values.contains(value) {
                values.insert(value.into());
            }
            values.get(value).map_or_else(
                || KeyValue::new(key, "_OTHER"),
                |value| KeyValue::new(key, Arc::clone(value)),
            )
        };
        labels
            .into_iter()
            .filter_map(|(key, value)| Some(bounded(key, value?)))
            .collect()
    }
}
