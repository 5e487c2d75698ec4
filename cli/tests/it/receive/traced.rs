//! `turnscope run` around a shell, in whose name a test posts.

use std::collections::HashMap;
use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use turnscope::events::{Kind, Node, Row, Tree};

use super::otlp;
use crate::support::collector::Span;
use crate::support::events::{Folder, Ran};
use crate::support::proxy::{Lines, eventually};

pub(super) const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
pub(super) const JSON: (&str, &str) = ("content-type", "application/json");

/// The command in `folder`, with no settings but `variables`.
pub(super) fn turnscope(folder: &Folder, words: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = folder.command(words);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command.envs(variables.iter().copied());
    command
}

pub(super) struct Traced {
    pub(super) folder: Folder,
    pub(super) process: Child,
    /// What the command was started with, and its process id as `PID`.
    pub(super) variables: HashMap<String, String>,
}

impl Traced {
    pub(super) fn start() -> Self {
        Self::with("run", &[])
    }

    pub(super) fn with(words: &str, variables: &[(&str, &str)]) -> Self {
        let folder = Folder::with("");
        let mut command = turnscope(&folder, words, variables);
        command.args([
            "--",
            "sh",
            "-c",
            "env; echo PID=$$; echo; read status; exit $status",
        ]);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = Lines::of(process.stdout.take().unwrap());
        let variable = || {
            let line = lines.text();
            let (name, value) = line.trim_end().split_once('=')?;
            Some((name.to_owned(), value.to_owned()))
        };
        Self {
            variables: std::iter::from_fn(variable).collect(),
            folder,
            process,
        }
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.variables["OTEL_EXPORTER_OTLP_ENDPOINT"])
    }

    pub(super) fn send(&self, message: &Value) -> &Self {
        let path = if message.get("resourceLogs").is_some() {
            "/v1/logs"
        } else {
            "/v1/traces"
        };
        assert_eq!(
            post(&self.url(path), &[PROTOBUF], &otlp::protobuf(message)).0,
            200
        );
        self
    }

    pub(super) fn spans(&self, spans: &[Value]) -> &Self {
        self.send(&otlp::traces("framework", spans))
    }

    pub(super) fn wait(&mut self) -> ExitStatus {
        eventually(|| self.process.try_wait().unwrap())
    }

    /// Lets the command exit with `status`.
    pub(super) fn exit(&mut self, status: i32) -> Ran {
        writeln!(self.process.stdin.as_ref().unwrap(), "{status}").unwrap();
        Ran {
            status: self.wait().code().unwrap(),
            stdout: String::new(),
            stderr: std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap(),
        }
    }

    /// Lets the command exit, and gives the [`shape`] of its run.
    pub(super) fn finish(&mut self) -> String {
        self.exit(0).expect(0, "turnscope: run ");
        shape(&self.folder)
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The status and the body of the response.
pub(super) fn post(url: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None);
    let mut request = config.build().new_agent().post(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let mut response = request.send(body).unwrap();
    let body = response.body_mut().read_to_vec().unwrap();
    (
        response.status().as_u16(),
        String::from_utf8_lossy(&body).into(),
    )
}

/// The rows that are whole, and have this schema or kind.
pub(super) fn rows(folder: &Folder, what: &str) -> Vec<Value> {
    let text = folder.read("events.jsonl");
    let lines = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    let rows = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row["schema"] == what || row["kind"] == what)
        .collect()
}

/// The last row of a run.
pub(super) fn marker(folder: &Folder) -> Value {
    rows(folder, "runs.v1").pop().unwrap()
}

pub(super) fn import(messages: &[Value]) -> Folder {
    let folder = Folder::with("");
    let lines = String::from_iter(messages.iter().map(|message| format!("{message}\n")));
    folder.pipe(&lines, "import -").expect(0, "");
    folder
}

/// Each run in the file, as `turn[model:INPUT_TOKENS TOOL!FAILURE]`, with ` | ` between runs.
pub(super) fn shape(folder: &Folder) -> String {
    let tree = Tree::parse(folder.read("events.jsonl").as_bytes()).unwrap();
    let runs = tree.runs.iter().flat_map(|run| &run.roots);
    runs.map(|run| describe(&run.children))
        .collect::<Vec<_>>()
        .join(" | ")
}

fn describe(nodes: &[Node]) -> String {
    let describe_one = |node: &Node| {
        let mut text = match (node.kind, &node.row) {
            (Kind::Run, Row::Run(row)) => format!("run:{}", row.agent.as_deref().unwrap()),
            (Kind::ModelCall, Row::Span(row)) => format!("model:{}", row.input_tokens.unwrap_or(0)),
            (Kind::Turn, _) => "turn".into(),
            (Kind::Wait, _) => "wait".into(),
            (Kind::Served, row) => format!("{:?}", row.side().unwrap()).to_lowercase(),
            (_, row) => row.tool().unwrap().into(),
        };
        text.extend(node.failure().map(|failure| format!("!{failure}")));
        text.extend((!node.children.is_empty()).then(|| format!("[{}]", describe(&node.children))));
        text
    };
    nodes.iter().map(describe_one).collect::<Vec<_>>().join(" ")
}

/// The spans whose parent is not among them.
pub(super) fn root_names(spans: &[Span]) -> Vec<&str> {
    let is_root = |span: &&Span| {
        spans
            .iter()
            .all(|other| other.span_id != span.parent_span_id)
    };
    spans
        .iter()
        .filter(is_root)
        .map(|span| &*span.name)
        .collect()
}
