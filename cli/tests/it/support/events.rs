//! Events files made to order, and the commands that read them.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use serde_json::{Value, json};

/// 2027-01-15T08:00:00Z.
const FIRST_START_US: u64 = 1_800_000_000_000_000;

/// Writes rows as a harness would: each span starts when the one before it ended.
#[derive(Default)]
pub(crate) struct Events {
    pub(crate) rows: Vec<Value>,
    elapsed_us: u64,
    spans: u64,
    run: Value,
    turn: Option<u32>,
    calls: [u64; 2],
}

fn merged(mut row: Value, keys: &Value) -> Value {
    for (key, value) in keys.as_object().into_iter().flatten() {
        row[key] = value.clone();
    }
    row
}

impl Events {
    fn span(&mut self, own: Value, keys: &Value) -> Value {
        self.spans += 1;
        let common = json!({
            "span_id": format!("{:016x}", self.spans),
            "start_us": FIRST_START_US + self.elapsed_us,
            "run_id": self.run["run_id"],
            "tenant": self.run["tenant"],
            "writer": self.run["writer"],
            "prompt_sha": self.run["prompt_sha"],
            "turn": self.turn,
        });
        let row = merged(merged(common, &own), keys);
        self.elapsed_us += (row["latency_ms"].as_f64().unwrap_or(0.0) * 1e3) as u64;
        row
    }

    fn push(&mut self, row: Value) -> &mut Self {
        self.rows.push(row);
        self
    }

    pub(crate) fn start(&mut self, run_id: &str, keys: Value) -> &mut Self {
        (self.run, self.turn, self.calls) = (Value::Null, None, [0, 0]);
        let own = json!({"schema": "runs.v1", "event": "start", "run_id": run_id, "agent": "reviewer", "writer": "w"});
        self.run = self.span(own, &keys);
        self.push(self.run.clone())
    }

    pub(crate) fn end(&mut self, keys: Value) -> &mut Self {
        let took_us = FIRST_START_US + self.elapsed_us - self.run["start_us"].as_u64().unwrap();
        let own = json!({
            "event": "end", "outcome": "ok", "latency_ms": took_us as f64 / 1e3,
            "tool_calls": self.calls[0], "model_calls": self.calls[1],
        });
        let marker = merged(merged(self.run.take(), &own), &keys);
        self.push(marker)
    }

    /// Goes on from this many milliseconds after the first start.
    pub(crate) fn at(&mut self, ms: u64) -> &mut Self {
        self.elapsed_us = ms * 1000;
        self
    }

    /// Starts the run of a proxy, with the server's name as its id.
    pub(crate) fn proxy(&mut self, server: &str) -> &mut Self {
        self.start(
            server,
            json!({"agent": "proxy", "server": server, "writer": server}),
        )
    }

    /// A turn's model call, of 100 ms and 1,100 tokens.
    pub(crate) fn model(&mut self, keys: Value) -> &mut Self {
        self.turn = Some(self.turn.map_or(0, |turn| turn + 1));
        self.calls[1] += 1;
        let own = json!({
            "schema": "spans.v1", "event": "end", "kind": "model_call", "outcome": "ok", "latency_ms": 100.0,
            "provider": "local", "model": "small", "input_tokens": 1000, "output_tokens": 100,
        });
        let row = self.span(own, &keys);
        self.push(row)
    }

    /// A call of 10 ms, which succeeds unless `keys` has an `error_channel`.
    pub(crate) fn call(&mut self, tool: &str, keys: Value) -> &mut Self {
        self.calls[0] += 1;
        let id = format!("{:016x}", self.spans + 1);
        let own = json!({
            "schema": "events.v1", "mcp_method": "tools/call", "tool": tool, "server": "files",
            "ok": keys["error_channel"].is_null(), "latency_ms": 10.0, "bytes_in": 2, "bytes_out": 30,
            "side": "client", "call_id": id, "args_hash": id, "attempt": 1,
        });
        let row = self.span(own, &keys);
        self.push(row)
    }

    pub(crate) fn calls(&mut self, good: usize, bad: usize) -> &mut Self {
        for number in 0..good + bad {
            let channel = (number >= good).then_some("tool_result");
            self.call("Read", json!({"error_channel": channel}));
        }
        self
    }

