//! A million spans posted to `turnscope run`, and the same requests to Jaeger.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;

use crate::clock::{children_cpu_ns, children_peak_mib};
use crate::rounds::{Figures, figures, measure};
use crate::{Options, case};

/// An agent's span around four turns, each of a model call and three tool calls.
const SPANS_IN_A_TRACE: usize = 17;
/// About the 512 spans of an SDK's batch.
const TRACES_IN_A_REQUEST: usize = 30;
const CPU: &str = "CPU µs a span";
const MEMORY: &str = "peak MiB";

pub fn compare(options: &Options) -> Result<()> {
    let (cli, spans) = (super::cli(options)?, options.size(1_000_000));
    let mut cases = vec![
        case!("turnscope, a quarter as many" => "receiver", "ours", spans / 4, cli),
        case!("turnscope" => "receiver", "ours", spans, cli),
    ];
    let jaeger = options
        .jaeger
        .as_deref()
        .map(Path::canonicalize)
        .transpose()?;
    cases.extend(
        (jaeger.iter()).map(|path| case!("Jaeger" => "receiver", "jaeger", spans, path.display())),
    );
    let medians = measure(&cases, options.rounds)?;
    medians.print(&format!("Receiving {spans} spans"));
    if jaeger.is_some() {
        medians.print_ratio(CPU, "turnscope", "Jaeger", Some(0.5));
        medians.print_ratio(MEMORY, "turnscope", "Jaeger", Some(0.25));
    } else {
        println!("- Jaeger was not run: name its program with --jaeger");
    }

    let cases = [
        case!("echo" => "receiver", "start", "echo"),
        case!("echo under turnscope" => "receiver", "start", cli, "run", "--", "echo"),
    ];
    let medians = measure(&cases, options.rounds)?;
    medians.print("From the start to the command's first line");
    let added = medians.get("echo under turnscope", "ms") - medians.get("echo", "ms");
    println!("- start-up added: {added:.1} ms (target 20)");
    Ok(())
}

#[derive(clap::Subcommand)]
pub enum Worker {
    Ours {
        spans: usize,
        cli: PathBuf,
    },
    Jaeger {
        spans: usize,
        program: PathBuf,
    },
    Start {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        let spans = match self {
            Self::Ours { spans, cli } => ours(spans, &cli)?,
            Self::Jaeger { spans, program } => jaeger(spans, &program)?,
            Self::Start { command } => return start_up(&command),
        };
        Ok(figures([
            (CPU, children_cpu_ns() / 1e3 / spans as f64),
            (MEMORY, children_peak_mib()),
        ]))
    }
}

fn first_line(command: &mut Command) -> Result<(Child, String)> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
    Ok((child, lines.next().context("no output")??))
}

/// With export on, which is the longer way.
fn start_up(command: &[String]) -> Result<Figures> {
    let started = Instant::now();
    let (mut child, _) = first_line(Command::new(&command[0]).args(&command[1..]))?;
    let ms = started.elapsed().as_secs_f64() * 1000.0;
    child.wait()?;
    Ok(figures([
        ("ms", ms),
        (crate::rounds::SPANS, f64::from(command.len() > 1)),
    ]))
}

