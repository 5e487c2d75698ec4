//! `turnscope gate`.

use serde_json::json;

use crate::support::events::{Events, Folder, Ran};

fn one_run(good: usize, bad: usize) -> Events {
    let mut events = Events::default();
    events
        .start("r1", json!({}))
        .calls(good, bad)
        .end(json!({}));
    events
}

#[test]
fn it_fails_only_above_the_rate() {
    let folder = Folder::with(one_run(3, 1));
    let expected = "tool_error_rate=0.250 (1/4)\njudged 1 run: r1\njudged 1 server: files\n0 of 1 run ended badly\nfail: ";
    folder.run("gate").expect(1, expected);
    folder.run("gate --max-error-rate 25%").expect(0, "pass");
    folder
        .run("gate --max-error-rate 25")
        .expect(2, "from 0 to 1");
    Folder::with(one_run(4, 1))
        .run("gate")
        .expect(0, "=0.200 (1/5)");
    Folder::with(one_run(993, 7))
        .run("gate --max-error-rate 0.7%")
        .expect(0, "(7/1000)");

    let json = folder.json("gate");
    assert_eq!(
        (&json["verdict"], &json["tool_error_rate"]),
        (&json!("fail"), &json!(0.25))
    );
}

#[test]
fn a_completed_run_that_called_no_tool_passes() {
    Folder::with(one_run(0, 0)).run("gate").expect(0, "(0/0)");
}

#[test]
fn a_plain_file_is_judged_on_its_rate() {
    let row = |ok| {
        format!(
            "{}\n",
            json!({"schema": "events.v1", "tool": "Read", "ok": ok})
        )
    };
    let folder = Folder::with([true, true, false].map(row).concat());
    folder.run("gate").expect(1, "(1/3)");
    folder.run("gate --since 2h").expect(2, "no `ts`");
}

#[test]
fn a_missing_or_empty_file_cannot_be_judged() {
    let folder = Folder::with("");
    folder
        .run("gate absent.jsonl")
        .expect(2, "cannot read absent.jsonl");
    folder
        .run("gate")
        .expect(2, "neither a tool call nor a completed run");
}

#[test]
fn a_run_that_one_of_its_writers_never_ended_cannot_be_judged() {
    let mut events = one_run(5, 0);
    events.start("r1", json!({"writer": "p", "server": "shell"}));
    let never_ended = "run r1 was never ended by the proxy of shell";
    Folder::with(&events).run("gate").expect(2, never_ended);
    Folder::with(events.end(json!({})))
        .run("gate")
        .expect(0, "judged 1 run");
}

#[test]
fn a_killed_run_whose_start_was_rotated_away_cannot_be_judged() {
    let mut events = one_run(1, 0);
    events.start("r2", json!({})).rows.pop();
    Folder::with(events.calls(2, 0))
        .run("gate")
        .expect(2, "run r2 was never ended");
}

#[test]
fn a_server_that_failed_to_start_cannot_be_judged() {
    let mut events = one_run(5, 0);
    events.start("r2", json!({"server": "shell"}));
    events.end(json!({"outcome": "error", "error_type": "server_start_failed"}));
    Folder::with(events)
        .run("gate")
        .expect(2, "the server shell failed to start");
}

#[test]
fn too_few_calls_runs_or_servers_cannot_be_judged() {
    let mut events = one_run(3, 0);
    events
        .start("sub", json!({"parent_run_id": "r1"}))
        .end(json!({}));
    let folder = Folder::with(events);
    folder
        .run("gate --min-calls 3 --expect-runs 1 --expect-server files")
        .expect(0, "pass");
    folder
        .run("gate --min-calls 4")
        .expect(2, "3 calls, but --min-calls is 4");
    folder
        .run("gate --expect-runs 2")
        .expect(2, "1 run, but --expect-runs is 2");
    folder
        .run("gate --expect-server files,shell")
        .expect(2, "expected server shell");
}

