//! Usage that reaches the layer counts once, whatever its span is called.

use opentelemetry::Value as Attribute;
use serde_json::Value;
use tracing::field::Empty;
use tracing::info_span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use turnscope::testing::Capture;
use turnscope::{Usage, model_call};

use crate::support::scratch::{attribute, in_a_turn, named};

fn model_rows(capture: &Capture) -> Vec<Value> {
    let rows = capture.events();
    let rows = rows.lines().map(|row| serde_json::from_str(row).unwrap());
    rows.filter(|row: &Value| row["kind"] == "model_call" && row["event"] == "end")
        .collect()
}

/// The input tokens in the rows, and under the usage keys of the exported spans.
fn input_tokens(work: impl FnOnce()) -> (u64, i64) {
    let capture = Capture::new();
    capture.run_blocking(|| in_a_turn(work));
    let rows = model_rows(&capture);
    let in_rows = rows.iter().filter_map(|row| row["input_tokens"].as_u64());
    let spans = capture.spans();
    let exported = spans.iter().flat_map(|span| {
        let keys = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"];
        keys.into_iter()
            .filter_map(|key| match attribute(span, key)? {
                Attribute::I64(tokens) => Some(tokens),
                other => panic!("{other:?}"),
            })
    });
    (in_rows.sum(), exported.sum())
}

fn chat(tokens: u64) {
    info_span!(
        "chat",
        gen_ai.operation.name = "chat",
        gen_ai.usage.input_tokens = tokens
    )
    .in_scope(|| ());
}

#[test]
fn usage_counts_under_any_operation_and_under_old_keys() {
    for operation in [
        "embeddings",
        "chat_streaming",
        "invoke_agent",
        "rerank",
        "execute_tool",
    ] {
        let span = || {
            let _span = info_span!(
                "x",
                gen_ai.operation.name = operation,
                gen_ai.tool.name = "t",
                gen_ai.usage.input_tokens = 900_000_u64
            )
            .entered();
        };
        assert_eq!(input_tokens(span), (900_000, 900_000), "{operation}");
    }
    let old = || {
        drop(info_span!(
            "llm",
            gen_ai.system = "openai",
            gen_ai.usage.prompt_tokens = 900.0
        ))
    };
    let capture = Capture::new();
    capture.run_blocking(old);
    let row = &model_rows(&capture)[0];
    assert_eq!(
        (&row["provider"], &row["input_tokens"]),
        (&"openai".into(), &900.into())
    );
}

#[test]
fn usage_that_is_set_by_key_counts_too() {
    for declares in [true, false] {
        let span = || {
            let span = match declares {
                true => info_span!("chat", gen_ai.operation.name = "chat"),
                false => info_span!("ask"),
            };
            span.in_scope(|| span.set_attribute("gen_ai.usage.input_tokens", 70));
        };
        assert_eq!(input_tokens(span), (70, 70));
    }
}

#[test]
fn both_keys_of_a_cache_write_count_and_unreadable_usage_is_a_call_without_any() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        drop(info_span!(
            "chat",
            gen_ai.usage.input_tokens = 9,
            gen_ai.usage.cache_write.input_tokens = 5
        ));
        drop(info_span!(
            "chat",
            gen_ai.usage.input_tokens = 9,
            gen_ai.usage.cache_creation.input_tokens = 5
        ));
        drop(info_span!("chat", gen_ai.usage.total_tokens = 900));
        drop(info_span!("chat", gen_ai.usage.input_tokens = "lots"));
    });
    let rows = model_rows(&capture);
    let of = |key| rows.iter().map(|row| row[key].as_u64()).collect::<Vec<_>>();
    assert_eq!(of("cache_write_tokens"), [Some(5), Some(5), None, None]);
    assert_eq!(of("input_tokens"), [Some(9), Some(9), None, None]);
}

#[test]
fn a_parents_totals_are_not_counted_again_but_what_exceeds_its_children_is() {
    for total in [110_u64, 150] {
        let agent = || {
            let agent = info_span!(
                "invoke_agent",
                gen_ai.operation.name = "invoke_agent",
                gen_ai.usage.input_tokens = Empty
            );
            agent.in_scope(|| {
                info_span!("step").in_scope(|| chat(100));
                model_call("p", "m").trace_blocking(|call| call.usage(Usage::new(10, 0)));
            });
            agent.record("gen_ai.usage.input_tokens", total);
        };
        assert_eq!(input_tokens(agent), (total, total as i64));
        let capture = Capture::new();
        capture.run_blocking(agent);
        let kept = attribute(
            named(&capture.spans(), "invoke_agent"),
            "gen_ai.aggregated_usage.input_tokens",
        );
        assert_eq!(kept, Some((total as i64).into()));
    }
}

