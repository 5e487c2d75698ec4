//! Starts MCP servers, proxies and clients as processes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::again::{self, peer};
use super::collector::Collector;
use super::scratch::Scratch;

pub(crate) type Argv = Vec<String>;

pub(crate) fn with(command: &[String], more: &[&str]) -> Argv {
    command
        .iter()
        .cloned()
        .chain(more.iter().map(|word| word.to_string()))
        .collect()
}

pub(crate) fn built(name: &str) -> Argv {
    vec![again::built(name).to_str().unwrap().into()]
}

pub(crate) fn python(release: &str, script: &str) -> Argv {
    let python = peer(&format!("TURNSCOPE_TEST_MCP_PYTHON_{release}"));
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/python");
    vec![python, folder.join(script).to_str().unwrap().into()]
}

pub(crate) fn node(script: &str) -> Argv {
    vec![
        "node".into(),
        format!("{}/{script}", peer("TURNSCOPE_TEST_MCP_NODE")),
    ]
}

/// One file and one collector for all the processes of a test.
pub(crate) struct Stage {
    pub(crate) scratch: Scratch,
    pub(crate) collector: Collector,
    listening: Vec<Child>,
}

impl Stage {
    pub(crate) fn new() -> Self {
        Self {
            scratch: Scratch::new(),
            collector: Collector::start(),
            listening: Vec::new(),
        }
    }

    pub(crate) fn command(&self, argv: &[String]) -> Command {
        let mut command = Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .current_dir(&self.scratch.folder)
            .env_clear();
        command
            .envs(std::env::vars().filter(|(name, _)| ["PATH", "SystemRoot"].contains(&&**name)));
        command
            .env("HOME", self.scratch.folder.path())
            .env("EVENTS_FILE", self.scratch.file());
        command.envs(
            ["PEER_OTLP", "OTEL_EXPORTER_OTLP_ENDPOINT"].map(|name| (name, self.collector.url())),
        );
        command.env("OTEL_BSP_SCHEDULE_DELAY", "20");
        command
    }

    /// How a client reaches `server`: its command, or its URL.
    pub(crate) fn serve(&mut self, server: &[String], http: bool, proxied: bool) -> Argv {
        let proxy = |more: &[&str]| with(&with(&built("turnscope"), &["proxy"]), more);
        match (http, proxied) {
            (false, false) => with(server, &["stdio"]),
            (false, true) => [proxy(&["--"]), with(server, &["stdio"])].concat(),
            (true, false) => vec![self.listen(&with(server, &["http"]), false)],
            (true, true) => {
                let upstream = self.listen(&with(server, &["http"]), false);
                vec![self.listen(&proxy(&["--listen", "0", "--upstream", &upstream]), true)]
            }
        }
    }

    pub(crate) fn listen(&mut self, argv: &[String], says_url_on_stderr: bool) -> String {
        let (output, its_end) = std::io::pipe().unwrap();
        let mut command = self.command(argv);
        match says_url_on_stderr {
            true => command.stderr(its_end),
            false => command.stdout(its_end).stderr(Stdio::null()),
        };
        self.listening
            .push(command.stdin(Stdio::piped()).spawn().unwrap());
        drop(command);
        let line = BufReader::new(output).lines().next().unwrap().unwrap();
        line.split(' ').next_back().unwrap().into()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for child in &mut self.listening {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
