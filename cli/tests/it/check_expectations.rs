//! `turnscope check` with expectations.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran};

fn good(events: &mut Events, id: &str) {
    events.start(id, json!({})).model(json!({}));
    events.call("Read", json!({"error_channel": "tool_result"}));
    events.call("test", json!({})).model(json!({}));
    events.call("commit", json!({}));
    events.end(json!({"eval_name": "correct", "eval_score": 0.9, "eval_verdict": "pass"}));
}

/// Nine good runs, and one that loops, commits before it tests, and ends with `keys`.
fn ten_runs(keys: Value) -> Events {
    let mut events = Events::default();
    (0..9).for_each(|nth| good(&mut events, &format!("good-{nth}")));
    events.start("odd", json!({})).call("commit", json!({}));
    for _ in 0..5 {
        events
            .model(json!({}))
            .call("Bash", json!({"args_hash": "a"}));
    }
    events.call("test", json!({})).end(keys);
    events
}

fn scored(score: f64, verdict: &str) -> Value {
    json!({"eval_name": "correct", "eval_score": score, "eval_verdict": verdict})
}

#[test]
fn with_no_options_it_fails_if_any_run_failed_and_says_which() {
    let recovered = Folder::with(ten_runs(json!({}))).run("check");
    assert_eq!(
        (recovered.status, &*recovered.stdout),
        (0, "pass: 0 of 10 runs failed\n")
    );

    let crashed = json!({"outcome": "error", "error_type": "Timeout"});
    let mut killed = ten_runs(json!({}));
    killed.rows.pop();
    for (events, why) in [
        (
            ten_runs(scored(0.1, "Fail")),
            "failed the evaluation correct",
        ),
        (ten_runs(crashed), "ended with error (Timeout)"),
        (killed, "never ended"),
    ] {
        let folder = Folder::with(events);
        let expected = format!(
            "fail: 1 of 10 runs failed\nwhy: 1 {why}\nopen: turnscope tree events.jsonl --run odd\n"
        );
        folder.run("check").expect(1, &expected);
        folder.run("check --max-turns 9").expect(1, &expected);
        folder.run("check --max-failed 10%").expect(0, "pass");
        folder
            .run("check --max-failed 0.09")
            .expect(1, "at most 9% may");
        folder
            .run("check --observe")
            .expect(0, "fail (only observing)");
    }
}

#[test]
fn each_expectation_is_met_at_its_limit_and_missed_beyond_it() {
    let folder = Folder::with(ten_runs(scored(0.4, "pass")));
    for (met, missed, words) in [
        (
            "--max-turns 5",
            "--max-turns 4",
            "1 of 10 runs took more than 4 turns\nwhy: the longest took 5 turns",
        ),
        (
            "--max-time 570ms",
            "--max-time 0.5s",
            "the longest took 570 ms",
        ),
        (
            "--min-score correct=0.4",
            "--min-score correct=0.5",
            "1 of 10 runs scored below 0.5 in correct",
        ),
        (
            "--min-mean-score correct=0.85",
            "--min-mean-score correct=0.86",
            "the mean score of correct is 0.85",
        ),
        (
            "--must-call test,commit",
            "--must-call Read",
            "1 of 10 runs did not call Read",
        ),
        (
            "--must-not-call Edit",
            "--must-not-call Edit,Bash",
            "1 of 10 runs called Bash",
        ),
        (
            "--in-order commit",
            "--in-order test,commit",
            "no call to commit came after test",
        ),
        (
            "--forbid hung,cache_lost",
            "--forbid loop",
            "why: Loop: Bash, 5 times in a row",
        ),
    ] {
        folder.run(&format!("check {met}")).expect(0, "met: ");
        let ran = folder.run(&format!("check {missed}"));
        ran.expect(1, words).expect(1, "events.jsonl --run odd\n");
    }
}