#[test]
fn the_last_value_survives_a_long_stream_and_a_crowd_of_attributes() {
    let crowded = || {
        let chat = info_span!(
            "chat",
            gen_ai.operation.name = "chat",
            gen_ai.usage.input_tokens = Empty
        );
        let _entered = chat.enter();
        for index in 0..140 {
            chat.set_attribute(format!("gen_ai.prompt.{index}.content"), "text");
            chat.set_attribute(format!("app.{index}"), index);
        }
        for tokens in 81..=380 {
            chat.record("gen_ai.usage.input_tokens", tokens);
        }
    };
    assert_eq!(input_tokens(crowded), (380, 380));
    let capture = Capture::new();
    capture.run_blocking(crowded);
    let span = &capture.spans()[0];
    assert_eq!(
        (span.attributes.len(), span.dropped_attributes_count),
        (128, 14)
    );
}

#[test]
fn of_a_calls_own_count_and_its_childrens_the_larger_counts_and_is_exported_once() {
    for (own, children, counted) in [
        (100, &[900, 100][..], 1000),
        (500, &[500, 500], 1000),
        (100, &[900], 900),
        (900, &[100], 900),
    ] {
        let inside = || children.iter().for_each(|&tokens| chat(tokens));
        let ours = || {
            model_call("p", "m").trace_blocking(|call| {
                inside();
                call.usage(Usage::new(own, 0));
            });
        };
        assert_eq!(input_tokens(ours), (counted, counted as i64));
        let outer = || {
            info_span!(
                "chat",
                gen_ai.operation.name = "chat",
                gen_ai.usage.input_tokens = own
            )
        };
        let (in_rows, exported) = input_tokens(|| outer().in_scope(inside));
        assert_eq!((in_rows, exported as u64), (counted, children.iter().sum()));
    }
    let with_embedding = || {
        let _chat = info_span!(
            "chat",
            gen_ai.operation.name = "chat",
            gen_ai.usage.input_tokens = 900
        )
        .entered();
        drop(info_span!(
            "embed",
            gen_ai.operation.name = "embeddings",
            gen_ai.usage.input_tokens = 10
        ));
    };
    assert_eq!(input_tokens(with_embedding), (910, 910));
}

#[test]
fn usage_counts_under_other_vendors_keys() {
    let capture = Capture::new();
    capture.run_blocking(|| {
        drop(info_span!(
            "a",
            llm.token_count.prompt = 9,
            llm.token_count.prompt_details.audio = 1
        ));
        drop(info_span!("b", ai.usage.promptTokens = 9));
        drop(info_span!("c", llm.usage.prompt_tokens = 9));
        drop(info_span!(
            "d",
            langfuse.observation.usage_details = r#"{"input":9}"#
        ));
        drop(info_span!("not a model", usage.disk = 9));
    });
    let rows = model_rows(&capture);
    let inputs: Vec<_> = rows
        .iter()
        .map(|row| row["input_tokens"].as_u64())
        .collect();
    assert_eq!(inputs, [Some(9), Some(9), Some(9), None]);
}

#[test]
fn usage_on_a_log_event_counts_unless_a_call_has_it() {
    let log = |tokens: u64| tracing::info!(gen_ai.usage.input_tokens = tokens, "answered");
    assert_eq!(
        input_tokens(|| [70, 70].into_iter().for_each(log)),
        (140, 140)
    );
    let inside = || model_call("p", "m").trace_blocking(|_| [30, 70].into_iter().for_each(log));
    assert_eq!(input_tokens(inside), (70, 70));
    let after = || {
        chat(70);
        log(70);
    };
    assert_eq!(input_tokens(after), (70, 70));
}

#[test]
fn a_span_that_is_named_late_and_late_log_events_add_nothing() {
    let billed =
        |tokens| model_call("p", "m").trace_blocking(|call| call.usage(Usage::new(tokens, 0)));
    let named_late = || {
        let span = info_span!("ask").entered();
        billed(70);
        span.set_attribute("gen_ai.operation.name", "chat");
        span.set_attribute("gen_ai.usage.input_tokens", 70);
    };
    assert_eq!(input_tokens(named_late), (70, 70));
    let logged_late = || {
        [30, 40].into_iter().for_each(billed);
        (30..=40)
            .step_by(10)
            .for_each(|tokens| tracing::info!(gen_ai.usage.input_tokens = tokens));
    };
    assert_eq!(input_tokens(logged_late), (70, 70));
}
