//! The layer in other people's subscribers.

use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Instrument};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, registry, reload};
use turnscope::{AlertKind, Export, tool};

use crate::support::collector::Collector;
use crate::support::scratch::{PATIENCE, Scratch, assert_child_of, call, in_a_turn, named, traced};

/// Traces a call, and checks that rows and the context that would be sent agree.
#[track_caller]
fn assert_propagates(scratch: &Scratch, subscriber: impl Into<Dispatch>) {
    let mut sent = Vec::new();
    tracing::dispatcher::with_default(&subscriber.into(), || {
        in_a_turn(|| tool("Read").trace_blocking(|_| sent.extend(turnscope::trace_env())));
    });
    let (row, run, turn) = (
        &scratch.rows("events.v1")[0],
        &scratch.rows("runs.v1")[0],
        &scratch.rows("spans.v1")[0],
    );
    let id = |key| row[key].as_str().unwrap();
    assert_eq!(
        sent[0],
        (
            "TRACEPARENT",
            format!("00-{}-{}-01", id("trace_id"), id("span_id"))
        )
    );
    assert_eq!(
        (
            &row["trace_id"],
            &row["parent_span_id"],
            &turn["parent_span_id"]
        ),
        (&run["trace_id"], &turn["span_id"], &run["span_id"])
    );
}

fn log<S: tracing::Subscriber + for<'a> registry::LookupSpan<'a>>(
    level: LevelFilter,
) -> impl Layer<S> {
    fmt::layer().with_writer(std::io::sink).with_filter(level)
}

#[test]
fn propagation_survives_order_option_box_reload_and_filters() {
    macro_rules! check {
        ($(|$layer:ident| $subscriber:expr;)*) => {$(
            let scratch = Scratch::new();
            let ($layer, _telemetry) = scratch.builder().build().unwrap();
            assert_propagates(&scratch, $subscriber);
        )*};
    }
    check! {
        |layer| registry().with(layer).with(log(LevelFilter::WARN));
        |layer| registry().with(log(LevelFilter::WARN)).with(layer);
        |layer| registry().with(Some(layer));
        |layer| registry().with(Layer::boxed(layer));
        |layer| registry().with(reload::Layer::new(layer).0).with(log(LevelFilter::WARN));
        |layer| registry().with(Layer::with_filter(layer, EnvFilter::new("warn,turnscope=info")));
        |layer| registry().with(layer).with(EnvFilter::new("warn,turnscope=info"));
    }
}

#[test]
fn a_layer_swapped_in_later_works() {
    let scratch = Scratch::new();
    let (slot, handle) = reload::Layer::new(None::<turnscope::Layer<Registry>>);
    let dispatch = Dispatch::new(registry().with(slot));
    let (layer, _telemetry) = scratch.builder().build().unwrap();
    // While there is only one subscriber, `tracing` asks the current one what to enable.
    tracing::dispatcher::with_default(&dispatch, || handle.reload(Some(layer))).unwrap();
    assert_propagates(&scratch, dispatch);
}

#[test]
fn setting_up_shows_other_layers_no_span() {
    struct Strict;
    impl<S: tracing::Subscriber> Layer<S> for Strict {
        fn on_new_span(
            &self,
            span: &tracing::span::Attributes<'_>,
            _: &tracing::Id,
            _: Context<'_, S>,
        ) {
            panic!("{span:?}");
        }

        fn on_close(&self, span: tracing::Id, _: Context<'_, S>) {
            panic!("{span:?}");
        }
    }
    let scratch = Scratch::new();
    let (layer, _telemetry) = scratch.builder().build().unwrap();
    let dispatch = Dispatch::new(registry().with(layer).with(Strict));
    assert!(dispatch.current_span().id().is_none());
}

#[test]
fn the_layer_does_not_filter_the_applications_log() {
    let scratch = Scratch::new();
    let (layer, _telemetry) = scratch.builder().build().unwrap();
    let dispatch = Dispatch::new(
        registry()
            .with(layer)
            .with(fmt::layer().with_writer(std::io::sink)),
    );
    assert!(tracing::dispatcher::with_default(&dispatch, || {
        !tracing::trace_span!("fine").is_disabled()
    }));
}

#[test]
fn a_filter_that_hides_our_spans_raises_an_alert_with_the_fix() {
    for global in [true, false] {
        let scratch = Scratch::new();
        let (layer, _telemetry) = scratch.builder().build().unwrap();
        let dispatch = match global {
            true => Dispatch::new(registry().with(layer).with(EnvFilter::new("warn"))),
            false => Dispatch::new(
                registry()
                    .with(layer.with_filter(EnvFilter::new("warn")))
                    .with(log(LevelFilter::INFO)),
            ),
        };
        tracing::dispatcher::with_default(&dispatch, || in_a_turn(|| call("Read")));
        let alert = scratch.next_alert();
        assert!(
            alert.kind == AlertKind::SpansFiltered && alert.message.contains("turnscope=info"),
            "{alert}"
        );
        assert_eq!(scratch.rows("alerts.v1").len(), 1);
    }
}

