use std::collections::BTreeMap;
use std::path::Path;

use turnscope::{Outcome, Usage};

use super::again::{agent_process, is_agent};
use super::collector::{Collector, Reply, Span, SpanKind};
use super::{KILLED_RUN, Ran, folder_with, turnscope};

fn replay(folder: &Path, collector: &Collector, options: &[&str]) -> Ran {
    turnscope(
        folder,
        &[],
        &[&["replay", "--endpoint", &collector.url()], options].concat(),
    )
}

fn by_id(collector: &Collector) -> BTreeMap<String, Span> {
    collector
        .spans()
        .into_iter()
        .map(|span| (span.span_id.clone(), span))
        .collect()
}

fn a_run_with_every_kind_of_span() {
    let run = turnscope::run("reviewer")
        .tenant("acme")
        .goal("review")
        .conversation("c1")
        .user("u1");
    run.prompt("prompt").trace_blocking(|run| {
        turnscope::turn().trace_blocking(|_| {
            turnscope::model_call("openai", "gpt")
                .purpose("plan")
                .trace_blocking(|call| {
                    call.usage(Usage::new(12, 3).cached(10));
                    call.finish_reason("stop");
                });
            use Outcome::*;
            for outcome in [
                Ok,
                Error,
                Protocol(-32602),
                Refused,
                Crash,
                Timeout,
                Disconnected,
                Cancelled,
            ] {
                turnscope::tool("Read")
                    .server("files")
                    .arguments(&[1, 2])
                    .start()
                    .finish(outcome);
            }
            turnscope::tool("Task")
                .trace_blocking(|_| turnscope::run("helper").trace_blocking(|_| ()));
        });
        run.evaluation("quality", 0.9, "pass");
    });
}

#[test]
fn replayed_spans_look_like_the_originals() {
    if is_agent() {
        let _telemetry = turnscope::builder().service("harness").init().unwrap();
        return a_run_with_every_kind_of_span();
    }
    let (live, later, folder) = (
        Collector::start(),
        Collector::start(),
        tempfile::tempdir().unwrap(),
    );
    assert!(
        agent_process(folder.path(), &live.url())
            .output()
            .unwrap()
            .status
            .success()
    );
    replay(folder.path(), &later, &[])
        .expect(0)
        .says("sent 13 spans");

    let (originals, replayed) = (by_id(&live), by_id(&later));
    assert!(originals.keys().eq(replayed.keys()));
    for (original, mut copy) in originals.into_values().zip(replayed.into_values()) {
        assert_eq!(
            copy.attributes.remove("turnscope.replayed"),
            Some(true.into())
        );
        let raw = std::mem::replace(&mut copy.raw, original.raw.clone());
        assert_eq!(copy, original);
        assert_eq!(raw.status, original.raw.status);
        assert!(
            raw.start_time_unix_nano
                .abs_diff(original.raw.start_time_unix_nano)
                < 50_000_000
        );
        assert!(
            raw.end_time_unix_nano
                .abs_diff(original.raw.end_time_unix_nano)
                < 50_000_000
        );
    }
}

#[test]
fn a_killed_run_becomes_a_whole_tree_with_its_unfinished_spans_marked() {
    let collector = Collector::start();
    replay(
        folder_with(&format!("{KILLED_RUN}{{\"schema\":\"eve")).path(),
        &collector,
        &[],
    )
    .expect(0)
    .says("damaged line");
    let spans = by_id(&collector);
    let gist: Vec<_> = (spans.values())
        .map(|span| {
            (
                &*span.name,
                &*span.service,
                &span.parent_span_id[14..],
                span.error.as_deref(),
            )
        })
        .collect();
    let unfinished = Some("unfinished");
    assert_eq!(
        gist,
        [
            ("agent.run", "harness", "ff", unfinished),
            ("agent.turn", "harness", "a1", unfinished),
            ("tool.Bash", "harness", "a2", unfinished),
            ("tool.Read", "harness", "a2", unfinished),
            ("tools/call Read", "files", "a4", None),
        ]
    );
    let (run, served) = (&spans["00000000000000a1"], &spans["00000000000000a5"]);
    assert_eq!(
        (served.kind, served.raw.start_time_unix_nano),
        (SpanKind::Server, 1_800_000_000_000_300_000)
    );
    assert_eq!(
        [run, served].map(|span| span.raw.end_time_unix_nano),
        [1_800_000_000_002_300_000; 2]
    );
    assert_eq!(run.attributes["turnscope.outcome"], "unfinished");
}

#[test]
fn plain_rows_of_other_tools_get_the_same_ids_each_time() {
    let row = r#"{"schema":"events.v1","ts":"2027-01-15T08:00:00.000+00:00","tool":"Read","latency_ms":18,"ok":false,"error_channel":"protocol","mcp_method":"tools/call"}"#;
    let folder = folder_with(&format!("\u{feff}{row}\r\n{row}\r\n"));
    let (first, second) = (Collector::start(), Collector::start());
    replay(folder.path(), &first, &[]).expect(0);
    replay(folder.path(), &second, &[]).expect(0);
    assert_eq!((by_id(&first).len(), by_id(&first)), (2, by_id(&second)));
    let span = &first.spans()[0];
    assert_eq!(
        (&*span.name, span.error.as_deref()),
        ("tool.Read", Some("protocol"))
    );
    assert_eq!(
        span.raw.end_time_unix_nano - span.raw.start_time_unix_nano,
        18_000_000
    );
}

#[test]
fn what_is_not_sent_is_said() {
    let collector = Collector::start();
    let folder = folder_with(concat!(
        r#"{"schema":"events.v1","tool":"A","ok":true,"ts":"2027-01-15T08:00:00Z","sampled":false}"#,
        "\n",
        r#"{"schema":"events.v1","tool":"B","ok":true,"ts":"2027-01-15 08:00:00"}"#,
    ));
    let report = replay(folder.path(), &collector, &["--format", "json"])
        .expect(1)
        .json();
    assert_eq!(
        ["delivered", "unsampled", "timeless"].map(|key| report[key].as_u64().unwrap()),
        [0, 1, 1]
    );
    replay(folder.path(), &collector, &["--unsampled"])
        .expect(1)
        .says("sent 1 span ")
        .says("a zone");
    replay(folder_with("").path(), &collector, &[])
        .expect(2)
        .says("no run or tool call");
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_fails_the_command() {
    let (collector, folder) = (Collector::start(), folder_with(KILLED_RUN));
    collector.first([
        Reply::Status(503),
        Reply::Accept,
        Reply::Status(401),
        Reply::Partial(2, "too old"),
    ]);
    replay(folder.path(), &collector, &[])
        .expect(0)
        .says("sent 5 spans");
    replay(folder.path(), &collector, &[])
        .expect(1)
        .says("sent 0 spans")
        .says("HTTP 401");
    replay(folder.path(), &collector, &[])
        .expect(1)
        .says("2 spans, rejected")
        .says("too old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