#[test]
fn fewer_rows_than_a_marker_declares_cannot_be_judged() {
    let mut events = one_run(2, 1);
    // Neither a copy of another row nor the server's row makes up for the lost one.
    events.rows[3] = events.rows[2].clone();
    let marker = events.rows.pop().unwrap();
    events.served("server", json!({})).rows.push(marker);
    let ran = Folder::with(events).run("gate");
    ran.expect(2, "run r1 declares 3 tool calls, but the files have 2");
}

#[test]
fn a_damaged_line_cannot_be_judged() {
    for line in [
        r#"{"schema":"events.v1","ok":fa"#,
        r#"{"schema":"events.v1","tool":"Read"}"#,
    ] {
        let ran = Folder::with(format!("{}{line}", one_run(2, 0))).run("gate");
        ran.expect(2, "damaged line at events.jsonl:5");
    }
}

#[test]
fn a_call_counts_once_as_its_outermost_side_saw_it() {
    let mut events = Events::default();
    events.start("r1", json!({}));
    for channel in [None, None, None, Some("transport")] {
        let as_served = json!({"schema": "events.v1", "ok": true, "error_channel": null});
        events.call("Read", json!({"error_channel": channel}));
        events
            .served("proxy", as_served.clone())
            .served("server", as_served);
    }
    let folder = Folder::with(events.end(json!({})));
    folder.run("gate").expect(1, "(1/4)");
    events.rows.reverse();
    folder.write("reversed.jsonl", events.to_string());
    folder.run("gate reversed.jsonl").expect(1, "(1/4)");
    folder
        .run("gate events.jsonl reversed.jsonl")
        .expect(1, "(1/4)");
}

#[test]
fn one_bad_server_or_tool_does_not_hide_behind_the_others() {
    let mut events = Events::default();
    events.start("r1", json!({})).calls(9, 0);
    events.call("Bash", json!({"server": "shell", "error_channel": "crash"}));
    let folder = Folder::with(events.end(json!({})));
    folder.run("gate").expect(0, "(1/10)");
    folder
        .run("gate --per server")
        .expect(1, "server shell: tool_error_rate=1.000 (1/1)");
    folder
        .run("gate --per tool")
        .expect(1, "the error rate of tool Bash is above 0.2");
}

#[test]
fn channels_and_superseded_attempts_can_be_left_out() {
    let mut events = Events::default();
    events.start("r1", json!({}));
    let attempts = [
        (1, Some("crash")),
        (1, Some("transport")),
        (2, Some("crash")),
        (3, None),
    ];
    for (attempt, channel) in attempts {
        events.call(
            "Read",
            json!({"attempt": attempt, "error_channel": channel}),
        );
    }
    let folder = Folder::with(events.end(json!({})));
    folder.run("gate").expect(1, "(3/4)");
    folder.run("gate --ignore-channel crash").expect(1, "(1/2)");
    folder.run("gate --final-attempts").expect(1, "(1/2)");
    folder
        .run("gate --final-attempts --ignore-channel crash")
        .expect(0, "(0/1)");
    folder
        .run("gate --final-attempts --ignore-channel transport")
        .expect(1, "(1/2)");
}

#[test]
fn picked_runs_are_judged_with_their_sub_agents() {
    let mut events = Events::default();
    events.start("build-12", json!({})).calls(0, 4);
    events
        .start("build-2", json!({}))
        .calls(4, 0)
        .end(json!({}));
    events
        .start("sub", json!({"parent_run_id": "build-2"}))
        .calls(0, 1)
        .end(json!({}));
    let folder = Folder::with(events);
    folder.run("gate").expect(2, "build-12 was never ended");
    for option in [
        "--last",
        "--run build-2",
        "--since 2027-01-15T08:00:00.040Z",
    ] {
        let ran = folder.run(&format!("gate {option}"));
        ran.expect(0, "(1/5)\njudged 1 run: build-2\n");
    }
    folder
        .run("gate --run build-1")
        .expect(2, "no run has the id");
    folder
        .run("gate --since 2999-01-01")
        .expect(2, "neither a tool call");
}

