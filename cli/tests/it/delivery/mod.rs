//! `doctor`, `replay`, `spool` and `verify`.

#[path = "../../../../tests/it/support/again.rs"]
#[allow(dead_code)]
mod again;
mod doctor;
mod eval;
mod killed;
mod replay;
mod spool;
mod verify;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use self::again::peer;
use crate::support::collector;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "{words:?} in {}{}",
            self.out,
            self.err
        );
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Runs the command in `folder`, with only these variables.
fn turnscope(folder: &Path, variables: &[(&str, &str)], args: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_turnscope"));
    let output = again::isolated(&mut command, folder)
        .envs(variables.iter().copied())
        .args(args)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// A killed run: its turn and one call were still open, and a server had finished another call.
const KILLED_RUN: &str = r#"{"schema":"runs.v1","event":"start","run_id":"r","agent":"a","start_us":1800000000000000,"trace_id":"0af7651916cd43dd8448eb211c80319c","span_id":"00000000000000a1","parent_span_id":"00000000000000ff","service":"harness"}
{"schema":"spans.v1","event":"open","kind":"turn","turn":0,"run_id":"r","start_us":1800000000000100,"trace_id":"0af7651916cd43dd8448eb211c80319c","span_id":"00000000000000a2","parent_span_id":"00000000000000a1","service":"harness"}
{"schema":"spans.v1","event":"open","kind":"tool","tool":"Bash","turn":0,"run_id":"r","start_us":1800000000000200,"trace_id":"0af7651916cd43dd8448eb211c80319c","span_id":"00000000000000a3","parent_span_id":"00000000000000ee","ancestor_span_id":"00000000000000a2","service":"harness"}
{"schema":"served.v1","mcp_method":"tools/call","tool":"Read","ok":true,"latency_ms":2.0,"side":"server","call_id":"00000000000000a4","turn":0,"run_id":"r","start_us":1800000000000300,"trace_id":"0af7651916cd43dd8448eb211c80319c","span_id":"00000000000000a5","parent_span_id":"00000000000000a4","service":"files"}
"#;

fn folder_with(rows: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("events.jsonl"), rows).unwrap();
    folder
}
