use super::collector::Collector;
use super::{ENDPOINT, KILLED_RUN, folder_with, turnscope};

#[test]
fn an_evaluation_reaches_the_runs_file_and_trace_and_fails_it() {
    let end = KILLED_RUN.lines().next().unwrap();
    let end = end.replace(r#""start","#, r#""end","outcome":"ok","latency_ms":5.0,"#);
    let (folder, collector) = (folder_with(&format!("{end}\n")), Collector::start());
    let run = |args: &[&str]| turnscope(folder.path(), &[(ENDPOINT, &collector.url())], args);
    run(&["eval", "r", "right", "0", "--verdict", "fail"])
        .expect(0)
        .says("recorded right 0 for run r");
    run(&["eval", "last", "tone", "-0.5", "--verdict", "pass"]).expect(0);

    let spans = collector.spans();
    let span = spans
        .iter()
        .find(|span| span.name == "evaluation right")
        .unwrap();
    assert_eq!(
        (&*span.trace_id, &*span.parent_span_id, &*span.service),
        (
            "0af7651916cd43dd8448eb211c80319c",
            "00000000000000a1",
            "harness"
        )
    );
    run(&["tree", "--failed"])
        .expect(0)
        .says("right")
        .says("tone");

    run(&["eval", "other", "right", "1"])
        .expect(2)
        .says("other");
    run(&["eval", "r", "right", "NaN"])
        .expect(2)
        .says("expected a number");
}