/// Jaeger stores what it receives and sends nothing on, and so do we here.
fn ours(spans: usize, cli: &Path) -> Result<usize> {
    let mut command = Command::new(cli);
    command.args(["run", "sh", "-c", "echo $OTEL_EXPORTER_OTLP_ENDPOINT; cat"]);
    let (mut child, url) = first_line(command.env_remove("OTEL_EXPORTER_OTLP_ENDPOINT"))?;
    let (host, token) = (url.trim_start_matches("http://").split_once('/')).context("no token")?;
    let traces = post_all(host, &format!("/{token}/v1/traces"), spans)?;
    ensure!(child.wait()?.success(), "turnscope failed");

    let (mut tool_calls, mut model_calls) = (0, 0);
    for row in BufReader::new(std::fs::File::open("events.jsonl")?).lines() {
        let row = row?;
        tool_calls += usize::from(row.contains(r#""schema":"events.v1""#));
        model_calls += usize::from(row.contains(r#""kind":"model_call""#));
        ensure!(!row.contains("telemetry_gap"), "{row}");
    }
    ensure!(
        (tool_calls, model_calls) == (traces * 12, traces * 4),
        "calls were lost"
    );
    Ok(traces * SPANS_IN_A_TRACE)
}

/// With the compose stack's configuration, which keeps traces in memory.
fn jaeger(spans: usize, program: &Path) -> Result<usize> {
    let mut command = Command::new(program);
    command
        .arg("--config")
        .arg(super::repository().join("deploy/jaeger.yaml"));
    let names = ["OTLP_HTTP", "QUERY", "QUERY_GRPC", "OTLP_GRPC", "METRICS"];
    let held = names.map(|_| TcpListener::bind("127.0.0.1:0"));
    let ports = held
        .into_iter()
        .map(|port| Ok(port?.local_addr()?.port()))
        .collect::<Result<Vec<_>>>()?;
    for (name, port) in names.iter().zip(&ports) {
        command.env(format!("JAEGER_{name}_PORT"), port.to_string());
    }
    // Jaeger would send traces of its own queries to the default endpoint.
    let mut child = command
        .env("OTEL_TRACES_SAMPLER", "always_off")
        .env_remove("OTEL_EXPORTER_OTLP_ENDPOINT")
        .stderr(Stdio::null())
        .spawn()?;
    let [otlp, query] = [0, 1].map(|at| format!("127.0.0.1:{}", ports[at]));
    let received = (|| {
        wait_until(|| TcpStream::connect(&otlp).is_ok())?;
        let traces = post_all(&otlp, "/v1/traces", spans)?;
        let last = format!("GET /api/v3/traces/{traces:032x} HTTP/1.1\r\nhost: {query}\r\n\r\n");
        let has_last = || {
            exchange(
                &mut BufReader::new(TcpStream::connect(&query)?),
                last.as_bytes(),
            )
        };
        wait_until(|| has_last().is_ok())?;
        Ok(traces * SPANS_IN_A_TRACE)
    })();
    child.kill()?;
    child.wait()?;
    received
}

fn wait_until(condition: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        ensure!(
            start.elapsed() < Duration::from_secs(60),
            "Jaeger did not answer"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Posts one request after another, as an SDK does, and gives the number of traces.
fn post_all(host: &str, path: &str, spans: usize) -> Result<usize> {
    let mut connection = BufReader::new(TcpStream::connect(host)?);
    let requests = spans.div_ceil(SPANS_IN_A_TRACE * TRACES_IN_A_REQUEST);
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64;
    for request in 0..requests {
        let traces =
            (1..=TRACES_IN_A_REQUEST).map(|trace| (request * TRACES_IN_A_REQUEST + trace) as u64);
        let spans = traces
            .flat_map(|number| trace(number, now + number * 1_000_000))
            .collect();
        let scope_spans = vec![ScopeSpans {
            spans,
            ..ScopeSpans::default()
        }];
        let resource_spans = vec![ResourceSpans {
            scope_spans,
            ..ResourceSpans::default()
        }];
        let body = TracesData { resource_spans }.encode_to_vec();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/x-protobuf\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        exchange(&mut connection, &[head.as_bytes(), &body].concat())?;
    }
    Ok(requests * TRACES_IN_A_REQUEST)
}

fn exchange(connection: &mut BufReader<TcpStream>, request: &[u8]) -> Result<()> {
    connection.get_mut().write_all(request)?;
    let mut head = String::new();
    while connection.read_line(&mut head)? > 2 {}
    ensure!(head.starts_with("HTTP/1.1 200"), "{head}");
    let head = head.to_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    Ok(connection.read_exact(&mut vec![0; length.unwrap_or("0").parse()?])?)
}

/// Children first, as they end.
fn trace(number: u64, start: u64) -> Vec<Span> {
    let attribute = |key: &str, value| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    };
    let text = |key, text: &str| attribute(key, any_value::Value::StringValue(text.into()));
    let count = |key, count: u64| attribute(key, any_value::Value::IntValue(count as i64));
    let id = |index: u64| (number << 8 | index).to_be_bytes().to_vec();
    let span = |index: u64, name: &str, attributes| Span {
        trace_id: u128::from(number).to_be_bytes().into(),
        span_id: id(index),
        parent_span_id: id(0),
        name: name.into(),
        start_time_unix_nano: start + index * 10_000,
        end_time_unix_nano: start + index * 10_000 + 9_000,
        attributes,
        ..Span::default()
    };
    let call = |index: u64| match index % 4 {
        1 => span(
            index,
            "chat gpt-5",
            vec![
                text("gen_ai.operation.name", "chat"),
                text("gen_ai.provider.name", "openai"),
                text("gen_ai.request.model", "gpt-5"),
                text("gen_ai.response.model", "gpt-5"),
                text("gen_ai.response.id", &format!("resp_{number}_{index}")),
                count("gen_ai.usage.input_tokens", 1000 + index),
                count("gen_ai.usage.output_tokens", 100),
                count("gen_ai.usage.cache_read.input_tokens", 500),
            ],
        ),
        _ => span(
            index,
            "execute_tool read",
            vec![
                text("gen_ai.operation.name", "execute_tool"),
                text("gen_ai.tool.name", "read"),
                text("gen_ai.tool.call.id", &format!("call_{number}_{index}")),
                text(
                    "gen_ai.tool.call.arguments",
                    &format!(r#"{{"path":"{index:089}"}}"#),
                ),
                text("gen_ai.tool.call.result", &"x".repeat(100)),
            ],
        ),
    };
    let agent = vec![
        text("gen_ai.operation.name", "invoke_agent"),
        text("gen_ai.agent.name", "reviewer"),
    ];
    let agent = Span {
        parent_span_id: Vec::new(),
        end_time_unix_nano: start + 200_000,
        ..span(0, "invoke_agent reviewer", agent)
    };
    (1..SPANS_IN_A_TRACE as u64)
        .map(call)
        .chain([agent])
        .collect()
}
