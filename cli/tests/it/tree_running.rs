//! Telling a running run from one that never ended.

use serde_json::json;

use crate::support::events::{Folder, column};
use crate::support::live::stuck_proxy;

#[test]
fn a_run_is_running_exactly_while_its_own_process_lives() {
    let folder = Folder::with("");
    let (_alive, killed) = (
        stuck_proxy(&folder, "alive"),
        stuck_proxy(&folder, "killed"),
    );
    let outcomes = || column(&folder.json("tree --list")["runs"], "outcome");
    assert_eq!(outcomes(), json!(["running", "running"]));
    drop(killed);
    assert_eq!(outcomes(), json!(["running", "unfinished"]));

    let alive = folder.run("tree --run alive");
    alive
        .expect(0, "  running for ")
        .expect(0, "Bash → sh  running\n");
    assert!(
        !alive.stdout.to_lowercase().contains("never ended"),
        "{alive:?}"
    );
    folder.run("tree --run killed").expect(0, "never ended");
    folder.run("tree --list").expect(0, "running for ");
    assert_eq!(
        column(&folder.json("tree --list --failed")["runs"], "run_id"),
        json!(["killed"])
    );
    folder.run("gate --run alive").expect(2, "alive");
}

#[test]
fn no_run_of_a_copy_is_running() {
    let folder = Folder::with("");
    let _alive = stuck_proxy(&folder, "alive");
    folder.write("copy.jsonl", folder.read("events.jsonl"));
    folder.run("tree copy.jsonl").expect(0, "never ended");
}
