//! What redaction hides and keeps, in the events file, the export, the spool and the log.

use std::fs;

use serde_json::{Value, json};
use turnscope::testing::Capture;
use turnscope::{run, tool};

use crate::support::again::{agent_process, is_agent};
use crate::support::collector::Collector;
use crate::support::exporting::spool_files;
use crate::support::scratch::{PATIENCE, Scratch, attribute, named};

const SECRET: &str = "Wq7plum4x";
const RANDOM: &str = concat!("Zx81Lq0vT5mN", "2wYb7Kd4Rj9Hs3Fg6Pc0");

/// Runs `work` under `init` twice, with the collector up and down. Gives the text of each sink, or
/// nothing in the process that plays the agent.
fn sinks(work: impl FnOnce()) -> Vec<(&'static str, String)> {
    if is_agent() {
        let telemetry = turnscope::init().unwrap();
        work();
        match std::env::var_os("COLLECTOR_IS_UP") {
            Some(_) => drop(telemetry.shutdown_within(PATIENCE).unwrap()),
            None => drop(telemetry),
        }
        return Vec::new();
    }
    let (scratch, up, down) = (Scratch::new(), Collector::start(), Collector::down());
    let folder = scratch.folder.path();
    let delivered = agent_process(folder, &up.url())
        .env("COLLECTOR_IS_UP", "1")
        .output()
        .unwrap();
    let spooled = agent_process(folder, &down.url()).output().unwrap();
    assert!(delivered.status.success() && spooled.status.success());
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let goals = scratch.rows("runs.v1").into_iter();
    let goals = goals.filter_map(|row| Some(format!("{}\n", row["goal"].as_str()?)));
    let bodies = up.requests().into_iter().map(|request| text(request.body));
    let batches = spool_files(folder, "batch").into_iter();
    let batches = batches.map(|file| text(fs::read(file).unwrap()));
    vec![
        ("file", goals.collect()),
        ("export", bodies.collect()),
        ("spool", batches.collect()),
        ("log", text(delivered.stderr)),
    ]
}

/// In each case `«…»` marks what must be hidden; everything else must arrive.
fn assert_redacted(cases: &[&str]) {
    let sinks = sinks(|| {
        for case in cases {
            let text = case.replace("«»", SECRET).replace(['«', '»'], "");
            run("a")
                .goal(&text)
                .trace_blocking(|_| tracing::warn!("{text}"));
        }
    });
    for (sink, text) in sinks {
        for case in cases {
            let kept: Vec<_> = case.split(['«', '»']).step_by(2).collect();
            let expected = kept.join("[redacted]");
            assert!(text.contains(&expected), "{sink} lacks {expected}: {text}");
        }
        assert!(!text.contains(SECRET), "{sink}: {text}");
    }
}

#[test]
fn the_value_is_hidden_and_the_name_kept() {
    assert_redacted(&[
        r#"const API_KEY: &str = "«»";"#,
        r#"password := "«»""#,
        "**Password:** «»",
        "password=«ab,Wq7plum4x»",
        "password: |\n  «»\nuser: app",
    ]);
}

#[test]
fn a_secrets_name_is_known_in_any_casing_position_and_syntax() {
    assert_redacted(&[
        "login --client-secret «» --verbose",
        r#""gh" "--token" "«»""#,
        r#"os.environ["API_TOKEN"] = "«»""#,
        "GITHUB_TOKEN_PROD=«»",
        "Server=db;UID=app;PWD=«»;Database=main",
        "Server=db;uid=app;pwd=«»;",
        r#"postgres://app:«a"Wq7plum4x»@db/main"#,
        "mysql -u root -p«» main",
        "app:«»@tcp(db)/main",
        "CREATE ROLE app WITH PASSWORD '«»';",
        "- name: DB_PASSWORD\n  value: «»",
        "Passwort: «»",
    ]);
}

