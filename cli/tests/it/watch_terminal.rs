//! `turnscope watch` in a real terminal.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::events::{Events, Folder};
use crate::support::live::{append, stuck_proxy};
use crate::support::proxy::eventually;
use crate::support::terminal::Terminal;

fn watch(folder: &Folder, words: &str) -> Terminal {
    let terminal = Terminal::run(folder.command(words), 120, 30);
    terminal.wait_for(&["q quits"]);
    terminal
}

#[test]
fn an_active_run_shows_its_tokens_cost_and_findings_so_far() {
    let folder = Folder::with("");
    let prices = json!({"currency": "USD", "models": {"small": {"input_per_million": 10, "output_per_million": 100}}});
    folder.write("prices.json", prices.to_string());
    let terminal = watch(&folder, "watch --prices prices.json");
    terminal.wait_for(&["No run is active"]);

    let mut events = Events::default();
    events.start("first-run", json!({})).model(json!({}));
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["first-run", "reviewer", "1,100", "$0.0200"]);
    terminal.wait_for(&["prices: prices.json, then genai-prices"]);

    for _ in 0..3 {
        events.call("Read", json!({"args_hash": "a", "label": "lib.rs"}));
    }
    events.model(json!({"input_tokens": null, "output_tokens": null}));
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["! ", "Read lib.rs", "3 times"]);
    terminal.wait_for(&["first-run", "≥ 1,100", "≥ $0.0200"]);

    events.end(json!({"outcome": "error"}));
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["0 active", "1 ended", "1 failed"]);
    terminal.wait_for(&["agent.run reviewer", "✗ error"]);
}

#[test]
fn a_resumed_run_is_one_run_and_a_narrow_screen_keeps_its_cost() {
    let folder = Folder::with("");
    let terminal = Terminal::run(folder.command("watch"), 50, 30);
    terminal.wait_for(&["q quits"]);
    let (mut events, call) = (
        Events::default(),
        json!({"provider": "openai", "model": "gpt-4o"}),
    );
    events
        .start("parent", json!({}))
        .model(call.clone())
        .end(json!({}));
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["1 ended", "cost $0.00350"]);

    events
        .start("parent", json!({"writer": "later"}))
        .model(call);
    let mut inner = Events::default();
    inner
        .start(
            "inner",
            json!({"parent_run_id": "parent", "span_id": "i", "agent": "scout"}),
        )
        .end(json!({}));
    events.rows.append(&mut inner.rows);
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["1 active", "0 ended"]);
    terminal.wait_for(&["parent", "2,200", "$0.00700"]);
    terminal.wait_for(&["parent", "↳", "agent.run"]);
    append(&folder, "events.jsonl", events.end(json!({})));
    terminal.wait_for(&["0 active", "1 ended"]);
}

#[test]
fn a_clock_runs_while_the_writer_lives_and_the_run_is_given_up_when_it_is_killed() {
    let folder = Folder::with("");
    let proxy = stuck_proxy(&folder, "stuck");
    let terminal = watch(&folder, "watch");
    let activity = || {
        let screen = terminal.wait_for(&["└ tools/call Bash"]);
        screen
            .lines()
            .find(|line| line.contains('└'))
            .unwrap()
            .to_owned()
    };
    let at_first = activity();
    eventually(|| (activity() != at_first).then_some(()));
    assert!(!terminal.text().contains("no sign of its process"));

    proxy.signal(Signal::KILL);
    terminal.wait_for(&["stuck", "its process is gone"]);
    terminal.wait_for(&["Never ended: Bash"]);
    terminal.wait_for(&["0 active", "1 ended", "1 failed"]);
}

#[test]
fn an_idle_file_sends_nothing_to_the_terminal() {
    let mut events = Events::default();
    let folder = Folder::with(events.start("r1", json!({})).calls(1, 0).end(json!({})));
    let terminal = watch(&folder, "watch");
    terminal.wait_for(&["agent.run reviewer", "1 call"]);
    terminal.wait_for(&["0 active", "0 ended"]);
    let sent = terminal.bytes().len();
    std::thread::sleep(Duration::from_millis(1200));
    assert_eq!(terminal.bytes().len(), sent);
}

#[test]
fn users_text_stays_text_and_within_its_line() {
    let folder = Folder::with("");
    let terminal = watch(&folder, "watch");
    let attack = "\u{1b}]0;owned\u{7}\u{9b}2J\r\nX";
    let mut events = Events::default();
    events.start(attack, json!({"agent": attack}));
    events.call("Wide", json!({"label": "漢".repeat(5000)}));
    events.call(attack, json!({"label": attack}));
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&[r"tool.\u{1b}]0;owned\u{7}\u{9b}2J\r\nX"]);
    terminal.wait_for(&["tool.Wide", "漢…"]);
    let sent = String::from_utf8_lossy(&terminal.bytes()).into_owned();
    assert!(!sent.contains(['\u{7}', '\u{9b}', '\n']) && !sent.contains("\u{1b}]"));
}

#[test]
fn it_follows_the_size_of_the_window() {
    let mut events = Events::default();
    let folder = Folder::with("");
    let terminal = watch(&folder, "watch");
    for run in 0..40 {
        events
            .start(&format!("run-{run}"), json!({}))
            .model(json!({}));
    }
    append(&folder, "events.jsonl", &mut events);
    terminal.wait_for(&["and 24 more"]);
    terminal.resize(2, 2);
    terminal.wait_for(&["q…"]);
    terminal.resize(50, 12);
    terminal.wait_for(&["and 36 more"]);
    terminal.wait_for(&["run-0 ", "1,100", "unknown"]);
}

#[test]
fn the_terminal_is_restored_however_it_is_asked_to_leave() {
    let folder = Folder::with("");
    let ways: [&dyn Fn(&mut Terminal); 5] = [
        &|terminal| terminal.press("q"),
        &|terminal| terminal.press("\u{3}"),
        &|terminal| terminal.signal(Signal::INT),
        &|terminal| terminal.signal(Signal::TERM),
        &|terminal| terminal.signal(Signal::HUP),
    ];
    for leave in ways {
        let mut terminal = watch(&folder, "watch");
        assert!(!terminal.is_restored());
        leave(&mut terminal);
        assert!(terminal.exit().success());
        eventually(|| terminal.is_restored().then_some(()));
    }
}

#[test]
fn the_terminal_is_restored_while_it_is_suspended_and_before_an_error() {
    let folder = Folder::with("");
    let mut terminal = watch(&folder, "watch");
    terminal.press("\u{1a}");
    eventually(|| terminal.is_restored().then_some(()));
    eventually(|| {
        terminal.signal(Signal::CONT);
        terminal.text().contains("q quits").then_some(())
    });

    std::fs::remove_file(folder.path("events.jsonl")).unwrap();
    std::fs::create_dir(folder.path("events.jsonl")).unwrap();
    assert_eq!(terminal.exit().code(), Some(2));
    terminal.wait_for(&["cannot read events.jsonl"]);
    assert!(terminal.is_restored());
}
