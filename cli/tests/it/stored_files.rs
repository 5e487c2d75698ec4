//! What release 0.1.0 stored opens whole. Its own binaries wrote the fixtures: two runs of the demo
//! and a proxied session whose collector refused its spans, then `usage` and `report` of those.

use serde_json::{Value, json};
use turnscope::events::{Reader, Tree};

use crate::support::events::{Folder, column};

const EVENTS: &str = include_str!("../fixtures/0.1.0/demo-and-proxy.jsonl");
const USAGE: &str = include_str!("../fixtures/0.1.0/demo-usage.json");
const PRICES: &str = include_str!("../fixtures/0.1.0/prices.json");
const REPORT: &str = include_str!("../fixtures/0.1.0/report.json");

/// Asserts that `new` has all that `old` has. It may have more keys.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value) {
    match (new, old) {
        (_, Value::Object(keys)) => keys
            .iter()
            .for_each(|(key, old)| assert_keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            assert_eq!(new.len(), old.len());
            new.iter()
                .zip(old)
                .for_each(|(new, old)| assert_keeps(new, old));
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn every_line_of_an_old_events_file_is_a_row_and_every_span_is_in_the_tree() {
    for schema in ["events.v1", "served.v1", "runs.v1", "spans.v1", "alerts.v1"] {
        assert!(EVENTS.contains(schema), "{schema}");
    }
    let (mut rows, mut spans) = (0, std::collections::BTreeSet::new());
    let reader = Reader::new("", EVENTS.as_bytes());
    reader
        .for_each(|row| {
            rows += 1;
            spans.extend(row.unwrap().span_id().map(str::to_owned));
        })
        .unwrap();
    assert_eq!(rows, EVENTS.lines().count());
    let tree = Tree::parse(EVENTS.as_bytes()).unwrap();
    assert_eq!((tree.runs.len(), tree.nodes().count()), (3, spans.len()));
    assert_eq!(tree.runs[0].roots[0].evaluations.len(), 1);
}

#[test]
fn an_old_events_file_gives_the_figures_that_it_gave() {
    let folder = Folder::with(EVENTS);
    folder.write("prices.json", PRICES);
    for (words, old) in [("report", REPORT), ("usage --prices prices.json", USAGE)] {
        assert_keeps(&folder.json(words), &serde_json::from_str(old).unwrap());
    }
    folder.run("gate").expect(1, "(9/21)\njudged 3 runs");
    let runs = &folder.json("tree --list")["runs"];
    assert_eq!(column(runs, "outcome"), json!(["ok", "ok", "ok"]));
    assert_eq!(column(runs, "calls"), json!([7, 10, 4]));
    assert_eq!(folder.run("tree --all").stderr, "");
}

#[test]
fn an_old_usage_file_is_judged_as_it_was() {
    let folder = Folder::with("");
    folder.write("usage.json", USAGE);
    folder
        .run("cost-gate --cost-cap 0.041961 --token-cap 10519")
        .expect(0, "total_tokens=10519 cost=0.041961 USD (8 model calls)");
    folder
        .run("cost-gate --per-run --token-cap 8999")
        .expect(1, "took 9000 tokens");
}
