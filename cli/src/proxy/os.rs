//! What it takes for a process to stand in for another: its pipes, signals and exit status.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

#[derive(Clone, Default)]
pub(super) struct SignalFlags {
    /// Set in the handler itself: a server that got the signal too may exit before any thread runs.
    pub(super) asked_to_stop: Arc<AtomicBool>,
    /// From then on its process id may be another's, and gets no signal.
    pub(super) server_is_gone: Arc<AtomicBool>,
}

/// Waits on a pipe that a parent such as Node left non-blocking. The mode is shared with that
/// parent, so it is not ours to change.
pub(super) struct Blocking(pub(super) File);

enum Ready {
    ToRead,
    ToWrite,
}

impl Blocking {
    fn retry<T>(
        &self,
        ready: Ready,
        mut work: impl FnMut(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match work(&self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => wait_until(&self.0, &ready)?,
                result => return result,
            }
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(Ready::ToRead, |mut pipe| pipe.read(buffer))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(Ready::ToWrite, |mut pipe| pipe.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Ends this process the way that the server ended.
pub(super) fn exit_like(status: ExitStatus) -> ExitCode {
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
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;
    use std::process::{Child, Command};
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    use super::{Ready, SignalFlags};

    const STOP: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
    /// Linux's `si_code` for a signal from a terminal.
    const SI_KERNEL: i32 = 0x80;

    /// Standard input and output with no buffer, and such that the client sees them close.
    pub(crate) fn take_stdio() -> io::Result<(File, File)> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        Ok((input.into(), output.into()))
    }

    pub(super) fn wait_until(pipe: &File, ready: &Ready) -> io::Result<()> {
        let flags = match ready {
            Ready::ToRead => PollFlags::IN,
            Ready::ToWrite => PollFlags::OUT,
        };
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pipe, flags)], None))?;
        Ok(())
    }

    /// Each HTTP session takes up to four descriptors, and the usual soft limit is 1,024.
    pub(crate) fn raise_descriptor_limit() {
        let limit = getrlimit(Resource::Nofile);
        // macOS refuses more than its `OPEN_MAX`, even under no hard limit.
        let most = if cfg!(target_os = "macos") {
            10_240
        } else {
            1 << 20
        };
        let current = limit
            .current
            .max(Some(limit.maximum.unwrap_or(most).min(most)));
        if limit.current.is_some() {
            let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
        }
    }

    pub(crate) fn is_out_of_resources(error: &io::Error) -> bool {
        let codes = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM];
        (error.raw_os_error()).is_some_and(|code| codes.contains(&code))
    }

    /// SIGKILL cannot be passed on, so the kernel is asked to do it.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    pub(crate) fn end_with_parent(server: &mut Command) {
        let ask = || {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        };
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { std::os::unix::process::CommandExt::pre_exec(server, ask) };
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn end_with_parent(_: &mut Command) {}

    /// The server stays in our process group, so that a client which kills the group reaches it.
    pub(crate) fn pass_signals_to(
        server: &Child,
        flags: SignalFlags,
        asked_to_stop: impl Fn() + Send + 'static,
    ) -> io::Result<()> {
        let server = Pid::from_child(server);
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
                let is_due = !has_it && !flags.server_is_gone.load(SeqCst);
                if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| is_due) {
                    let _ = kill_process(server, signal);
                }
            }
        })?;
        Ok(())
    }

    /// Starts to listen at once, so that no signal is missed before the first poll.
    pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let hangup = (!is_under_nohup()).then(|| signal(SignalKind::hangup()));
        let mut hangup = hangup.transpose()?;
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
            }
        })
    }

    #[allow(unsafe_code)]
    fn is_under_nohup() -> bool {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(SIGHUP, std::ptr::null(), &mut current) == 0
                && current.sa_sigaction == libc::SIG_IGN
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::fs::File;
    use std::io;
    use std::os::windows::io::AsHandle;
    use std::process::{Child, Command};

    use super::{Ready, SignalFlags};

    /// No pipe reports `WouldBlock` here.
    pub(super) fn wait_until(_: &File, _: &Ready) -> io::Result<()> {
        Err(io::ErrorKind::WouldBlock.into())
    }

    pub(crate) fn take_stdio() -> io::Result<(File, File)> {
        let input = io::stdin().as_handle().try_clone_to_owned()?;
        let output = io::stdout().as_handle().try_clone_to_owned()?;
        Ok((input.into(), output.into()))
    }

    /// Windows has no soft limit.
    pub(crate) fn raise_descriptor_limit() {}

    /// The codes are `WSAEMFILE` and `WSAENOBUFS`.
    pub(crate) fn is_out_of_resources(error: &io::Error) -> bool {
        matches!(error.raw_os_error(), Some(10024 | 10055))
    }

    /// A server sees its input end when the proxy is killed, which tells it to exit.
    pub(crate) fn end_with_parent(_: &mut Command) {}

    /// The console itself gives Ctrl-C to the server too.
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

    pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        let mut interrupt = tokio::signal::windows::ctrl_c()?;
        Ok(async move {
            interrupt.recv().await;
        })
    }
}
