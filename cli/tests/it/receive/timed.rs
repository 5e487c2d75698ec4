//! The receiver on a clock of the test's own, so that minutes pass at once.

use std::time::{Duration, Instant};

use serde_json::Value;
use tracing_subscriber::layer::SubscriberExt;
use turnscope::receive::{Batch, Encoding, Receiver, Sender, Signal};
use turnscope::{Export, Outcome};

use super::otlp::{logs, traces};
use crate::support::events::Folder;

/// What `turnscope run` does with spans and log records that arrive at these milliseconds.
pub(super) fn receive(library: &str, spans: Vec<(u64, Value)>) -> Folder {
    receive_all(library, spans, false)
}

pub(super) fn receive_until_killed(library: &str, spans: Vec<(u64, Value)>) -> Folder {
    receive_all(library, spans, true)
}

fn receive_all(library: &str, mut spans: Vec<(u64, Value)>, is_killed: bool) -> Folder {
    spans.sort_by_key(|&(arrival, _)| arrival);
    let folder = Folder::with("");
    let builder = turnscope::builder().quiet().export(Export::off());
    let (layer, _telemetry) = (builder.events_file(folder.path("events.jsonl")).build()).unwrap();
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let run = turnscope::run("sh").start();
    let (mut receiver, start) = (Receiver::for_run(&run).unwrap(), Instant::now());
    let (at, mut tick) = (|ms| start + Duration::from_millis(ms), 0);
    for (arrival, span) in spans {
        while tick < arrival {
            receiver.settle(at(tick));
            tick += 250;
        }
        let is_span = span.get("name").is_some();
        let body = if is_span { traces } else { logs }(library, &[span]).to_string();
        let batch = Batch::decode(Signal::Traces, Encoding::Json, body.into());
        receiver.accept(batch.unwrap(), Sender::Agent, at(arrival));
    }
    let (outcome, error_type) = receiver
        .finish(is_killed)
        .failure
        .unwrap_or((Outcome::Ok, None));
    if let Some(error_type) = error_type {
        run.error_type(error_type.leak());
    }
    run.finish(outcome);
    folder
}
