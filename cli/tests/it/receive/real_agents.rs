//! Other makers' agents against the mock model. Each test runs again in a network namespace that has
//! only loopback, where its agent gets an empty environment and a fresh home folder.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::traced::{root_names, rows, shape};
use crate::support::collector::{Collector, wait_until};
use crate::support::events::{Folder, Ran};
use crate::support::model::{Api, Model, Reply, Tokens};

const TURNSCOPE: &str = env!("CARGO_BIN_EXE_turnscope");
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers");
const PHRASE: &str = "marmalade-sky";
const PROMPT: &str = "Plan a trip to marmalade-sky";

fn peer(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run .ci/run"))
}

fn isolated(test: impl FnOnce()) {
    const INSIDE: &str = "TURNSCOPE_TEST_IS_ISOLATED";
    if std::env::var_os(INSIDE).is_some() {
        let interfaces = std::fs::read_to_string("/proc/self/net/dev").unwrap();
        assert_eq!(
            interfaces.matches(':').count(),
            1,
            "only loopback: {interfaces}"
        );
        return test();
    }
    let mut again = Command::new("unshare");
    again.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        "ip link set lo up && exec \"$0\" \"$@\"",
    ]);
    again
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap());
    Ran::of(
        again
            .args(["--exact", "--ignored", "--nocapture"])
            .env(INSIDE, "1"),
    )
    .expect(0, "1 passed");
}

struct Session {
    folder: Folder,
    model: Model,
    collector: Collector,
    turnscope: String,
    backend: String,
}

impl Session {
    /// The model asks for these calls, one a turn. `server.tool` is a tool of an MCP server.
    fn new(calls: &[(&str, Value)]) -> Self {
        let calls: Vec<_> = calls
            .iter()
            .map(|(name, arguments)| (name.to_string(), arguments.clone()))
            .collect();
        Self::with(Model::start(move |request| {
            let Some((name, arguments)) = calls
                .get(request.tool_results())
                .filter(|_| !request.tools().is_empty())
            else {
                return Reply::text(format!("Welcome to {PHRASE}"));
            };
            let (name, namespace) = match (name.split_once('.'), request.api) {
                (Some((server, tool)), Api::Anthropic) => (format!("mcp__{server}__{tool}"), None),
                (Some((server, tool)), Api::Gemini) => (format!("mcp_{server}_{tool}"), None),
                (Some((server, tool)), _) => (tool.into(), Some(format!("mcp__{server}"))),
                (None, _) => (name.clone(), None),
            };
            let mut reply = Reply::call(name, arguments.clone());
            reply.calls[0].namespace = namespace;
            reply
        }))
    }

    fn with(model: Model) -> Self {
        let (folder, collector) = (Folder::with(""), Collector::start());
        std::fs::create_dir_all(folder.path("home/.gemini")).unwrap();
        Self {
            backend: collector.url(),
            folder,
            model,
            collector,
            turnscope: TURNSCOPE.into(),
        }
    }

