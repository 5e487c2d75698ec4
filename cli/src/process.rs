//! Standing in for a child process: its signals and its exit status.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

use crate::output::warn;

/// Tells a proxy under `turnscope run` where to send its calls.
pub(crate) const RECEIVER_VARIABLE: &str = "TURNSCOPE_RECEIVER";

#[derive(Clone, Default)]
pub(crate) struct SignalFlags {
    /// Set in the handler itself: a child that got the signal too may exit before any thread runs.
    pub(crate) asked_to_stop: Arc<AtomicBool>,
    /// From then on its process id may be another's, and gets no signal.
    pub(crate) child_is_gone: Arc<AtomicBool>,
}

/// Says why `program` did not start, and gives the status that a shell would.
pub(crate) fn cannot_start(program: &OsStr, error: &io::Error) -> ExitCode {
    warn(format!("cannot start {program:?}: {error}"));
    let not_found = error.kind() == ErrorKind::NotFound;
    ExitCode::from(if not_found { 127 } else { 126 })
}

/// Ends this process the way that the child ended.
pub(crate) fn exit_like(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        // The Rust runtime ignores SIGPIPE, so that one is reported as a shell would.
        std::process::exit(128 + signal);
    }
    // Windows has exit codes that `ExitCode` cannot hold.
    std::process::exit(status.code().unwrap_or(1))
}

#[cfg(unix)]
mod unix {
    use std::io;
    use std::process::{Child, Command};
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    use super::SignalFlags;

    const STOP: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
    /// Linux's `si_code` for a signal from a terminal.
    const SI_KERNEL: i32 = 0x80;

    /// The signal that ended a process, if one did.
    pub(crate) fn signal_name(status: std::process::ExitStatus) -> Option<&'static str> {
        let signal = std::os::unix::process::ExitStatusExt::signal(&status)?;
        Some(signal_hook::low_level::signal_name(signal).unwrap_or("signal"))
    }

    /// SIGKILL cannot be passed on, so the kernel is asked to do it.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    pub(crate) fn end_with_parent(child: &mut Command) {
        let ask = || {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { std::os::unix::process::CommandExt::pre_exec(child, ask) };
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn end_with_parent(_: &mut Command) {}

    /// The child stays in our process group, so that a caller which kills the group reaches it.
    pub(crate) fn pass_signals_to(
        child: &Child,
        flags: SignalFlags,
        asked_to_stop: impl Fn() + Send + 'static,
    ) -> io::Result<()> {
        let child = Pid::from_child(child);
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new(STOP.iter().chain(&[SIGUSR1, SIGUSR2]))?;
        for signal in STOP {
            signal_hook::flag::register(signal, Arc::clone(&flags.asked_to_stop))?;
        }
        std::thread::Builder::new().spawn(move || {
            for info in signals.forever() {
                if STOP.contains(&info.si_signo) {
                    asked_to_stop();
                }
                // Ctrl-C reaches the whole group, and a second one would cut short its clean-up.
                let has_it = info.si_code == SI_KERNEL && info.si_signo != SIGHUP;
                let is_due = !has_it && !flags.child_is_gone.load(SeqCst);
                if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| is_due) {
                    let _ = kill_process(child, signal);
                }
            }
        })?;
        Ok(())
    }
}

#[cfg(windows)]
mod windows {
    use std::io;
    use std::process::{Child, Command};

    use super::SignalFlags;

    pub(crate) fn signal_name(_: std::process::ExitStatus) -> Option<&'static str> {
        None
    }

    /// Windows cannot be asked to. An MCP server sees its input end, which tells it to exit.
    pub(crate) fn end_with_parent(_: &mut Command) {}

    /// The console itself gives Ctrl-C to the child too.
    pub(crate) fn pass_signals_to(
        _: &Child,
        _: SignalFlags,
        asked_to_stop: impl Fn() + Send + 'static,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::thread::Builder::new().spawn(move || {
            while runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
                asked_to_stop();
            }
        })?;
        Ok(())
    }
}