#[test]
fn the_last_run_is_not_the_empty_one_of_a_proxy_that_it_started() {
    let mut events = one_run(1, 1);
    events.start(
        "proxy",
        json!({"server": "files", "writer": "p", "start_us": 1_800_000_000_001_000_u64}),
    );
    Folder::with(events.end(json!({})))
        .run("gate --last")
        .expect(1, "judged 1 run: r1");
}

#[test]
fn observing_reports_and_always_exits_0() {
    let folder = Folder::with(one_run(0, 1));
    folder
        .run("gate --observe")
        .expect(0, "fail (only observing)");
    folder
        .run("gate --observe absent")
        .expect(0, "could not judge (only observing)");
}

#[test]
fn the_job_summary_is_appended_to_and_names_stay_text() {
    let mut events = Events::default();
    events.call("Read", json!({"server": "`<b>\n::error::##[error]"}));
    let folder = Folder::with(events);
    folder.write("summary.md", "earlier\n");
    let ran = Ran::of(
        folder
            .command("gate")
            .env("GITHUB_STEP_SUMMARY", "summary.md"),
    );
    assert!(
        !ran.stdout.contains("\n::") && !ran.stdout.contains("##["),
        "{ran:?}"
    );
    let summary = folder.read("summary.md");
    assert!(
        summary
            .starts_with("earlier\n### Tool error gate: pass\n\n- `tool_error_rate=0.000 (0/1)`")
    );
    assert!(
        summary.contains(r"- `` judged 1 server: `<b>\n::error::##[error] ``"),
        "{summary}"
    );
}

#[test]
fn a_killed_run_cannot_be_judged_though_no_marker_is_left() {
    for (keys, status) in [
        (json!({}), 2),
        (json!({"side": "proxy"}), 2),
        (json!({"run_id": null}), 0),
        (json!({"writer": null}), 0),
        (json!({"side": "server", "call_id": "the caller's"}), 0),
    ] {
        let mut events = Events::default();
        events.start("r1", json!({})).rows.pop();
        Folder::with(events.call("Read", keys))
            .run("gate")
            .expect(status, "(0/1)");
    }
}

#[test]
fn a_server_that_calls_tools_for_its_caller_needs_no_marker() {
    let mut events = Events::default();
    events.start("r1", json!({})).rows.pop();
    events.calls(1, 0).call(
        "Search",
        json!({"side": "server", "call_id": "the caller's"}),
    );
    Folder::with(events).run("gate").expect(0, "(0/2)");
}

#[test]
fn a_server_that_died_is_named_and_is_a_gap_if_it_answered_no_call() {
    for (answered, status, words) in [
        (9, 0, "files died\n"),
        (0, 2, "files died without answering"),
    ] {
        let mut events = Events::default();
        // What the same server answered behind another proxy is no excuse.
        events
            .proxy("earlier")
            .call("Read", json!({"side": "proxy"}))
            .end(json!({}));
        events.proxy("files");
        for _ in 0..answered {
            events.call("Read", json!({"side": "proxy"}));
        }
        events.call(
            "Read",
            json!({"side": "proxy", "error_channel": "transport"}),
        );
        let folder =
            Folder::with(events.end(json!({"outcome": "error", "error_type": "server_died"})));
        folder.run("gate").expect(status, words);
        assert_eq!(folder.json("gate")["servers_that_died"], json!(["files"]));
    }
}

#[test]
fn an_idle_proxy_is_not_one_of_the_expected_runs() {
    let mut events = one_run(1, 0);
    events.proxy("idle").end(json!({}));
    events.proxy("busy").calls(1, 0).end(json!({}));
    let folder = Folder::with(events);
    folder
        .run("gate --expect-runs 2")
        .expect(0, "judged 2 runs: r1, busy");
    folder.run("gate --expect-runs 3").expect(2, "2 runs, but");
}

#[test]
#[cfg(target_os = "linux")]
fn observing_exits_0_even_if_the_verdict_cannot_be_printed() {
    let full = std::fs::File::create("/dev/full").unwrap();
    Ran::of(
        Folder::with(one_run(1, 0))
            .command("gate --observe")
            .stdout(full),
    )
    .expect(0, "turnscope: ");
}
