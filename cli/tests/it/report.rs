//! `turnscope report`, and the DuckDB query that gives the same figures.

use serde_json::{Value, json};

use crate::support::events::{Events, Folder, Ran, peer_program};

fn sample() -> Folder {
    let mut events = Events::default();
    events.start("r1", json!({}));
    for ms in [10.0, 20.0, 40.000_4] {
        events.call("Read", json!({"latency_ms": ms}));
    }
    let refusal = json!({"server": "shell", "error_channel": "protocol", "refused": true, "attempt": 2, "retries_exhausted": true});
    Folder::with(events.call("Bash", refusal).end(json!({})))
}

#[test]
fn each_tool_gets_its_figures() {
    let expected = "\
bucket   tool  calls  share  total time      p95  bytes  errors  retries  exhausted  refused  errors by channel
inspect  Read      3  75.0%     70.0 ms  38.0 ms     96       0        0          0        0
mutate   Bash      1  25.0%     10.0 ms  10.0 ms     32       1        1          1        1         1 protocol
";
    assert_eq!(sample().run("report").stdout, expected);
    let read = &sample().json("report")["tools"][0];
    let keys = [
        "bucket",
        "tool",
        "calls",
        "call_share_pct",
        "total_ms",
        "p95_ms",
        "payload_bytes",
        "errors",
    ];
    assert_eq!(
        json!(keys.map(|key| &read[key])),
        json!(["inspect", "Read", 3, 75.0, 70.0, 38.0, 96, 0])
    );
}

#[test]
fn buckets_and_groups_can_be_set() {
    let ran = sample().run("report --by server --bucket run=Bash,Sh --format csv");
    ran.expect(0, "server,bucket,tool,calls,call_share_pct,")
        .expect(0, "\nfiles,other,Read,3,100.0,70.0,38.0,6,90,96,0,")
        .expect(0, "\nshell,run,Bash,1,100.0,");
}

#[test]
fn names_stay_text_in_every_format() {
    let name = "=1+1|\u{1b}[2J\n</script><img src=x>`";
    let folder = Folder::with(Events::default().call(name, json!({"label": name})));
    for command in [
        "report",
        "tree",
        "diff events.jsonl events.jsonl",
        "gate --per tool",
    ] {
        let ran = folder.run(command);
        assert!(
            !ran.expect(0, r"=1+1|\u{1b}[2J\n<")
                .stdout
                .contains('\u{1b}'),
            "{command}"
        );
    }
    folder
        .run("report --format csv")
        .expect(0, "\nother,'=1+1|");
    folder
        .run("report --format markdown")
        .expect(0, r"| `` =1+1\|\u{1b}[2J\n</script><img src=x>` `` |");
    assert!(
        !folder
            .run("report --format html")
            .expect(0, "img src=x")
            .stdout
            .contains("<img")
    );
    assert_eq!(folder.json("report")["tools"][0]["tool"], name);
}

const RUN_IN_DUCKDB: &str = "
import duckdb, json, sys
rows = duckdb.sql(sys.argv[1])
print(json.dumps([rows.columns, *rows.fetchall()]))";

#[test]
#[ignore = "needs Python with duckdb"]
fn peer_duckdb_gives_the_same_figures_on_random_files() {
    let groups = [
        ("", ""),
        ("server", "server"),
        ("tenant", "tenant"),
        ("run", "run_id"),
        ("tools_sha", "tools_sha"),
        ("prompt_sha", "prompt_sha"),
    ];
    for (seed, (by, key)) in (0..18).zip(groups.into_iter().cycle()) {
        let file = Events::random(seed, [2, 60, 3000][seed as usize / 6]).to_string();
        let (first, second) = file.split_at(file.find("runs.v1").unwrap() + 7);
        // The cut makes two damaged lines, which both must skip.
        let folder = Folder::with(first);
        folder.write("more.jsonl", second);

        let option = if by.is_empty() { "" } else { "--by" };
        let ours = folder.run(&format!(
            "report events.jsonl more.jsonl --format csv {option} {by}"
        ));
        let sql = folder.run("report --sql").stdout;
        let sql = format!(
            "SET VARIABLE files = ['events.jsonl', 'more.jsonl']; SET VARIABLE group_by = '{key}';\n{sql}"
        );
        let mut python = peer_program("TURNSCOPE_TEST_DUCKDB_PYTHON");
        let theirs = Ran::of(
            python
                .args(["-c", RUN_IN_DUCKDB, &sql])
                .current_dir(folder.path("")),
        );
        let theirs: Vec<Vec<Value>> =
            serde_json::from_str(&theirs.expect(0, "p95_ms").stdout).unwrap();

        let mut ours = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(ours.stdout.as_bytes());
        let ours: Vec<_> = ours.records().map(Result::unwrap).collect();
        assert!(ours.len() > 1 && ours.len() == theirs.len(), "seed {seed}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let figures = &theirs[usize::from(by.is_empty())..];
            assert_eq!(ours.len(), figures.len());
            let same = |(ours, theirs): (&str, &Value)| match theirs {
                Value::Null => ours.is_empty(),
                Value::String(text) => ours == if text == "group" { key } else { text },
                // Floats summed in another order can round to the next microsecond.
                _ => (ours.parse::<f64>().unwrap() - theirs.as_f64().unwrap()).abs() < 0.0011,
            };
            assert!(
                ours.iter().zip(figures).all(same),
                "seed {seed}: {ours:?} and {theirs:?}"
            );
        }
    }
}