#[test]
fn a_call_below_a_filtered_span_attaches_to_the_nearest_ancestor() {
    let scratch = Scratch::new();
    let (layer, _telemetry) = scratch.builder().build().unwrap();
    let dispatch = Dispatch::new(registry().with(layer).with(log(LevelFilter::TRACE)));
    tracing::dispatcher::with_default(&dispatch, || {
        let turn = turnscope::turn().start();
        let hidden = turn.in_scope(|| tracing::debug_span!("hidden"));
        futures_executor::block_on(async { call("Read") }.instrument(hidden.clone()));
        tracing::info_span!(parent: &hidden, "explicit", gen_ai.tool.name = "Grep").in_scope(|| ());
    });
    let (calls, turn) = (scratch.rows("events.v1"), &scratch.rows("spans.v1")[0]);
    assert_eq!(calls.len(), 2);
    for call in calls {
        assert_eq!(
            (&call["trace_id"], &call["parent_span_id"]),
            (&turn["trace_id"], &turn["span_id"])
        );
    }
}

#[test]
fn an_application_with_its_own_opentelemetry_exports_each_span_once() {
    for arrangement in ["ours inside", "ours outside", "theirs behind reload"] {
        let (scratch, exporter) = (Scratch::new(), InMemorySpanExporter::default());
        let provider = SdkTracerProvider::builder()
            .with_simple_exporter(exporter.clone())
            .build();
        let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("app"));
        let behind_reload = arrangement == "theirs behind reload";
        let builder = if behind_reload {
            scratch.builder().existing_otel_layer()
        } else {
            scratch.builder()
        };
        let (ours, _telemetry) = builder.build().unwrap();
        let dispatch = match arrangement {
            "ours inside" => Dispatch::new(registry().with(ours.and_then(theirs))),
            "ours outside" => Dispatch::new(registry().with(theirs.and_then(ours))),
            _ => Dispatch::new(registry().with(ours.and_then(reload::Layer::new(theirs).0))),
        };
        tracing::dispatcher::with_default(&dispatch, || {
            let _request = tracing::info_span!("GET /review").entered();
            in_a_turn(|| tool("Read").trace_blocking(|_| read_file()));
        });

        let spans = exporter.get_finished_spans().unwrap();
        assert_eq!(spans.len(), 5, "{arrangement}");
        for (child, parent) in [
            ("agent.run", "GET /review"),
            ("tool.Read", "agent.turn"),
            ("read_file", "tool.Read"),
        ] {
            assert_child_of(&spans, child, parent);
        }
        let (row, ids) = (
            &scratch.rows("events.v1")[0],
            &named(&spans, "tool.Read").span_context,
        );
        assert_eq!(
            [&row["trace_id"], &row["span_id"]],
            [&ids.trace_id().to_string(), &ids.span_id().to_string()]
        );
    }
}

#[tracing::instrument]
fn read_file() {}

#[test]
fn an_adopted_processor_keeps_our_service_name_only_if_the_provider_has_none() {
    for (resource, service) in [
        (Resource::builder().with_service_name("theirs"), "theirs"),
        (
            Resource::builder_empty().with_service_name("unknown_service:app"),
            "ours",
        ),
        (Resource::builder_empty(), "ours"),
    ] {
        let (scratch, collector) = (Scratch::new(), Collector::start());
        let builder = scratch
            .builder()
            .service("ours")
            .export(Export::new().endpoint(collector.url()));
        let (_, telemetry) = builder.build::<Registry>().unwrap();
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_span_processor(telemetry.span_processor())
            .build();
        provider.tracer("app").in_span("request", |_| ());
        telemetry.shutdown_within(PATIENCE).unwrap();
        assert_eq!(collector.spans()[0].service, service);
    }
}

#[test]
fn a_run_joins_the_traceparent_that_its_process_was_started_with() {
    let (parent, child) = (Scratch::new(), Scratch::new());
    let mut env = Vec::new();
    traced(parent.builder(), || {
        tool("Task").trace_blocking(|_| env.extend(turnscope::trace_env()))
    });
    traced(child.builder().env(env).events_file(child.file()), || {
        in_a_turn(|| ())
    });
    let (call, run) = (&parent.rows("events.v1")[0], &child.rows("runs.v1")[0]);
    assert_eq!(
        (&run["trace_id"], &run["parent_span_id"]),
        (&call["trace_id"], &call["span_id"])
    );
}
