//! A span and the replay of its row are the same span, as far as the row holds it.

#![cfg(feature = "cli")]

use std::collections::BTreeMap;

use fastrand::Rng;
use opentelemetry_sdk::trace::SpanData;
use serde_json::json;
use turnscope::admin::recorded_spans;
use turnscope::testing::Capture;
use turnscope::{Outcome, Usage, model_call, run, tool, turn, wait};

const OUTCOMES: [Outcome; 9] = [
    Outcome::Ok,
    Outcome::Ok,
    Outcome::Error,
    Outcome::Protocol(-32602),
    Outcome::Refused,
    Outcome::Crash,
    Outcome::Timeout,
    Outcome::Disconnected,
    Outcome::Cancelled,
];

fn word(rng: &mut Rng) -> String {
    let letters =
        (0..rng.usize(1..9)).map(|_| rng.choice(['a', 'Z', ' ', '"', 'é', '語']).unwrap());
    letters.collect()
}

/// Applies each setter to `value`, or not, at random.
macro_rules! some_of {
    ($rng:ident, $value:ident = $($setter:ident($($argument:expr),*)),*) => {
        $(let $value = if $rng.bool() { $value.$setter($($argument),*) } else { $value };)*
    };
    ($rng:ident, $value:ident: $($setter:ident($($argument:expr),*)),*) => {
        $(if $rng.bool() { $value.$setter($($argument),*); })*
    };
}

fn random_tool_call(rng: &mut Rng, depth: u32) {
    let call = tool(word(rng));
    some_of!(
        rng,
        call = server(word(rng)),
        attempt(rng.u32(..4)),
        label(word(rng)),
        tool_call_id(word(rng)),
        arguments(&json!({"a": word(rng)}))
    );
    let call = call.start();
    some_of!(rng, call: result(&word(rng)), verified(rng.bool()), retries_exhausted(), refused(), error_type("quota"));
    if depth > 0 && rng.u8(..4) == 0 {
        call.in_scope(|| random_run(rng, depth - 1));
    }
    // A row cannot hold both a JSON-RPC code and another name for the failure.
    let outcome = rng.choice(OUTCOMES).unwrap();
    if let Outcome::Protocol(_) = outcome {
        call.error_type("-32602");
    }
    call.finish(outcome);
}

fn random_model_call(rng: &mut Rng) {
    let call = model_call(word(rng), word(rng));
    some_of!(rng, call = purpose(word(rng)));
    let usage = Usage::new(rng.u64(50..900), rng.u64(10..90));
    some_of!(
        rng,
        usage = cached(rng.u64(..25)),
        cache_write(rng.u64(..25)),
        reasoning(rng.u64(..9))
    );
    let call = call.start();
    some_of!(rng, call: usage(usage), finish_reason(word(rng)), response_model(word(rng)), chunk());
    call.finish(rng.choice(OUTCOMES).unwrap());
}

fn random_run(rng: &mut Rng, depth: u32) {
    let run = run(word(rng));
    some_of!(
        rng,
        run = tenant(word(rng)),
        conversation(word(rng)),
        user(word(rng)),
        goal(word(rng)),
        prompt(word(rng)),
        tools(word(rng)),
        attribute("case", word(rng))
    );
    let run = run.start();
    for _ in 0..rng.u8(..3) {
        let turn = run.in_scope(|| turn().start());
        turn.in_scope(|| {
            random_model_call(rng);
            wait(word(rng))
                .start()
                .finish(rng.choice(OUTCOMES).unwrap());
            (0..rng.u8(..3)).for_each(|_| random_tool_call(rng, depth));
        });
        turn.finish(rng.choice(OUTCOMES).unwrap());
    }
    some_of!(rng, run: evaluation(word(rng), f64::from(rng.u8(..)) / 100.0, word(rng)));
    run.finish(rng.choice(OUTCOMES).unwrap());
}

fn essence(span: &SpanData) -> impl PartialEq + std::fmt::Debug + use<> {
    let all = span.attributes.iter();
    let pairs = all.map(|pair| (pair.key.to_string(), pair.value.clone()));
    let mut attributes: BTreeMap<_, _> = pairs.collect();
    attributes.remove("turnscope.replayed");
    let (name, kind, status) = (
        span.name.clone(),
        span.span_kind.clone(),
        span.status.clone(),
    );
    (name, kind, status, span.parent_span_id, attributes)
}

#[track_caller]
fn assert_replay_is_the_same(capture: &Capture) {
    let (live, tree) = (capture.spans(), capture.tree());
    let replayed = tree.runs.iter().flat_map(recorded_spans);
    let replayed: Vec<_> = replayed.map(|span| span.to_span().unwrap()).collect();
    assert_eq!(replayed.len(), live.len());
    for replayed in replayed {
        let id = replayed.span_context.span_id();
        let live = live.iter().find(|span| span.span_context.span_id() == id);
        assert_eq!(essence(&replayed), essence(live.unwrap()));
    }
}

#[test]
fn a_replayed_span_has_the_name_kind_status_and_attributes_of_the_live_one() {
    let (capture, mut rng) = (Capture::new(), Rng::with_seed(11));
    capture.run_blocking(|| (0..200).for_each(|_| random_run(&mut rng, 2)));
    assert!(capture.spans().len() > 500);
    assert_replay_is_the_same(&capture);
}

#[test]
fn a_round_that_asks_for_input_is_replayed_as_unfinished() {
    let round = br#"{"schema":"spans.v1","event":"end","kind":"tool","tool":"Deploy","side":"server","outcome":"ok","start_us":1,"latency_ms":1.0}"#;
    let tree = turnscope::events::Tree::parse(round).unwrap();
    let span = recorded_spans(&tree.runs[0])[0].to_span().unwrap();
    let outcome = crate::support::scratch::attribute(&span, "turnscope.outcome");
    assert_eq!(outcome, Some("unfinished".into()));
}
