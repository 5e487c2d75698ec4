//! Stands between a client and a server process, on their pipes.
//!
//! Each direction has a thread that blocks on its pipe, so a message costs one read and one write.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use turnscope::Outcome;
use turnscope::mcp::Link;

use super::recording::{Fault, Recording};
use super::{MAX_MESSAGE, ProxyArgs, os};

const BUFFER: usize = 64 * 1024;
/// How long the server's exit and the end of its output wait for each other.
const SETTLE: Duration = Duration::from_millis(100);
/// How long a signalled server has to exit before the marker is written without it.
const MARKER_AFTER_SIGNAL: Duration = Duration::from_millis(500);

pub(super) fn run(args: &ProxyArgs, command: &[OsString]) -> anyhow::Result<ExitCode> {
    let (program, arguments) = command.split_first().context("no command after `--`")?;
    let mut server = Command::new(program);
    server.args(arguments);
    server.stdin(Stdio::piped()).stdout(Stdio::piped());
    os::end_with_parent(&mut server);
    // First, so that the server starts up while the proxy does.
    let server = server.spawn();

    let (events, inbox) = mpsc::channel();
    let signalled = Arc::new(AtomicBool::new(false));
    if let Ok(server) = &server {
        let events = events.clone();
        os::pass_signals_to(server, &signalled, move || {
            drop(events.send(Event::AskedToStop))
        })?;
    }
    let name = std::path::Path::new(program).file_stem().unwrap_or(program);
    let mut recording = Recording::start(args, &name.to_string_lossy())?;

    let server = match server {
        Ok(server) => server,
        Err(error) => {
            recording.finish(Outcome::Cancelled, Some(Fault::StartFailed));
            eprintln!("turnscope: cannot start {program:?}: {error}");
            // As a shell reports it.
            let not_found = error.kind() == ErrorKind::NotFound;
            return Ok(ExitCode::from(if not_found { 127 } else { 126 }));
        }
    };
    let traffic = Arc::new(Traffic {
        link: recording.tap.pipe(),
        client_is_done: AtomicBool::new(false),
        server_spoke: AtomicBool::new(false),
        reads: AtomicU64::new(0),
    });
    relay(server, &traffic, events)?;
    let (status, ending) = supervise(&inbox, &traffic, &mut recording)?;

    let (outcome, fault) = traffic.judge(status, ending.asked_to_stop || signalled.load(SeqCst));
    recording.finish(outcome, fault);
    // A client may kill the proxy as soon as its output ends, so that comes last.
    drop(ending.pipe);
    Ok(os::exit_like(status))
}

enum Event {
    AskedToStop,
    /// The server's output has ended. Dropping the file ends ours.
    OutputEnded(File),
    Exited(io::Result<ExitStatus>),
}

struct Traffic {
    link: Link,
    client_is_done: AtomicBool,
    server_spoke: AtomicBool,
    /// Counts up before and after each read of the server's output: odd while waiting for it.
    reads: AtomicU64,
}

impl Traffic {
    /// How the calls that are still open ended, and what was wrong with the server.
    fn judge(&self, status: ExitStatus, asked_to_stop: bool) -> (Outcome, Option<Fault>) {
        let left_nothing_open = self.client_is_done.load(SeqCst) || !self.link.has_open_calls();
        if asked_to_stop || (status.success() && left_nothing_open) {
            (Outcome::Cancelled, None)
        } else if self.server_spoke.load(SeqCst) {
            (Outcome::Disconnected, Some(Fault::Died))
        } else {
            (Outcome::Disconnected, Some(Fault::StartFailed))
        }
    }
}

