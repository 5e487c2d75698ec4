//! What leaves through us, and what does not.

use serde_json::json;
use turnscope::testing::Capture;
use turnscope::{model_call, run, tool};

use crate::support::scratch::{attribute, named};

const KEY: &str = concat!("sk-", "live0123456789abcdefghij");

fn everything(capture: &Capture) -> String {
    format!("{}{:?}", capture.events(), capture.spans())
}

fn handle_content(text: &str) {
    model_call("p", "m").trace_blocking(|call| call.input(&[text]));
    tool("ok")
        .arguments(&json!({ "text": text }))
        .trace_blocking(|_| Ok::<_, String>(text))
        .unwrap();
    tool("fails")
        .trace_blocking(|_| Err::<(), _>(text))
        .unwrap_err();
}

#[test]
fn content_is_not_recorded_by_default() {
    let capture = Capture::new();
    let failing_run = |_| {
        handle_content("plum-harbour");
        let _chat = tracing::info_span!("chat", "gen_ai.prompt.0.content" = "plum-harbour");
        Err::<(), _>("plum-harbour")
    };
    capture
        .run_blocking(|| run("a").trace_blocking(failing_run))
        .unwrap_err();
    assert_eq!(capture.spans().len(), 5);
    assert!(!everything(&capture).contains("plum-harbour"));
}

#[test]
fn captured_content_is_redacted_cut_and_kept_out_of_the_file() {
    let capture = Capture::with(
        turnscope::builder()
            .capture_content(true)
            .max_text_bytes(100),
    );
    capture.run_blocking(|| handle_content(&format!("plum {KEY} {}", "long ".repeat(100_000))));
    let spans = capture.spans();
    for (span, key) in [
        ("agent.model_call", "gen_ai.input.messages"),
        ("tool.ok", "gen_ai.tool.call.arguments"),
        ("tool.ok", "gen_ai.tool.call.result"),
        ("tool.fails", "gen_ai.tool.call.result"),
    ] {
        let text = attribute(named(&spans, span), key).unwrap().to_string();
        assert!(
            text.contains("plum [redacted] long") && text.len() <= 100,
            "{text}"
        );
    }
    assert!(!capture.events().contains("plum"));
}

#[test]
fn free_text_is_cleared_of_secrets_addresses_and_the_users_patterns() {
    let capture = Capture::with(turnscope::builder().redact(r"TICKET-\d+"));
    let text = format!("use {KEY} for ada@example.org on TICKET-4471");
    capture.run_blocking(|| {
        run("a")
            .goal(&text)
            .attribute("note", text.clone())
            .trace_blocking(|_| {
                tool("t").label(&text).trace_blocking(|_| {
                    let _own = tracing::info_span!(
                        "own",
                        otel.name = format!("tool.{text}"),
                        turnscope.note = text,
                        detail = text,
                        db.password = "swordfish",
                        otel.status_description = text
                    )
                    .entered();
                    tracing::info!("{text}");
                    tracing::error!(
                        error = &std::io::Error::other(text.clone()) as &dyn std::error::Error
                    );
                    tracing::warn!(target: "rmcp::service", "plum-harbour");
                });
            });
    });
    let everything = everything(&capture);
    assert!(
        everything
            .matches("use [redacted] for [redacted] on [redacted]")
            .count()
            >= 8,
        "{everything}"
    );
    for secret in ["live0123", "ada@", "TICKET", "swordfish", "plum-harbour"] {
        assert!(!everything.contains(secret), "{secret}");
    }
}
