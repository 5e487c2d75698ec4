//! What only the crate can arrange: another default endpoint, and a packer that is held up.

use std::path::Path;

use opentelemetry_sdk::testing::trace::new_test_export_span_data;

use super::*;
use crate::export::batch::Batch;
use crate::health::Callback;
use crate::{Alert, AlertKind, Export};

#[path = "../../../tests/it/support/collector.rs"]
mod collector;

use collector::{Collector, Reply};

fn unscrubbed(resource: &Resource, spans: Vec<Ended>) -> Batch {
    let unwrap = |ended| match ended {
        Ended::Span(span) => *span,
        Ended::Record(record) => record.into_span(crate::record::scope()),
    };
    Batch::encode(resource, spans.into_iter().map(unwrap))
}

fn resolve(export: Export, folder: &Path) -> ExportSettings {
    let builder = crate::builder().without_process_env().export(export);
    let settings = builder.events_file(folder.join("events.jsonl")).resolve();
    settings.unwrap().export.unwrap()
}

fn on_default_endpoint(collector: &Collector, folder: &Path) -> (Delivery, Arc<Mutex<Vec<Alert>>>) {
    let mut settings = resolve(Export::new(), folder);
    assert_eq!(
        settings.traces.endpoint.to_string(),
        "http://localhost:4318/v1/traces"
    );
    settings.traces.endpoint = resolve(Export::new().endpoint(collector.url()), folder)
        .traces
        .endpoint;
    let (alerts, seen) = (Alerts::default(), Arc::<Mutex<Vec<Alert>>>::default());
    let record = Arc::clone(&seen);
    alerts.record_with(
        Arc::new(move |alert: &Alert| record.lock().unwrap().push(alert.clone())) as Callback,
    );
    let hooks = Hooks {
        alerts: Arc::new(alerts),
        encode: Box::new(unscrubbed),
    };
    (
        Delivery::start(settings, Resource::builder_empty().build(), hooks),
        seen,
    )
}

fn send_one(delivery: &Delivery) {
    delivery.push(Ended::Span(Box::new(new_test_export_span_data())));
    delivery.flush(Instant::now() + Duration::from_secs(60));
}

#[test]
fn nothing_on_the_default_endpoint_is_said_once_and_nothing_is_spooled() {
    let (collector, folder) = (Collector::down(), tempfile::tempdir().unwrap());
    let (delivery, alerts) = on_default_endpoint(&collector, folder.path());
    (0..3).for_each(|_| send_one(&delivery));
    delivery.push(Ended::Span(Box::new(new_test_export_span_data())));
    delivery.shutdown(Instant::now() + Duration::from_secs(60), true);
    delivery.push(Ended::Span(Box::new(new_test_export_span_data())));

    assert_eq!(delivery.counts().dropped, 5);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let alerts = alerts.lock().unwrap();
    assert_eq!(
        alerts.iter().map(|alert| alert.kind).collect::<Vec<_>>(),
        [AlertKind::NoCollector]
    );
    assert!(alerts[0].message.contains("turnscope replay"));
}

#[test]
fn a_collector_that_appears_on_the_default_endpoint_is_used_and_its_faults_are_bridged() {
    let (collector, folder) = (Collector::down(), tempfile::tempdir().unwrap());
    let (delivery, _) = on_default_endpoint(&collector, folder.path());
    send_one(&delivery);
    collector.first([Reply::Accept, Reply::Status(503)]);
    collector.up();
    send_one(&delivery);
    delivery.push(Ended::Span(Box::new(new_test_export_span_data())));
    delivery.shutdown(Instant::now() + Duration::from_secs(60), false);
    let counts = delivery.counts();
    assert_eq!((counts.dropped, counts.delivered + counts.spooled), (1, 2));
}

/// With `encode` blocked, nothing leaves the queue.
#[test]
fn memory_is_capped_and_the_caller_never_waits_for_the_packer() {
    let (collector, folder) = (Collector::down(), tempfile::tempdir().unwrap());
    let gate = Arc::new(Mutex::new(()));
    let (packers_gate, closed) = (Arc::clone(&gate), gate.lock().unwrap());
    let hooks = Hooks {
        alerts: Arc::default(),
        encode: Box::new(move |resource, spans| {
            drop(packers_gate.lock());
            unscrubbed(resource, spans)
        }),
    };
    let settings = resolve(
        Export::new().endpoint(collector.url()).no_spool(),
        folder.path(),
    );
    let delivery = Delivery::start(settings, Resource::builder_empty().build(), hooks);

    let mut span = new_test_export_span_data();
    let mebibyte: Arc<str> = "x".repeat(1 << 20).into();
    span.attributes
        .push(opentelemetry::KeyValue::new("text", mebibyte));
    (0..500).for_each(|_| delivery.push(Ended::Span(Box::new(span.clone()))));
    let counts = delivery.counts();
    assert!((190..195).contains(&counts.pending), "{counts:?}");
    assert_eq!(counts.pending + counts.dropped, 500);

    drop(closed);
    collector::wait_until("the oldest batches to go", || {
        delivery.counts().pending <= 64
    });
    let counts = delivery.counts();
    assert_eq!(counts.pending + counts.dropped, 500);
}
