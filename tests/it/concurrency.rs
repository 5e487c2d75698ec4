//! Runs stay apart, and their spans together, however tasks are scheduled.

use std::collections::HashSet;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::task::yield_now;
use tracing::Instrument;
use turnscope::testing::Capture;
use turnscope::{model_call, run, tool, turn};

use crate::support::scratch::{assert_child_of, attribute, call};

async fn busy_turn(tenant: &str) {
    let chunks = stream::iter([Ok::<_, ()>(1), Ok(2)]).then(async |chunk| {
        yield_now().await;
        chunk
    });
    model_call("p", "m")
        .start()
        .stream(chunks, |call, _| call.finish_reason("stop"))
        .count()
        .await;
    let step = || tool("step").label(tenant).trace(|_| yield_now());
    let spawned = tokio::spawn(step());
    let blocking = tool("step").label(tenant);
    let blocking = tokio::task::spawn_blocking(|| blocking.trace_blocking(|_| ()));
    join_all([step(), step()]).await;
    tokio::try_join!(spawned, blocking).unwrap();
}

async fn two_hundred_runs_give_two_hundred_trees() {
    let capture = Capture::new();
    let runs = (0..200).map(|n| {
        tokio::spawn(capture.run(async move {
            let tenant = n.to_string();
            let two_turns = async |_| {
                for _ in 0..2 {
                    turn().trace(|_| busy_turn(&tenant)).await;
                }
            };
            run("agent").tenant(&tenant).trace(two_turns).await;
        }))
    });
    futures_util::future::try_join_all(runs).await.unwrap();

    let one_turn = format!(
        "  agent.turn\n    agent.model_call\n{}",
        "    tool.step\n".repeat(4)
    );
    assert_eq!(
        capture.outline(),
        format!("agent.run\n{one_turn}{one_turn}").repeat(200)
    );
    assert!(
        capture
            .tool_calls()
            .iter()
            .all(|row| row.label == row.tenant)
    );
    let spans = capture.spans();
    let key = |span, id| {
        (
            attribute(span, "turnscope.tenant").unwrap().to_string(),
            span.span_context.trace_id(),
            id,
        )
    };
    let known: HashSet<_> = spans
        .iter()
        .map(|span| key(span, span.span_context.span_id()))
        .collect();
    let roots: HashSet<_> = spans
        .iter()
        .filter(|span| !known.contains(&key(span, span.parent_span_id)))
        .map(|span| (span.name.clone(), span.span_context.trace_id()))
        .collect();
    assert_eq!((known.len(), roots.len()), (200 * 13, 200));
    assert!(roots.iter().all(|(name, _)| name == "agent.run"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn runs_stay_apart_on_many_threads() {
    two_hundred_runs_give_two_hundred_trees().await;
}

#[tokio::test(flavor = "current_thread")]
async fn runs_stay_apart_on_one_thread() {
    two_hundred_runs_give_two_hundred_trees().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_started_before_the_run_keeps_the_tree() {
    let (jobs, mut inbox) =
        tokio::sync::mpsc::channel::<turnscope::SpanBuilder<turnscope::ToolCall>>(1);
    let worker = tokio::spawn(async move {
        let job = inbox.recv().await.unwrap();
        job.trace(|_| yield_now().instrument(tracing::info_span!("inside")))
            .await;
    });
    let capture = Capture::new();
    let hand_over = async |_| {
        jobs.send(tool("Read")).await.unwrap();
        worker.await.unwrap();
    };
    capture
        .run(async { run("agent").trace(hand_over).await })
        .await;
    assert_child_of(&capture.spans(), "tool.Read", "agent.run");
    assert_child_of(&capture.spans(), "inside", "tool.Read");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_in_the_current_span_belongs_to_the_run() {
    let capture = Capture::new();
    let spawn = async |_| tokio::spawn(capture.run(async { call("Read") }.in_current_span())).await;
    capture
        .run(async { run("agent").trace(spawn).await })
        .await
        .unwrap();
    assert_eq!(capture.outline(), "agent.run\n  tool.Read\n");
}
