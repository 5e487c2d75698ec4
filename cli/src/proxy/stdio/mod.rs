//! Stands between a client and a server process, on their pipes.
//!
//! Each direction has a thread that blocks on its pipe, so a message costs one read and one write.

mod pump;
mod supervise;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use turnscope::Outcome;

use self::pump::{Sender, pump};
use self::supervise::{Event, Input, Traffic, supervise};
use super::args::ProxyArgs;
use super::os::{self, Blocking};
use super::recording::{Recording, ServerFailure};
use crate::process::{self, SignalFlags};

pub(super) fn run(args: &ProxyArgs, command: &[OsString]) -> anyhow::Result<ExitCode> {
    let (program, arguments) = command.split_first().context("no command after `--`")?;
    // The pipes are taken first, or /dev/stdout as the events file would be the client's pipe.
    let client = os::take_stdio()?;
    let mut server = Command::new(program);
    server.args(arguments);
    server.stdin(Stdio::piped()).stdout(Stdio::piped());
    process::end_with_parent(&mut server);
    // The server is spawned first, so that it starts up while the proxy does.
    let server = server.spawn();

    let (events, inbox) = mpsc::channel();
    let flags = SignalFlags::default();
    if let Ok(server) = &server {
        let events = events.clone();
        process::pass_signals_to(server, flags.clone(), move || {
            drop(events.send(Event::AskedToStop))
        })?;
    }
    let name = std::path::Path::new(program).file_stem().unwrap_or(program);
    let recording = Recording::start(args, &name.to_string_lossy())?;

    let server = match server {
        Ok(server) => server,
        Err(error) => {
            recording.finish(Outcome::Cancelled, Some(ServerFailure::StartFailed));
            return Ok(process::cannot_start(program, &error));
        }
    };
    let traffic = Arc::new(Traffic {
        channel: recording.tap.pipe(),
        reads: AtomicU64::new(0),
    });
    relay(client, server, &traffic, flags.clone(), events)?;
    let status = supervise(&inbox, &traffic, &flags, recording)?;
    Ok(process::exit_like(status))
}

fn relay(
    (from_client, to_client): (File, File),
    mut server: Child,
    traffic: &Arc<Traffic>,
    flags: SignalFlags,
    events: mpsc::Sender<Event>,
) -> anyhow::Result<()> {
    let mut to_server = server.stdin.take().context("the server has no input")?;
    let from_server = server.stdout.take().context("the server has no output")?;

    let (shared, input_events) = (Arc::clone(traffic), events.clone());
    thread::Builder::new().spawn(move || {
        let from_client = Blocking(from_client);
        let ended = pump(Sender::Client, &shared.channel, from_client, &mut to_server);
        let how = ended.map_or(Input::Broken, |()| Input::ClosedByClient);
        // The event goes out while `to_server` is open, so that it precedes the server's exit.
        let _ = input_events.send(Event::InputEnded(how));
    })?;

    let (shared, output_events) = (Arc::clone(traffic), events.clone());
    thread::Builder::new().spawn(move || {
        let from_server = CountedReads(from_server, &shared.reads);
        let mut to_client = Blocking(to_client);
        // The client no longer reads, so the server's next write fails through no fault of its own.
        if pump(Sender::Server, &shared.channel, from_server, &mut to_client).is_err() {
            let _ = output_events.send(Event::AskedToStop);
        }
        let _ = output_events.send(Event::OutputEnded(to_client.0));
    })?;

    thread::Builder::new().spawn(move || {
        let status = server.wait();
        flags.child_is_gone.store(true, SeqCst);
        events.send(Event::Exited(status))
    })?;
    Ok(())
}

struct CountedReads<'a, R>(R, &'a AtomicU64);

impl<R: Read> Read for CountedReads<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.fetch_add(1, SeqCst);
        let read = self.0.read(buffer);
        self.1.fetch_add(1, SeqCst);
        read
    }
}
