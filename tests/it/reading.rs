//! The reader, and the tree that it builds from rows.

use serde_json::{Value, json};
use turnscope::events::{Kind, MAX_LINE_BYTES, Node, Reader, Row, State, Tree};

const CALL: &str = r#"{"schema":"events.v1","tool":"Read","latency_ms":1.5,"ok":true}"#;

/// How many rows `file` has, and the number and reason of each damaged line.
fn read(file: &[u8]) -> (usize, Vec<(u64, String)>) {
    let (mut rows, mut damaged) = (0, Vec::new());
    let each = |row: Result<Row<'_>, turnscope::events::Damage>| match row {
        Ok(_) => rows += 1,
        Err(damage) => damaged.push((damage.line, damage.reason)),
    };
    Reader::new("file", file).for_each(each).unwrap();
    (rows, damaged)
}

fn row(schema: &str, id: &str, parent: Option<&str>, start_ms: u64, mut keys: Value) -> String {
    keys["schema"] = schema.into();
    keys["span_id"] = id.into();
    keys["ancestor_span_id"] = parent.into();
    keys["start_us"] = (1_800_000_000_000_000 + start_ms * 1000).into();
    if keys["run_id"].is_null() {
        keys["run_id"] = "r1".into();
    }
    format!("{keys}\n")
}

/// A run that was killed in its second turn, while a server finished a call for it.
#[rustfmt::skip]
fn killed_run() -> Vec<String> {
    vec![
        row("runs.v1", "run", None, 0, json!({"event": "start", "agent": "reviewer", "tenant": "acme"})),
        row("spans.v1", "t0", Some("run"), 0, json!({"event": "open", "kind": "turn", "turn": 0})),
        row("spans.v1", "m0", Some("t0"), 0, json!({"event": "end", "kind": "model_call", "model": "m", "latency_ms": 40.0, "input_tokens": 9, "output_tokens": 2})),
        row("served.v1", "s0", None, 61, json!({"tool": "Read", "ok": true, "side": "server", "call_id": "c0", "latency_ms": 20.0})),
        row("served.v1", "p0", None, 60, json!({"tool": "Read", "ok": true, "side": "proxy", "call_id": "c0", "latency_ms": 30.0})),
        row("events.v1", "c0", Some("t0"), 40, json!({"tool": "Read", "server": "files", "label": "a\u{1b}[2J", "ok": false, "error_channel": "transport", "side": "client", "call_id": "c0", "latency_ms": 80.0})),
        row("spans.v1", "t0", Some("run"), 0, json!({"event": "end", "kind": "turn", "turn": 0, "latency_ms": 120.0, "outcome": "ok"})),
        row("spans.v1", "t1", Some("run"), 120, json!({"event": "open", "kind": "turn", "turn": 1})),
        row("runs.v1", "sub", Some("t1"), 130, json!({"event": "end", "agent": "scout", "run_id": "r2", "parent_run_id": "r1", "latency_ms": 30.0, "outcome": "ok", "eval_score": 0.9, "eval_verdict": "pass"})),
        row("served.v1", "s1", None, 160, json!({"tool": "Bash", "ok": true, "turn": 1, "side": "server", "call_id": "c1", "latency_ms": 80.0})),
    ]
}

