//! What the proxy needs of the operating system: its pipes, descriptors and stop signals.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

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

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use signal_hook::consts::SIGHUP;

    use super::Ready;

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

    use super::Ready;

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

    pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        let mut interrupt = tokio::signal::windows::ctrl_c()?;
        Ok(async move {
            interrupt.recv().await;
        })
    }
}
