//! Where metrics go, and the health counts as metrics.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{PeriodicReader, SdkMeterProvider};

use super::settings::{ExportSettings, MetricsSink};
use super::shutdown::counts;
use super::telemetry::Telemetry;
use crate::health::{AlertKind, Counts};
use crate::keys;
use crate::layer::Instruments;
use crate::record::scope;

/// The meter to record on, with its provider if that is ours to shut down.
pub(super) fn meter(
    sink: MetricsSink,
    export: Option<&ExportSettings>,
    resource: &Resource,
    writer: &str,
) -> Option<(Meter, Option<SdkMeterProvider>)> {
    let interval = match sink {
        MetricsSink::Nowhere => return None,
        MetricsSink::ToMeter(meter) => return Some((meter, None)),
        MetricsSink::OverOtlp { interval } => interval,
    };
    let reader = PeriodicReader::builder(export?.metric_exporter()?)
        .with_interval(interval)
        .build();
    // Without an instance id, the counters of two processes would overwrite each other.
    let resource = Resource::builder_empty()
        .with_attribute(KeyValue::new("service.instance.id", writer.to_owned()))
        .with_attributes(
            resource
                .iter()
                .map(|(key, value)| KeyValue::new(key.clone(), value.clone())),
        );
    let provider = SdkMeterProvider::builder()
        .with_resource(resource.build())
        .with_reader(reader)
        .build();
    Some((provider.meter_with_scope(scope()), Some(provider)))
}

struct Health {
    counts: Counts,
    active_runs: u64,
    export_failing: bool,
}

type Reading = (&'static str, &'static str, fn(&Health) -> u64);

const COUNTERS: [Reading; 6] = [
    ("turnscope.spans.ended", "{span}", |health| {
        health.counts.spans.ended
    }),
    ("turnscope.spans.recovered", "{span}", |health| {
        health.counts.spans.recovered
    }),
    ("turnscope.spans.dropped", "{span}", |health| {
        health.counts.spans.dropped
    }),
    ("turnscope.rows.lost", "{row}", |health| {
        health.counts.rows_lost
    }),
    ("turnscope.file.absences", "{absence}", |health| {
        health.counts.file_absences
    }),
    ("turnscope.redactions", "{redaction}", |health| {
        health.counts.redactions
    }),
];

const LEVELS: [Reading; 5] = [
    ("otel.sdk.processor.span.queue.size", "{span}", |health| {
        health.counts.spans.pending
    }),
    ("turnscope.spans.spooled", "{span}", |health| {
        health.counts.spans.spooled
    }),
    ("turnscope.tools.distinct", "{tool}", |health| {
        health.counts.distinct_tools
    }),
    ("turnscope.runs.active", "{run}", |health| {
        health.active_runs
    }),
    ("turnscope.export.failing", "{incident}", |health| {
        health.export_failing.into()
    }),
];

pub(super) fn observe(meter: &Meter, telemetry: &Telemetry) {
    let _ = telemetry
        .tracker
        .recorder
        .instruments
        .set(Instruments::new(meter));
    // Weak, because the application's meter keeps its callbacks for good.
    let (tracker, delivery) = (
        Arc::downgrade(&telemetry.tracker),
        telemetry.delivery.as_ref().map(Arc::downgrade),
    );
    let health = move || {
        let (tracker, delivery) = (
            tracker.upgrade()?,
            delivery.as_ref().and_then(|delivery| delivery.upgrade()),
        );
        Some(Health {
            counts: counts(&tracker.recorder, delivery.as_deref()),
            active_runs: tracker.active_runs(),
            export_failing: tracker.recorder.alerts.is_open(AlertKind::ExportFailing),
        })
    };
    for (name, unit, read) in COUNTERS {
        let health = health.clone();
        let counter = meter.u64_observable_counter(name).with_unit(unit);
        counter
            .with_callback(move |counter| {
                health()
                    .iter()
                    .for_each(|health| counter.observe(read(health), &[]))
            })
            .build();
    }
    for (name, unit, read) in LEVELS {
        let health = health.clone();
        let level = meter.i64_observable_up_down_counter(name).with_unit(unit);
        level
            .with_callback(move |level| {
                health()
                    .iter()
                    .for_each(|health| level.observe(read(health).cast_signed(), &[]))
            })
            .build();
    }
    let exported = meter
        .u64_observable_counter("otel.sdk.exporter.span.exported")
        .with_unit("{span}");
    exported
        .with_callback(move |counter| {
            if let Some(Health { counts, .. }) = health() {
                counter.observe(counts.spans.delivered, &[]);
                counter.observe(
                    counts.spans.rejected,
                    &[KeyValue::new(keys::ERROR_TYPE, "rejected")],
                );
            }
        })
        .build();
}
