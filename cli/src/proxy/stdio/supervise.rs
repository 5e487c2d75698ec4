//! Decides when a session is over, and whose doing that was.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use turnscope::Outcome;

use crate::process::SignalFlags;
use crate::proxy::recording::{Recording, ServerFailure};
use crate::proxy::tap::Channel;

/// How long the server's exit and the end of its output wait for each other.
const EXIT_GRACE: Duration = Duration::from_millis(100);
/// How long a signalled server has to exit before the marker is written without it. Some clients
/// send SIGKILL half a second after their first signal.
const MARKER_AFTER_SIGNAL: Duration = Duration::from_millis(100);

pub(super) struct Traffic {
    pub(super) channel: Channel,
    /// Counts up before and after each read of the server's output: odd while waiting for it.
    pub(super) reads: AtomicU64,
}

pub(super) enum Event {
    AskedToStop,
    InputEnded(Input),
    /// The server's output has ended. Dropping the file ends ours.
    OutputEnded(File),
    Exited(io::Result<ExitStatus>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    Open,
    ClosedByClient,
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    NotAsked,
    Asked {
        marker_at: Instant,
    },
    /// The server lived on. A request beyond this many shows that the session did too.
    Survived {
        requests: u64,
    },
}

impl Stop {
    /// Whether an exit now would be the answer to a signal.
    fn holds(self, recording: &Recording) -> bool {
        match self {
            Self::Survived { requests } => requests == recording.tap.requests(),
            _ => self != Self::NotAsked,
        }
    }
}

/// Waits until the server has exited and all that it wrote has been passed on, and ends the recording.
pub(super) fn supervise(
    inbox: &Receiver<Event>,
    traffic: &Traffic,
    flags: &SignalFlags,
    mut recording: Recording,
) -> io::Result<ExitStatus> {
    let (mut stop, mut input, mut exited) = (Stop::NotAsked, Input::Open, None);
    let (mut output, mut output_ended, mut was_launcher) = (None, false, false);
    let status = loop {
        let serves_on = was_launcher && input == Input::Open && !stop.holds(&recording);
        let timeout = match stop {
            Stop::Asked { marker_at } => marker_at.saturating_duration_since(Instant::now()),
            _ if output.is_some() || (exited.is_some() && !serves_on) => EXIT_GRACE,
            _ => Duration::MAX,
        };
        let reads = traffic.reads.load(SeqCst);
        match inbox.recv_timeout(timeout) {
            Ok(Event::AskedToStop) if matches!(stop, Stop::Asked { .. }) => {}
            Ok(Event::AskedToStop) => {
                let marker_at = Instant::now() + MARKER_AFTER_SIGNAL;
                stop = Stop::Asked { marker_at };
            }
            Ok(Event::InputEnded(how)) => input = how,
            Ok(Event::OutputEnded(pipe)) => (output, output_ended) = (Some(pipe), true),
            Ok(Event::Exited(status)) => {
                let status = status?;
                // A launcher exits with 0, and leaves the pipes to the server that it started.
                was_launcher = status.success() && !recording.tap.server_has_spoken();
                exited = Some(status);
            }
            Err(RecvTimeoutError::Disconnected) => return Err(ErrorKind::BrokenPipe.into()),
            // The session lives on, and SIGKILL may come next.
            Err(RecvTimeoutError::Timeout) if matches!(stop, Stop::Asked { .. }) => {
                flags.asked_to_stop.store(false, SeqCst);
                let requests = recording.tap.requests();
                stop = Stop::Survived { requests };
                recording.mark_early();
            }
            // A process that the server left behind may hold the pipe open for ever. And a client
            // that does not read is waited for only until a signal comes.
            Err(RecvTimeoutError::Timeout) if exited.is_some() => {
                let is_stuck = reads == traffic.reads.load(SeqCst);
                output_ended = is_stuck && (reads % 2 == 1 || stop.holds(&recording));
            }
            // The server closed its output, and lives on.
            Err(RecvTimeoutError::Timeout) => {
                traffic.channel.close(Outcome::Disconnected);
                output = None;
            }
        }
        if let Some(status) = exited.filter(|_| output_ended) {
            break status;
        }
    };

    let asked_to_stop = stop.holds(&recording);
    let has_spoken = recording.tap.server_has_spoken();
    let has_finished =
        input == Input::ClosedByClient || (has_spoken && !traffic.channel.has_open_calls());
    if asked_to_stop || flags.asked_to_stop.load(SeqCst) || (status.success() && has_finished) {
        recording.finish(Outcome::Cancelled, None);
    } else if has_spoken {
        recording.finish(Outcome::Disconnected, Some(ServerFailure::Died));
    } else {
        recording.finish(Outcome::Disconnected, Some(ServerFailure::StartFailed));
    }
    // A client may kill the proxy as soon as its output ends, so that comes last.
    drop(output);
    Ok(status)
}
