//! Round trips to an echo server on stdio: direct, and through the proxy, a byte relay or mcpsnoop.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::clock::{memory_mib, quantile};
use crate::rounds::{Figures, SPANS, WORKER, figures, measure};
use crate::stacks::Payload;
use crate::{Options, case};

pub fn compare(options: &Options) -> Result<()> {
    let cli = super::cli(options)?;
    let sizes = [
        ("100 B", 100, 10_000),
        ("100 KB", 100_000, 500),
        ("10 MB", 10_000_000, 5),
    ];
    let this = std::env::current_exe()?.display().to_string();
    let mut middles = vec![
        ("direct", String::new()),
        ("relay", this),
        ("proxy", cli.clone()),
    ];
    if let Some(program) = &options.mcpsnoop {
        middles.push(("mcpsnoop", program.canonicalize()?.display().to_string()));
    }
    let mut cases = Vec::new();
    for (size, bytes, calls) in sizes {
        for (middle, program) in &middles {
            let calls = options.size(calls);
            cases.push(case!(format!("{middle}, {size}") => "proxy", "client", calls, bytes, middle, program));
        }
    }
    let medians = measure(&cases, options.rounds)?;
    medians.print("A call to an echo server on stdio");
    for ((size, ..), target) in sizes.into_iter().zip([1.3, 1.4, 1.4]) {
        let (proxy, relay) = (format!("proxy, {size}"), format!("relay, {size}"));
        medians.print_ratio("p50 µs", &proxy, &relay, Some(target));
        medians.print_ratio("p99 µs", &proxy, &relay, None);
        if options.mcpsnoop.is_some() {
            let p50 = |middle| medians.get(&format!("{middle}, {size}"), "p50 µs");
            let [ours, theirs] = ["proxy", "mcpsnoop"].map(|middle| p50(middle) - p50("direct"));
            println!("- added at {size}: {ours:.0} µs by the proxy, {theirs:.0} µs by mcpsnoop");
        }
    }

    let cases = [
        case!("cat" => "proxy", "start", "cat"),
        case!("cat behind the proxy" => "proxy", "start", cli, "proxy", "--", "cat"),
    ];
    let medians = measure(&cases, options.rounds)?;
    medians.print("From the start to the first line back");
    let added = medians.get("cat behind the proxy", "ms") - medians.get("cat", "ms");
    println!("- start-up added: {added:.1} ms (target 10)");
    Ok(())
}

/// What stands between the client and the server.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Middle {
    Direct,
    Relay,
    Proxy,
    Mcpsnoop,
}

#[derive(clap::Subcommand)]
pub enum Worker {
    Client {
        calls: usize,
        payload_bytes: usize,
        middle: Middle,
        program: String,
    },
    Start {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    Relay,
    Echo,
}

impl Worker {
    pub fn run(self) -> Result<Figures> {
        match self {
            Self::Client {
                calls,
                payload_bytes,
                middle,
                program,
            } => return client(calls, payload_bytes, middle, &program),
            Self::Start { command } => return start_up(&command),
            Self::Relay => relay()?,
            Self::Echo => echo()?,
        }
        // Their standard output is the wire, so they print no figures.
        std::process::exit(0)
    }
}

fn piped(
    command: &mut Command,
) -> Result<(
    std::process::Child,
    std::process::ChildStdin,
    std::process::ChildStdout,
)> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (input, output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .context("no pipes")?;
    Ok((child, input, output))
}

/// With `cat` as the server, whose own start is too short to hide the proxy's.
fn start_up(command: &[String]) -> Result<Figures> {
    let started = Instant::now();
    let (mut child, mut input, output) = piped(Command::new(&command[0]).args(&command[1..]))?;
    input.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
    BufReader::new(output)
        .lines()
        .next()
        .context("no reply")??;
    let ms = started.elapsed().as_secs_f64() * 1000.0;
    drop(input);
    child.wait()?;
    // A proxy exports its run.
    Ok(figures([("ms", ms), (SPANS, f64::from(command.len() > 1))]))
}

fn client(calls: usize, payload_bytes: usize, middle: Middle, program: &str) -> Result<Figures> {
    let this = std::env::current_exe()?.display().to_string();
    let server = [&this, WORKER, "proxy", "echo"];
    let words = match middle {
        Middle::Direct => server.into(),
        Middle::Relay => vec![program, WORKER, "proxy", "relay"],
        Middle::Proxy => [&[program, "proxy", "--"], &server[..]].concat(),
        Middle::Mcpsnoop => [&[program, "--"], &server[..]].concat(),
    };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command.env("MCPSNOOP_HOME", std::env::current_dir()?);
    let (mut child, mut input, output) = piped(&mut command)?;
    let (mut output, mut reply) = (BufReader::with_capacity(1 << 16, output), Vec::new());
    let mut round_trip = |id: usize, arguments: &Value| {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "echo", "arguments": arguments}});
        let (line, start) = (format!("{request}\n"), Instant::now());
        input.write_all(line.as_bytes())?;
        reply.clear();
        ensure!(output.read_until(b'\n', &mut reply)? > 0, "no reply");
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    round_trip(0, &json!({"text": ""}))?;
    std::thread::sleep(Duration::from_millis(200));
    let (idle, arguments) = (
        memory_mib(child.id(), "VmRSS"),
        Payload::new(payload_bytes).arguments,
    );
    let mut micros = (1..=calls)
        .map(|id| round_trip(id, &arguments))
        .collect::<Result<Vec<_>>>()?;
    drop(input);
    ensure!(child.wait()?.success(), "the process in the middle failed");
    Ok(figures([
        ("p50 µs", quantile(&mut micros, 0.5)),
        ("p99 µs", quantile(&mut micros, 0.99)),
        ("idle MiB", idle),
        // The calls, the first one, and the proxy's run.
        (
            SPANS,
            f64::from(middle == Middle::Proxy) * (calls as f64 + 2.0),
        ),
    ]))
}

fn relay() -> Result<()> {
    let (mut child, input, output) =
        piped(Command::new(std::env::current_exe()?).args([WORKER, "proxy", "echo"]))?;
    std::thread::spawn(|| copy(io::stdin().lock(), input));
    copy(output, io::stdout().lock())?;
    child.wait()?;
    Ok(())
}

/// Not `io::copy`, whose `splice` holds a pipe's lock while it waits.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            read => to.write_all(&buffer[..read]).and_then(|()| to.flush())?,
        }
    }
}

fn echo() -> Result<()> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let content = json!([{"type": "text", "text": request["params"]["arguments"]["text"]}]);
        let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": {"content": content}});
        io::stdout().write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}
