//! Picking runs in a file where runs overlap.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, column};

fn drawn(folder: &Folder, options: &str) -> Value {
    column(&folder.json(&format!("tree {options}"))["runs"], "run_id")
}

#[test]
fn proxies_that_overlap_are_the_last_run_together() {
    let mut events = Events::default();
    events.proxy("earlier").calls(5, 0).end(json!({}));
    events
        .at(100)
        .proxy("failing")
        .calls(0, 2)
        .at(200)
        .end(json!({}));
    events
        .at(101)
        .proxy("working")
        .calls(1, 0)
        .at(200)
        .end(json!({}));
    events.at(102).proxy("idle").at(200).end(json!({}));
    let folder = Folder::with(&events);
    folder.run("gate --last").expect(1, "(2/3)");
    assert_eq!(drawn(&folder, ""), json!(["failing", "working"]));
    assert_eq!(
        drawn(&folder, "--last=2"),
        json!(["earlier", "failing", "working"])
    );

    events
        .at(103)
        .proxy("broken")
        .end(json!({"outcome": "error", "error_type": "server_start_failed"}));
    Folder::with(&events)
        .run("gate --last")
        .expect(2, "broken failed to start");
}

#[test]
fn since_picks_a_run_that_was_still_active() {
    let mut events = Events::default();
    events.proxy("over").calls(7, 0).end(json!({}));
    events
        .proxy("long-lived")
        .at(5000)
        .calls(0, 2)
        .end(json!({}));
    events.proxy("new").calls(1, 0).end(json!({}));
    Folder::with(events)
        .run("gate --since 2027-01-15T08:00:03Z")
        .expect(1, "(2/3)");
}

#[test]
fn a_time_of_day_is_not_taken_for_an_age() {
    Folder::with("")
        .run("tree --since 08:00:00")
        .expect(2, "write it like");
}

#[test]
fn any_sha_of_a_run_picks_it() {
    let mut events = Events::default();
    events.start("r1", json!({}));
    for sha in ["aa", "bb"] {
        events.call("Read", json!({"tools_sha": sha}));
    }
    events
        .end(json!({}))
        .start("r2", json!({"prompt_sha": "cc"}));
    let folder = Folder::with(events.end(json!({})));
    for (sha, run) in [("a", "r1"), ("b", "r1"), ("c", "r2")] {
        assert_eq!(drawn(&folder, &format!("--all --sha {sha}")), json!([run]));
    }
}

#[test]
fn runs_are_drawn_in_order_of_start() {
    let mut events = Events::default();
    events.at(10).start("inner", json!({})).end(json!({}));
    events.at(0).start("outer", json!({})).at(20).end(json!({}));
    let folder = Folder::with(events);
    assert_eq!(drawn(&folder, "--all"), json!(["outer", "inner"]));
    let page = folder.run("report --format html").stdout;
    assert!(page.find(r#""run_id":"outer""#).unwrap() < page.find(r#""run_id":"inner""#).unwrap());
}
