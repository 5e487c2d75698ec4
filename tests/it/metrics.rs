//! Metrics on the application's own meter.

use std::collections::BTreeMap;

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use turnscope::{Usage, model_call, tool};

use crate::support::scratch::{Scratch, call, in_a_turn, traced};

/// For each metric, the value of each series: a sum, or how many durations there were.
fn metrics_of(work: impl FnOnce()) -> BTreeMap<String, Vec<u64>> {
    let exporter = InMemoryMetricExporter::default();
    let provider = SdkMeterProvider::builder()
        .with_periodic_exporter(exporter.clone())
        .build();
    traced(
        Scratch::new()
            .builder()
            .no_events_file()
            .meter(provider.meter("app")),
        || {
            in_a_turn(work);
            provider.force_flush().unwrap();
        },
    );
    let exported = exporter.get_finished_metrics().unwrap();
    let series = |data: &AggregatedMetrics| -> Vec<u64> {
        match data {
            AggregatedMetrics::F64(MetricData::Histogram(data)) => {
                data.data_points().map(|point| point.count()).collect()
            }
            AggregatedMetrics::U64(MetricData::Histogram(data)) => {
                data.data_points().map(|point| point.sum()).collect()
            }
            AggregatedMetrics::U64(MetricData::Sum(data)) => {
                data.data_points().map(|point| point.value()).collect()
            }
            AggregatedMetrics::I64(MetricData::Sum(data)) => data
                .data_points()
                .map(|point| point.value().unsigned_abs())
                .collect(),
            other => panic!("{other:?}"),
        }
    };
    let metrics = exported[0]
        .scope_metrics()
        .flat_map(|scope| scope.metrics());
    let mut metrics: BTreeMap<_, _> = metrics
        .map(|metric| (metric.name().to_owned(), series(metric.data())))
        .collect();
    metrics
        .values_mut()
        .for_each(|series| series.sort_unstable());
    metrics
}

#[test]
fn durations_tokens_errors_and_counts_are_metrics() {
    let metrics = metrics_of(|| {
        model_call("p", "m").trace_blocking(|call| call.usage(Usage::new(30, 4)));
        call("t");
        call("t");
        tool("t")
            .trace_blocking(|_| Err::<(), _>("no"))
            .unwrap_err();
    });
    for (name, series) in [
        ("gen_ai.invoke_agent.duration", &[1][..]),
        ("gen_ai.client.operation.duration", &[1]),
        ("gen_ai.client.token.usage", &[4, 30]),
        ("gen_ai.execute_tool.duration", &[1, 2]),
        ("turnscope.tool.calls", &[1, 2]),
        ("turnscope.tools.distinct", &[1]),
        ("turnscope.file.absences", &[0]),
    ] {
        assert_eq!(metrics[name], series, "{name}");
    }
}

#[test]
fn invented_tool_names_do_not_make_endless_series() {
    let calls =
        &metrics_of(|| (0..500).for_each(|n| call(&format!("tool-{n}"))))["turnscope.tool.calls"];
    assert_eq!((calls.len(), calls.last()), (101, Some(&400)));
}