fn relay(mut server: Child, traffic: &Arc<Traffic>, events: Sender<Event>) -> anyhow::Result<()> {
    let (from_client, mut to_client) = os::take_stdio()?;
    let mut to_server = server.stdin.take().context("the server has no input")?;
    let from_server = server.stdout.take().context("the server has no output")?;

    let shared = Arc::clone(traffic);
    thread::Builder::new().spawn(move || {
        let link = &shared.link;
        let ended = pump(
            from_client,
            &mut to_server,
            || link.request_unread(),
            |line| link.client_sent(line),
        );
        shared.client_is_done.store(ended.is_ok(), SeqCst);
    })?;

    let (shared, output_events) = (Arc::clone(traffic), events.clone());
    thread::Builder::new().spawn(move || {
        let from_server = Watched(from_server, &shared.reads);
        let ended = pump(
            from_server,
            &mut to_client,
            || shared.link.reply_unread(),
            |line| {
                if shared.link.server_sent(line) {
                    shared.server_spoke.store(true, SeqCst);
                }
                Cow::Borrowed(line)
            },
        );
        // The client no longer reads, so the server's next write fails through no fault of its own.
        if ended.is_err() {
            let _ = output_events.send(Event::AskedToStop);
        }
        let _ = output_events.send(Event::OutputEnded(to_client));
    })?;

    thread::Builder::new().spawn(move || events.send(Event::Exited(server.wait())))?;
    Ok(())
}

/// Passes lines on until the input ends or the output breaks.
fn pump(
    input: impl Read,
    output: &mut impl Write,
    too_large: impl Fn(),
    trace: impl for<'a> Fn(&'a [u8]) -> Cow<'a, [u8]>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER, input);
    let (mut line, mut oversized) = (Vec::new(), false);
    loop {
        let limit = if oversized { BUFFER } else { MAX_MESSAGE + 1 };
        if (&mut input)
            .take(limit as u64)
            .read_until(b'\n', &mut line)?
            == 0
        {
            return Ok(());
        }
        let unfinished = line.len() == limit && !line.ends_with(b"\n");
        if unfinished && !oversized {
            too_large();
        }
        if unfinished || oversized {
            output.write_all(&line)?;
        } else {
            output.write_all(&trace(&line))?;
        }
        oversized = unfinished;
        line.clear();
        line.shrink_to(16 * BUFFER);
    }
}

struct Watched<'a, R>(R, &'a AtomicU64);

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.fetch_add(1, SeqCst);
        let read = self.0.read(buffer);
        self.1.fetch_add(1, SeqCst);
        read
    }
}

#[derive(Default)]
struct Ending {
    asked_to_stop: bool,
    pipe: Option<File>,
}

/// Waits until the server has exited and all that it wrote has been passed on.
fn supervise(
    inbox: &Receiver<Event>,
    traffic: &Traffic,
    recording: &mut Recording,
) -> io::Result<(ExitStatus, Ending)> {
    let (mut ending, mut output_ended, mut patience) = (Ending::default(), false, Duration::MAX);
    let mut exited = None;
    loop {
        let reads = traffic.reads.load(SeqCst);
        match inbox.recv_timeout(patience) {
            Ok(Event::AskedToStop) => {
                ending.asked_to_stop = true;
                patience = patience.min(MARKER_AFTER_SIGNAL);
            }
            Ok(Event::OutputEnded(pipe)) => {
                (ending.pipe, output_ended, patience) = (Some(pipe), true, SETTLE);
            }
            Ok(Event::Exited(status)) => (exited, patience) = (Some(status?), SETTLE),
            Err(RecvTimeoutError::Disconnected) => return Err(ErrorKind::BrokenPipe.into()),
            // A process that the server left behind may hold the pipe open for ever.
            Err(RecvTimeoutError::Timeout) if exited.is_some() => {
                output_ended = reads % 2 == 1 && reads == traffic.reads.load(SeqCst);
            }
            // The server lives on, and SIGKILL may come next.
            Err(RecvTimeoutError::Timeout) => {
                if ending.asked_to_stop {
                    recording.mark_early();
                }
                if ending.pipe.take().is_some() {
                    traffic.link.close(Outcome::Disconnected);
                }
                patience = Duration::MAX;
            }
        }
        if let Some(status) = exited.filter(|_| output_ended) {
            return Ok((status, ending));
        }
    }
}