    /// The last call as `side` saw it.
    pub(crate) fn served(&mut self, side: &str, keys: Value) -> &mut Self {
        self.spans += 1;
        let own = json!({"schema": "served.v1", "side": side, "writer": side, "span_id": format!("{:016x}", self.spans)});
        self.push(merged(
            merged(self.rows[self.rows.len() - 1].clone(), &own),
            &keys,
        ))
    }

    /// Runs with every kind of call, some seen by several sides, and some rows with few keys.
    pub(crate) fn random(seed: u64, runs: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events = Self::default();
        for run in 0..runs {
            let tenant = random.choice([Some("acme"), Some("globex"), None]);
            let keys = json!({"tenant": tenant, "prompt_sha": random.choice(["aa", "bb"])});
            events.start(&format!("run-{run}"), keys);
            for _ in 0..random.u8(1..4) {
                events.model(json!({"input_tokens": random.u32(..9000)}));
                (0..random.u8(..6)).for_each(|_| events.random_call(&mut random));
            }
            events.end(json!({}));
        }
        events
    }

    fn random_call(&mut self, random: &mut fastrand::Rng) {
        let tools = ["Read", "Grep", "Bash", "Edit", "créer, \"x\""];
        let channels = [
            "tool_result",
            "protocol",
            "crash",
            "transport",
            "cancelled",
            "odd",
        ];
        let whole_us = f64::from(random.u32(..90_000)) / 1e3;
        let latencies = [
            json!(whole_us),
            json!(random.f64() * 80.0),
            json!(random.u8(..)),
        ];
        let channel = channels.get(random.usize(..30));
        let mut keys = json!({
            "error_channel": channel, "latency_ms": random.choice(latencies),
            "server": random.choice([Some("files"), Some("shell"), None]),
            "tools_sha": random.choice(["cc", "dd"]), "args_hash": random.u8(..3).to_string(),
            "bytes_in": random.u16(..), "bytes_out": random.u32(..), "attempt": random.choice([1, 1, 1, 2, 3]),
            "refused": channel == Some(&"protocol"), "retries_exhausted": channel.is_some() && random.bool(),
        });
        for key in [
            "latency_ms",
            "bytes_in",
            "bytes_out",
            "attempt",
            "side",
            "refused",
        ] {
            if random.u8(..12) == 0 {
                keys[key] = Value::Null;
            }
        }
        self.call(random.choice(tools).unwrap(), keys);
        let client = self.rows.len() - 1;
        if !self.rows[client]["side"].is_null() && random.u8(..3) == 0 {
            self.served("proxy", json!({"latency_ms": 2.5, "schema": "events.v1"}));
            self.served(
                "server",
                json!({"latency_ms": 1.5, "ok": true, "error_channel": null}),
            );
            if random.u8(..4) == 0 {
                self.rows.remove(client);
                self.calls[0] -= 1;
            }
            random.shuffle(&mut self.rows[client..]);
        }
    }
}

impl fmt::Display for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

/// A scratch folder to run `turnscope` in.
pub(crate) struct Folder(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Folder {
    /// A folder that has `events` as events.jsonl.
    pub(crate) fn with(events: impl ToString) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("events.jsonl", events.to_string());
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_turnscope"));
        command
            .args(words.split_whitespace())
            .current_dir(self.0.path());
        command
            .env_remove("EVENTS_FILE")
            .env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    pub(crate) fn pipe(&self, input: &str, words: &str) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes())
            .and_then(|()| file.rewind())
            .unwrap();
        Ran::of(self.command(words).stdin(file))
    }

    pub(crate) fn json(&self, words: &str) -> Value {
        let ran = self.run(&format!("{words} --format json"));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}: {ran:?}"))
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts on the exit status, and that the command said `words`.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, words: &str) -> &Self {
        let said = [&*self.stdout, &*self.stderr].concat();
        let is_as_expected = self.status == status && said.contains(words);
        assert!(
            is_as_expected,
            "wanted {status} and {words:?}, got {}:\n{said}",
            self.status
        );
        self
    }
}

/// The program that a `TURNSCOPE_TEST_*` variable names.
pub(crate) fn peer_program(variable: &str) -> Command {
    Command::new(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")))
}

/// One key of each entry of a JSON array.
pub(crate) fn column(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[key].clone())
        .collect()
}