#[test]
fn a_toml_file_means_the_same_as_the_flags_which_override_it() {
    let folder = Folder::with(ten_runs(scored(0.4, "fail")));
    let toml = r#"
        max_failed = "10%"
        max-turns = 4
        max_time = "1m"
        must_call = ["test"]
        must_not_call = ["Bash"]
        in_order = ["test", "commit"]
        forbid = ["loop", "drifting_loop"]
        expect_runs = 10
        min_score = { correct = 1 }
        min_mean_score.correct = 0.5
    "#;
    let flags = "check --max-failed 0.1 --max-turns 4 --max-time 60s --must-call test --must-not-call Bash --in-order test,commit --forbid loop,drifting_loop --expect-runs 10 --min-score correct=1 --min-mean-score correct=0.5";
    for saved in [
        toml.to_owned(),
        toml.replace(r#"", ""#, ", ")
            .replace(r#"["Bash"]"#, r#""Bash ""#)
            .replace("= 4", r#"= "4""#)
            .replace("= 0.5", r#"= "0.5""#),
        format!("\u{feff}{}", toml.replace('\n', "\r\n")),
    ] {
        folder.write("expect.toml", saved);
        assert_eq!(
            folder.json("check --expect expect.toml"),
            folder.json(flags)
        );
    }
    let ran = folder.run("check --expect expect.toml --max-turns 5");
    ran.expect(1, "met: 0 of 10 runs took more than 5 turns");

    for (line, words) in [
        ("max_turn = 4", "unknown field `max_turn`"),
        ("", "has no expectation"),
        ("max_time = 90", "with its unit"),
        ("max_failed = 10", "like 0.2 or 20%"),
        ("forbid = ['loops']", "unknown variant `loops`"),
        ("forbid = ['time']", "unknown variant `time`"),
        ("min_score.correct = nan", "finite"),
    ] {
        folder.write("expect.toml", line);
        let ran = folder.run("check --expect expect.toml");
        ran.expect(2, "expect.toml").expect(2, words);
    }
}

#[test]
fn what_the_rows_cannot_tell_is_never_a_pass() {
    let folder = Folder::with(ten_runs(json!({})));
    for (flags, words) in [
        (
            "--min-score correct=0.5",
            "1 of 10 runs had no evaluation correct",
        ),
        (
            "--min-mean-score corect=0.5",
            "no evaluation corect; there are correct",
        ),
        ("--must-not-call bash", "but Bash was called"),
        ("--expect-runs 11", "10 runs, but --expect-runs is 11"),
        ("--agent nobody", "there is no run to judge"),
        ("missing.jsonl", "cannot read missing.jsonl"),
    ] {
        folder.run(&format!("check {flags}")).expect(2, words);
    }
    let plain = Folder::with(r#"{"schema":"events.v1","ok":true}"#);
    plain
        .run("check")
        .expect(2, "no runs.v1 row says how 1 run ended");
    let ran = plain.run("check --max-failed 1 --max-turns 3");
    ran.expect(2, "the rows of no run tell");
}

#[test]
fn incomplete_evidence_is_refused_on_either_side() {
    let whole = ten_runs(json!({}));
    let mut short = ten_runs(json!({}));
    short.rows.remove(2);
    let folder = Folder::with(&whole);
    for (text, words) in [
        (short.to_string(), "declares 3 tool calls"),
        (format!("{whole}{{\"schema\":\"ev\n"), "damaged line"),
    ] {
        folder.write("bad.jsonl", text);
        folder.run("check bad.jsonl").expect(2, words);
        let ran = folder.run("check --baseline bad.jsonl");
        ran.expect(2, "could not judge: the baseline: ")
            .expect(2, words);
    }
}

#[test]
fn names_stay_text_in_every_format_and_in_the_job_summary() {
    let mut events = Events::default();
    events.start("a b;$(x)", json!({}));
    let name = "<b>@me</b> & \"x\"\n::error::\u{1b}`";
    let folder = Folder::with(events.end(json!({"eval_name": name, "eval_verdict": "fail"})));

    let text = folder.run("check");
    text.expect(1, "--run 'a b;$(x)'");
    assert_eq!(text.stdout.lines().count(), 3, "{}", text.stdout);

    let summary = folder.path("summary.md");
    let markdown = Ran::of(
        folder
            .command("check --format markdown")
            .env("GITHUB_STEP_SUMMARY", summary),
    );
    markdown.expect(
        1,
        "### Run check: fail\n\n- **fail:** `1 of 1 run failed`\n- **why:** `` 1 failed",
    );
    assert_eq!(folder.read("summary.md"), markdown.stdout);

    let junit = folder.run("check --format junit");
    junit.expect(1, r#"tests="2" failures="1" errors="0""#);
    junit.expect(1, "&#60;b&#62;@me&#60;/b&#62; &#38; &#34;x&#34;\\n");
    folder
        .run("check nothing.jsonl --format junit")
        .expect(2, "<error message=\"cannot read");
}

#[test]
fn an_mcp_tool_may_be_named_as_the_agent_names_it() {
    let mut events = Events::default();
    events.start("a", json!({}));
    for (server, tool) in [("my.files", "delete"), ("files", "read"), ("web", "read")] {
        events.call(tool, json!({"server": server}));
    }
    for tool in ["drop_all", "wipe", "crm.find"] {
        events.call(tool, json!({"server": null}));
    }
    events.end(json!({}));
    let folder = Folder::with(events);
    for (flag, status, words) in [
        ("--must-not-call drop-all", 2, "but drop_all was called"),
        ("--must-not-call mcp__files__wipe", 2, "but wipe was called"),
        ("--must-not-call find", 2, "but crm.find was called"),
        ("--must-not-call all,force_wipe", 0, "pass"),
        ("--must-not-call mcp__my_files__delete", 1, "called delete"),
        ("--must-not-call mcp_my.files_delete", 1, "called delete"),
        ("--must-call mcp__my_files__delete", 0, "pass"),
        ("--in-order mcp__my_files__delete,read", 0, "pass"),
        ("--must-not-call mcp__web__delete", 0, "pass"),
        ("--must-call mcp__web__delete", 1, "did not call"),
        ("--must-call mcp__web__read", 2, "write read to mean both"),
    ] {
        folder.run(&format!("check {flag}")).expect(status, words);
    }
}