#[test]
fn a_number_under_a_secrets_name_is_hidden() {
    let sinks = sinks(|| {
        run("a").attribute("pin", 73_914_562).trace_blocking(|_| {
            let _span = tracing::warn_span!("own", db.password = 73_914_562, max_tokens = 512);
            _span.in_scope(|| tracing::warn!(db.password = 73_914_562, "connecting"));
        });
    });
    for (sink, text) in sinks.iter().filter(|(sink, _)| *sink != "file") {
        assert!(text.contains("[redacted]"), "{sink}: {text}");
        assert!(!text.contains("73914562"), "{sink}: {text}");
    }
    let capture = Capture::new();
    capture.run_blocking(|| {
        run("a").trace_blocking(|_| {
            tracing::info_span!("own", db.password = 73_914_562, max_tokens = 512);
        })
    });
    let spans = capture.spans();
    let value = |key| attribute(named(&spans, "own"), key).unwrap();
    assert_eq!(value("db.password"), "[redacted]".into());
    assert_eq!(value("max_tokens"), 512.into());
}

#[test]
fn long_random_strings_are_secrets_whoever_issued_them() {
    let hex = "9f2c41d7e08b6a35".repeat(4);
    assert_redacted(&[
        &format!("search with «tvly-{RANDOM}» today"),
        &format!("deploy with «dop_v1_{hex}» today"),
        &format!("https://storage.example.com/a.txt?X-Goog-Signature=«{hex}»&x=1"),
        "commit 4790a9b1c5d2e8f3a6b7c0d9e4f1a2b3c8d5e6f7 of 550e8400-e29b-41d4-a716-446655440000",
        "src/main/java/AbstractSingletonProxyFactoryBean.java by claude-sonnet-4-5-20250929",
    ]);
}

#[test]
fn cards_ibans_and_encoded_addresses_are_hidden() {
    assert_redacted(&[
        "pay with «4111 1111 1111 1111», not 4111 1111 1111 1112",
        "send to «DE89 3704 0044 0532 0130 00» today",
        "GET /users?q=«john%40example.com»&page=2",
    ]);
}

#[test]
fn text_that_only_resembles_a_secret_is_kept() {
    assert_redacted(&[
        "unexpected token: `}`",
        "crate::token::Lexer",
        "logo@2x.png",
        "git@github.com:o/r",
        "bearer authentication",
        "pk_order_items_customer_id",
        "请把报告发给«jane@example.com»",
    ]);
}

fn captured(arguments: &Value) -> Value {
    let capture = Capture::with(turnscope::builder().capture_content(true));
    capture.run_blocking(|| tool("t").arguments(arguments).trace_blocking(|_| ()));
    let spans = capture.spans();
    let text = attribute(named(&spans, "tool.t"), "gen_ai.tool.call.arguments").unwrap();
    assert!(text.as_str().len() <= 4096);
    serde_json::from_str(&text.as_str()).unwrap()
}

#[test]
fn json_is_redacted_through_strings_that_hold_json() {
    let holding = |password| json!({ "SecretString": json!({ "password": password }).to_string() });
    assert_eq!(captured(&holding(SECRET)), holding("[redacted]"));
}

#[test]
fn json_that_is_cut_keeps_its_keys() {
    let cut = captured(&json!({ "a": "long \"é\" ".repeat(900), "pin": 1234, "z": "last" }));
    assert!(cut["a"].as_str().unwrap().ends_with('…'));
    assert_eq!([&cut["pin"], &cut["z"]], ["[redacted]", "last"]);
}

#[test]
fn content_is_known_by_what_its_key_means() {
    const PROMPT: &str = "plum harbour";
    let sinks = sinks(|| {
        run("a").trace_blocking(|_| {
            let _span = tracing::warn_span!(
                "framework",
                gcp.vertex.agent.llm_request = PROMPT,
                langfuse.observation.input = PROMPT,
                langfuse.observation.prompt.name = "greeting",
            )
            .entered();
            tracing::warn!(content = PROMPT, "gen_ai.user.message");
            tracing::warn!(event.name = "gen_ai.user.message", "{PROMPT}");
            tracing::warn!(name: "gen_ai.choice", body = PROMPT);
            tracing::warn!(name: "gen_ai.user.message", "{PROMPT}");
            tracing::warn!(target: "gen_ai.system.message", "{PROMPT}");
            tracing::warn!(ai.response.text = PROMPT, "answered");
        });
    });
    for (sink, text) in sinks.iter().filter(|(sink, _)| *sink != "file") {
        assert!(!text.contains(PROMPT), "{sink}: {text}");
        assert!(
            text.contains("greeting") && text.contains("answered"),
            "{sink}: {text}"
        );
    }
}