#[test]
fn a_killed_run_is_drawn_with_what_was_in_flight() {
    let tree = Tree::parse(killed_run().concat().as_bytes()).unwrap();
    let expected = r"run r1  tenant acme  2027-01-15T08:00:00Z
░░░░░░░░░░░░░░░░░░░░░░░░   >240 ms  agent.run reviewer  never ended
████████████                120 ms  ├─ agent.turn 0
████                       40.0 ms  │  ├─ agent.model_call m  9 tokens in, 2 out
    ████████               80.0 ms  │  └─ tool.Read → files  a\u{1b}[2J  ✗ transport
      ███                  30.0 ms  │     └─ tools/call Read (proxy)
      ██                   20.0 ms  │        └─ tools/call Read (server)
            ░░░░░░░░░░░░   >120 ms  └─ agent.turn 1  in flight
             ███           30.0 ms     ├─ agent.run scout  evaluation 0.9 pass
                ░░░░░░░░  >80.0 ms     └─ tool.Bash  in flight, known only from its server
                ████████   80.0 ms        └─ tools/call Bash (server)
";
    assert_eq!(tree.to_string(), expected, "\n{tree}");

    let is_stand_in = |node: &&Node| node.state == State::StandIn;
    let stand_in = &tree.nodes().find(is_stand_in).unwrap().row;
    assert_eq!(stand_in.span_id(), Some("c1"));
    assert_eq!(stand_in.parent_span_id(), Some("t1"));
}

#[test]
fn the_order_of_rows_and_their_repetition_do_not_change_the_tree() {
    let expected = Tree::parse(killed_run().concat().as_bytes()).unwrap();
    for seed in 0..50 {
        let mut rows = [killed_run(), killed_run()].concat();
        fastrand::Rng::with_seed(seed).shuffle(&mut rows);
        assert_eq!(Tree::parse(rows.concat().as_bytes()).unwrap(), expected);
    }
}

#[test]
fn a_servers_own_file_gets_no_stand_ins() {
    let tree = Tree::parse(killed_run()[9].as_bytes()).unwrap();
    let nodes: Vec<_> = tree.nodes().map(|node| (node.kind, node.state)).collect();
    assert_eq!(nodes, [(Kind::ToolCall, State::Ended)]);
}

#[test]
fn cycles_and_endless_chains_of_ids_lose_no_span() {
    let turn = |id: u64| {
        let keys = json!({"event": "open", "kind": "turn"});
        let parent = ((id + 1) % 5000).to_string();
        row("spans.v1", &id.to_string(), Some(&parent), 0, keys)
    };
    let file: String = (0..5000).rev().map(turn).collect();
    assert_eq!(Tree::parse(file.as_bytes()).unwrap().nodes().count(), 5000);
}

#[test]
fn rows_of_other_writers_are_read_by_their_meaning() {
    let file = concat!(
        "\u{feff}\r\n",
        r#"{ "ok": false, "extra": [{}], "run_id": 7, "bytes_in": 12.0, "latency_ms": 3, "#,
        r#""ts": "2027-01-15T09:00:00+01:00", "schema": "events.v1" }"#,
        "\r\n  \n",
        r#"{"schema":"events.v1","mcp_method":"tools/list"}"#,
        "\n",
        r#"{"schema":"later.v9","ok":[]}"#,
    );
    let tree = Tree::parse(file.as_bytes()).unwrap();
    let [node] = tree.nodes().collect::<Vec<_>>()[..] else {
        panic!("{tree}");
    };
    assert_eq!(node.row.run_id(), Some("7"));
    assert_eq!(node.start_us, Some(1_800_000_000_000_000));
    assert_eq!(node.failure(), Some("error"));
    assert!(matches!(&node.row, Row::Tool(row) if row.bytes_in == Some(12)));
}

#[test]
fn a_line_that_could_only_be_guessed_at_is_damage() {
    let too_long = "x".repeat(MAX_LINE_BYTES + 500_000);
    let cases: [(&[u8], &str); 12] = [
        (br#"{"schema":"events.v1","tool":"Read"}"#, "no `ok`"),
        (br#"{"schema":"events.v1","ok":"no"}"#, "true or false"),
        (
            br#"{"schema":"events.v1","ok":true,"bytes_in":1.5}"#,
            "whole",
        ),
        (
            br#"{"schema":"events.v1","ok":true,"latency_ms":-1}"#,
            "negative",
        ),
        (br#"{"tool":"Read","ok":true}"#, "no `schema`"),
        (br#"{"schema":"events.v1","ok":tr"#, "middle of a row"),
        (br#"{"schema":"events.v1","latency_ms":NaN}"#, "write null"),
        (br#"["events.v1"]"#, "a JSON array"),
        (b"tool,ok", "not a JSON object"),
        (b"{}\r{}", "no line feed after the row"),
        (b"{\"schema\":\"\xff\"}", "not UTF-8"),
        (too_long.as_bytes(), "longer than 16 MiB"),
    ];
    for (line, reason) in cases {
        let (rows, damaged) = read(&[CALL.as_bytes(), line, CALL.as_bytes()].join(&b'\n'));
        assert_eq!((rows, damaged.len()), (2, 1), "{reason}");
        assert_eq!(damaged[0].0, 2);
        assert!(damaged[0].1.contains(reason), "{damaged:?}");
    }
}

#[test]
fn damaged_lines_keep_their_numbers_across_blocks() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut file, mut rows, mut torn) = (String::new(), 0, Vec::new());
    for number in 1..=20_000 {
        match random.u8(..20) {
            0 => {}
            1 => {
                file += &CALL[..random.usize(1..CALL.len())];
                torn.push(number);
            }
            _ => {
                file += CALL;
                rows += 1;
            }
        }
        file += if random.bool() { "\n" } else { "\r\n" };
    }
    let (read_rows, damaged) = read(file.as_bytes());
    let lines: Vec<u64> = damaged.iter().map(|damage| damage.0).collect();
    assert_eq!((read_rows, lines), (rows, torn));
}

#[test]
fn a_reply_that_hit_its_token_limit_says_so() {
    for (reason, is_cut) in [("length", true), ("max_tokens", true), ("stop", false)] {
        let row = format!(
            r#"{{"schema":"spans.v1","event":"end","kind":"model_call","finish_reason":"{reason}"}}"#
        );
        let tree = Tree::parse(row.as_bytes()).unwrap().to_string();
        assert_eq!(tree.contains("cut off"), is_cut, "{tree}");
    }
}