    fn run(&self, command: &[&str]) -> Ran {
        let url = self.model.url();
        let mut run = Command::new(&self.turnscope);
        run.args(["run", "--"])
            .args(command)
            .current_dir(self.folder.path(""))
            .stdin(Stdio::null());
        run.env_clear().env("HOME", self.folder.path("home")).envs([
            ("PATH", &*peer("TURNSCOPE_TEST_AGENTS_PATH")),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.backend),
            ("OPENAI_BASE_URL", &format!("{url}/v1")),
            ("ANTHROPIC_BASE_URL", &url),
            ("GOOGLE_GEMINI_BASE_URL", &url),
            ("ENABLE_TOOL_SEARCH", "false"),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ]);
        for maker in ["OPENAI", "CODEX", "ANTHROPIC", "GEMINI"] {
            run.env(format!("{maker}_API_KEY"), "mock");
        }
        let ran = Ran::of(&mut run);
        ran.expect(0, "turnscope: run ");
        ran
    }

    fn python(&self, script: &str, model: &str) -> Ran {
        let script = format!("{PEERS}/agents/{script}");
        self.run(&["opentelemetry-instrument", "python", &script, model, PROMPT])
    }

    fn codex(&self, model: &str, settings: &[&str]) -> Ran {
        let url = format!("openai_base_url='{}/v1'", self.model.url());
        let mut command = vec!["codex", "exec", "-m", model, "-c", &url];
        command.extend(settings.iter().flat_map(|setting| ["-c", setting]));
        // Nobody is there to approve a call, and the mock asks only for the test's.
        command.extend([
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
            PROMPT,
        ]);
        self.run(&command)
    }

    /// `turns` holds the calls of each turn but the last, which has none.
    fn check(&self, ran: &Ran, turns: &[&str], has_cache_writes: bool) {
        let bills = self.model.bills();
        let turn = |(bill, calls): (&crate::support::model::Bill, &&str)| {
            format!(
                "turn[{}]",
                format!("model:{} {calls}", bill.tokens.input).trim_end()
            )
        };
        let expected: Vec<_> = bills
            .iter()
            .zip(turns.iter().chain([&""]))
            .map(turn)
            .collect();
        assert_eq!(
            (shape(&self.folder), bills.len()),
            (expected.join(" "), turns.len() + 1)
        );
        for (row, bill) in rows(&self.folder, "model_call").iter().zip(&bills) {
            assert_eq!(
                row["cache_write_1h_tokens"].as_u64().unwrap_or(0),
                bill.tokens.cache_write_1h
            );
            let keys = [
                "output_tokens",
                "cached_tokens",
                "cache_write_tokens",
                "reasoning_tokens",
            ];
            let (tokens, cache_write) = (
                bill.tokens,
                bill.tokens.cache_write * u64::from(has_cache_writes),
            );
            assert_eq!(
                keys.map(|key| row[key].as_u64().unwrap_or(0)),
                [
                    tokens.output,
                    tokens.cache_read,
                    cache_write,
                    tokens.reasoning
                ]
            );
        }
        let (billed, calls) = (self.model.billed(), rows(&self.folder, "events.v1"));
        assert_eq!(calls.len(), turns.len());
        assert!(
            calls.iter().all(|call| call["args_hash"].is_string()),
            "{calls:?}"
        );
        let line = ran.stderr.lines().last().unwrap();
        assert!(
            line.contains(&format!(" {} tokens, cost $", billed.input + billed.output)),
            "{line}"
        );
        self.folder.run("gate --max-error-rate 0.9").expect(0, "");

        assert!(self.model.requests()[0].mentions(PHRASE));
        let sinks = [
            line.contains(PHRASE),
            self.folder.read("events.jsonl").contains(PHRASE),
            self.collector.saw(PHRASE),
        ];
        assert_eq!(sinks, [false; 3]);
        if self.backend == self.collector.url() {
            let spans = self.collector.spans();
            assert_eq!(root_names(&spans), ["agent.run"]);
            let tokens = spans
                .iter()
                .filter_map(|span| span.attributes.get("gen_ai.usage.input_tokens"));
            assert_eq!(
                tokens.map(|tokens| tokens.as_u64().unwrap()).sum::<u64>(),
                billed.input
            );
        }
    }
}

fn trip() -> Session {
    Session::new(&[
        ("lookup", json!({"city": PHRASE})),
        ("book", json!({"city": PHRASE})),
    ])
}

const TRIP: [&str; 2] = ["lookup", "book!tool_result"];

/// The official SDK's server behind our proxy.
fn mcp_server() -> Value {
    json!({"command": TURNSCOPE, "args": ["proxy", "--", "python", format!("{PEERS}/python/server.py"), "stdio"]})
}

