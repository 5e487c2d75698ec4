//! The official clients get the same replies from an odd server directly and through the proxy.

use serde_json::{Value, json};

use crate::support::again::peer;
use crate::support::mcp::{outcomes, rows};
use crate::support::stage::{Argv, Stage, built, node, python, with};

const BOTH_OK: &[&str] = &["odd:ok", "plain:ok"];

/// Each oddity, whether it is served over HTTP, the client's mode, and the proxy's rows.
const ODD_SERVERS: [(&str, bool, &str, &[&str]); 13] = [
    ("refuses-params", false, "legacy", BOTH_OK),
    ("refuses-params", true, "legacy", BOTH_OK),
    ("refuses-meta", false, "legacy", BOTH_OK),
    ("quotes-ids", false, "legacy", BOTH_OK),
    ("nan", false, "legacy", BOTH_OK),
    ("error-as-text", false, "legacy", &["plain:ok"]),
    ("logs-to-stdout", false, "legacy", BOTH_OK),
    ("structured-only", false, "legacy", BOTH_OK),
    ("exits-on-probe", false, "auto", BOTH_OK),
    ("ignores-probe", false, "auto", BOTH_OK),
    ("named-in-meta", false, "auto", BOTH_OK),
    ("breaks-stream", true, "legacy", BOTH_OK),
    // Neither client sends the call again by itself, so its row waits.
    ("forgets-session", true, "legacy", &["plain:ok"]),
];

fn odd_server(oddity: &str) -> Argv {
    with(&python("LATEST", "odd_server.py"), &[oddity])
}

/// For each session, the tool list and the replies of the tools `odd` and `plain`.
fn replies(stage: &Stage, client: &[String], sessions: &[Argv]) -> Vec<Value> {
    let argv = with(client, &[&json!(sessions).to_string()]);
    let output = stage.command(&argv).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let lines = String::from_utf8(output.stdout).unwrap();
    let replies: Vec<_> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(replies.len(), sessions.len());
    replies
}

fn session(mode: &str, target: Argv) -> Argv {
    [vec![mode.into()], target].concat()
}

/// `fails_by_itself` lists the oddities at which this client fails with no proxy too.
fn meets_each_odd_server(client: &[String], fails_by_itself: &[&str]) {
    for (oddity, http, mode, calls) in ODD_SERVERS {
        let mut stage = Stage::new();
        let [direct, mut proxied] =
            [false, true].map(|proxied| stage.serve(&odd_server(oddity), http, proxied));
        if oddity == "refuses-meta" {
            proxied.insert(2, "--no-trace-context".into());
        }
        let seen = replies(
            &stage,
            client,
            &[direct, proxied].map(|to| session(mode, to)),
        );
        assert_eq!(seen[0], seen[1], "{oddity}");
        let failed = seen[0].as_array().unwrap().iter().any(Value::is_string);
        assert_eq!(
            failed,
            fails_by_itself.contains(&oddity),
            "{oddity}: {}",
            seen[0]
        );
        if seen[0] == json!(["error: no session"]) {
            continue;
        }
        let events = stage.scratch.text();
        assert_eq!(outcomes(&events, "proxy"), calls, "{oddity}");
        assert_eq!(rows(&events, "proxy")[0]["server"], "odd", "{oddity}");
        assert_eq!(events.contains("telemetry_gap"), oddity == "error-as-text");
        assert!(!events.contains("server_start_failed"), "{oddity}");
    }

    // With no flag, the one call by which the proxy learns of the refusal is all that differs.
    let mut stage = Stage::new();
    let target = stage.serve(&odd_server("refuses-meta"), false, true);
    let seen = replies(&stage, client, &[session("legacy", target)]).remove(0);
    assert_eq!(seen[1], "error -32602");
    assert_eq!(seen[2]["content"][0]["text"], "plain");
    assert_eq!(outcomes(&stage.scratch.text(), "proxy"), ["plain:ok"]);
}

#[test]
#[ignore = "needs the Python SDK"]
fn peer_the_python_client_gets_the_same_replies_from_each_odd_server() {
    let fails_by_itself = ["error-as-text", "exits-on-probe", "forgets-session"];
    meets_each_odd_server(&python("LATEST", "replies.py"), &fails_by_itself);
}

#[test]
#[ignore = "needs both SDKs"]
fn peer_the_typescript_client_gets_the_same_replies_from_each_odd_server() {
    let fails_by_itself = ["nan", "error-as-text", "forgets-session"];
    meets_each_odd_server(&node("replies.js"), &fails_by_itself);
}

/// Both ways are in `docs/proxy.md`. The first token expires at the first call.
#[test]
#[ignore = "needs both SDKs and mcp-remote"]
fn peer_a_server_behind_oauth_is_traced_by_fetch_and_by_a_bridge() {
    for by_bridge in [false, true] {
        let mut stage = Stage::new();
        let mut start = || stage.serve(&odd_server("oauth"), true, false).remove(0);
        let (direct, server) = (start(), start());
        let proxy = with(&built("turnscope"), &["proxy"]);
        let proxied = if by_bridge {
            let bridge = peer("TURNSCOPE_TEST_MCP_NODE") + "/node_modules/.bin/mcp-remote";
            let login = ["--client-credentials", "--static-oauth-client-info"];
            let secret = r#"{"client_id":"a","client_secret":"b"}"#;
            let words = [&["--", &bridge, &server][..], &login, &[secret]].concat();
            session("legacy", with(&proxy, &words))
        } else {
            let listen = with(&proxy, &["--listen", "0", "--upstream", &server]);
            session("oauth", vec![server, stage.listen(&listen, true)])
        };
        let sessions = [session("oauth", vec![direct]), proxied];
        let seen = replies(&stage, &node("replies.js"), &sessions);
        assert_eq!(seen[0], seen[1]);
        assert_eq!(outcomes(&stage.scratch.text(), "proxy"), BOTH_OK);
    }
}