#[test]
#[ignore = "needs the agents"]
fn peer_pydantic_ai_with_openais_sdk() {
    isolated(|| {
        let session = trip();
        session.check(
            &session.python("with_pydantic_ai.py", "openai-chat:gpt-5"),
            &TRIP,
            true,
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_pydantic_ai_with_anthropics_sdk() {
    isolated(|| {
        let session = trip();
        session.check(
            &session.python("with_pydantic_ai.py", "anthropic:claude-sonnet-4-5"),
            &TRIP,
            true,
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_openai_agents_sdk() {
    isolated(|| {
        let session = trip();
        session.check(
            &session.python("with_openai_agents.py", "gpt-5"),
            &TRIP,
            true,
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_langgraph() {
    isolated(|| {
        let session = trip();
        session.check(&session.python("with_langgraph.py", "gpt-5"), &TRIP, false);
    });
}

#[test]
#[ignore = "needs the agents and the wheel"]
fn peer_the_wheel_traces_a_python_agent() {
    isolated(|| {
        let session = Session {
            turnscope: peer("TURNSCOPE_TEST_WHEEL"),
            ..trip()
        };
        session.check(
            &session.python("with_openai_agents.py", "gpt-5"),
            &TRIP,
            true,
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_a_loop_in_a_python_agent_fails_check() {
    isolated(|| {
        for (cities, status) in [(&["Oslo", "Rome"][..], 0), (&["Oslo"; 5], 1)] {
            let session = Session::new(
                &cities
                    .iter()
                    .map(|city| ("lookup", json!({"city": city})))
                    .collect::<Vec<_>>(),
            );
            let ran = session.python("with_pydantic_ai.py", "openai-chat:gpt-5");
            assert_eq!(
                ran.stderr.lines().last().unwrap().contains("loop"),
                status == 1
            );
            session
                .folder
                .run("check --forbid loop")
                .expect(status, if status == 1 { "lookup" } else { "" });
        }
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_codex() {
    isolated(|| {
        let command = |text: &str| ("exec_command", json!({"cmd": format!("{text} {PHRASE}")}));
        let session = Session::new(&[
            command("echo"),
            command("cat"),
            ("peer.fail", json!({"text": PHRASE})),
        ]);
        let server = mcp_server();
        let setting = format!(
            "mcp_servers.peer={{command={},args={},env_vars=['TURNSCOPE_RECEIVER'],required=true,startup_timeout_sec=120}}",
            server["command"], server["args"]
        );
        let turns = [
            "exec_command",
            "exec_command!tool_result",
            "fail!tool_result[proxy!tool_result]",
        ];
        session.check(&session.codex("gpt-5", &[&setting]), &turns, true);
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_codex_with_scripts_and_a_sub_agent_that_fails() {
    isolated(|| {
        let session = Session::with(Model::start(|request| {
            let script = |command| {
                let script = format!("text(await tools.exec_command({{cmd: '{command}'}}));");
                Reply::call("exec", script.into())
            };
            let collaborate = |name, arguments| {
                let mut reply = Reply::call(name, arguments);
                reply.calls[0].namespace = Some("collaboration".into());
                reply
            };
            let task = json!({"task_name": "a", "message": "Pack a bag", "fork_turns": "none"});
            let reply = match (request.mentions(PROMPT), request.tool_results()) {
                (true, 0) => script("exit 3"),
                (true, 1) => collaborate("spawn_agent", task),
                (true, 2) => collaborate("wait_agent", json!({"timeout_ms": 60_000})),
                (true, _) => Reply::text("Done"),
                (false, 0) => script("sleep 2"),
                (false, _) => Reply::status(400),
            };
            reply.tokens(Tokens {
                input: 7,
                output: 1,
                ..Tokens::default()
            })
        }));
        session.codex("gpt-6-sol", &[]);
        let shape = shape(&session.folder);
        let sub_agent =
            "run:sub-agent!error[turn[model:7 exec_command] turn!error[model:0!error]] ";
        assert!(shape.contains(sub_agent), "{shape}");
        assert_eq!(
            shape.replace(sub_agent, ""),
            "turn[model:7 exec_command!tool_result] turn[model:7 spawn_agent] turn[model:7 wait_agent] turn[model:7]"
        );
        session.folder.run("check").expect(0, "0 of 1 run failed");
        assert!(!session.folder.read("events.jsonl").contains("Pack a bag"));
        assert!(!session.collector.saw("Pack a bag"));
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_gemini_cli() {
    isolated(|| {
        let session = Session::new(&[
            ("list_directory", json!({"dir_path": "."})),
            ("read_file", json!({"file_path": PHRASE})),
            ("run_shell_command", json!({"command": "exit 1"})),
            ("peer.echo", json!({"text": PHRASE})),
        ]);
        let settings = json!({"mcpServers": {"peer": mcp_server()}, "security": {"auth": {"selectedType": "gemini-api-key"}}});
        session
            .folder
            .write("home/.gemini/settings.json", settings.to_string());
        let ran = session.run(&["gemini", "--yolo", "-m", "gemini-2.5-flash", "-p", PROMPT]);
        // It does not report a command's exit code, as docs/agents.md says.
        session.check(
            &ran,
            &[
                "list_directory",
                "read_file!tool_result",
                "run_shell_command",
                "echo[proxy]",
            ],
            true,
        );
    });
}

struct Jaeger(Child);

impl Drop for Jaeger {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn ask_jaeger(path: &str) -> Option<String> {
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let response = agent
        .get(format!("http://127.0.0.1:16686/api/{path}"))
        .call();
    response.ok()?.body_mut().read_to_string().ok()
}

fn claude_code(backend: Option<&str>) -> Session {
    let mut session = Session::new(&[
        ("Bash", json!({"command": format!("echo {PHRASE}")})),
        ("Read", json!({"file_path": format!("/{PHRASE}")})),
        ("peer.echo", json!({"text": PHRASE})),
    ]);
    session.backend = backend.map_or(session.backend, Into::into);
    let servers = json!({"mcpServers": {"peer": mcp_server()}}).to_string();
    let ran = session.run(&[
        "claude",
        "--model",
        "claude-sonnet-4-5",
        "-p",
        PROMPT,
        "--mcp-config",
        &servers,
        "--allowedTools",
        "Bash,Read,mcp__peer__echo",
    ]);
    session.check(&ran, &["Bash", "Read!tool_result", "echo[proxy]"], true);
    session
}

#[test]
#[ignore = "needs the agents"]
fn peer_claude_code() {
    isolated(|| drop(claude_code(None)));
}

#[test]
#[ignore = "needs the agents and Jaeger"]
fn peer_claude_code_and_a_proxied_server_are_one_tree_in_jaeger() {
    isolated(|| {
        // The namespace is this test's own, and so are Jaeger's usual ports in it.
        let mut jaeger = Command::new(peer("TURNSCOPE_TEST_JAEGER_PROGRAM"));
        let _jaeger = Jaeger(jaeger.env_clear().stderr(Stdio::null()).spawn().unwrap());
        wait_until("Jaeger", || ask_jaeger("v3/services").is_some());
        let session = claude_code(Some("http://127.0.0.1:4318"));
        session.folder.run("tree").expect(0, "echo");

        let proxy = &rows(&session.folder, "served.v1")[0];
        let path = format!("v3/traces/{}", proxy["trace_id"].as_str().unwrap());
        wait_until("the run's span", || {
            ask_jaeger(&path).is_some_and(|trace| trace.contains("agent.run"))
        });
        let saved = ask_jaeger(&path).unwrap();
        let trace: Value = serde_json::from_str(&saved).unwrap();
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let scopes = items(&trace["result"]["resourceSpans"])
            .into_iter()
            .flat_map(|resource| items(&resource["scopeSpans"]));
        let spans: Vec<_> = scopes.flat_map(|scope| items(&scope["spans"])).collect();
        let find = |id: &Value| spans.iter().find(|span| span["spanId"] == *id);
        assert_eq!(
            spans
                .iter()
                .filter(|span| find(&span["parentSpanId"]).is_none())
                .count(),
            1
        );
        let path =
            std::iter::successors(find(&proxy["span_id"]), |span| find(&span["parentSpanId"]));
        let path: Vec<_> = path.map(|span| span["name"].as_str().unwrap()).collect();
        assert_eq!(path, ["tool.echo", "tool.echo", "agent.turn", "agent.run"]);
        assert!(!saved.contains(PHRASE));

        let page = ask_jaeger(&format!("traces/{}", proxy["trace_id"].as_str().unwrap())).unwrap();
        let before = session.folder.json("tree --list");
        session
            .folder
            .pipe(&page, "import -")
            .expect(0, "1 run with 4 model calls and 3 tool calls");
        assert_eq!(session.folder.json("tree --list"), before);
        session
            .folder
            .run("gate --max-error-rate 0.9")
            .expect(0, "");

        let imported = Folder::with("");
        imported
            .pipe(&saved, "import -")
            .expect(0, "1 run with 4 model calls and 3 tool calls");
        assert_eq!(
            shape(&imported),
            shape(&session.folder).replace("[proxy]", "")
        );
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_claude_code_reports_nothing_of_an_invalid_call() {
    isolated(|| {
        let session = Session::new(&[("Read", json!({"bad": 1})), ("NoSuchTool", json!({}))]);
        session.run(&["claude", "-p", PROMPT]);
        let turns = "turn[model:1101 unreported!tool_result] turn[model:1202 unreported!tool_result] turn[model:1303]";
        assert_eq!(shape(&session.folder), turns);
        session.folder.run("gate").expect(1, "(2/2)");
    });
}

#[test]
#[ignore = "needs the agents"]
fn peer_a_call_of_an_invented_tool_fails_though_the_framework_has_no_span_for_it() {
    isolated(|| {
        for (script, model) in [
            ("with_pydantic_ai.py", "openai-chat:gpt-5"),
            ("with_pydantic_ai.py", "anthropic:claude-sonnet-4-5"),
            ("with_langgraph.py", "gpt-5"),
        ] {
            let arguments = json!({"city": PHRASE});
            let session = Session::new(&[("invented", arguments.clone()), ("lookup", arguments)]);
            let turns = ["invented!tool_result", "lookup"];
            let has_cache_writes = script != "with_langgraph.py";
            session.check(&session.python(script, model), &turns, has_cache_writes);
        }
    });
}
