//! A real terminal for a command: a pseudo-terminal, and an emulator that keeps its screen.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::proxy::{PATIENCE, eventually};

pub(crate) struct Terminal {
    process: Child,
    keyboard: File,
    /// The command's end, kept open so that its modes can be read after the command has left.
    line: File,
    /// The screen, and every byte that was sent to it.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Terminal {
    #[allow(unsafe_code)]
    pub(crate) fn run(mut command: Command, columns: u16, rows: u16) -> Self {
        let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&keyboard, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&keyboard)
            .and_then(|()| pty::unlockpt(&keyboard))
            .unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let line = File::from(rustix::fs::open(&*name, flags, Mode::empty()).unwrap());
        termios::tcsetwinsize(&line, size(columns, rows)).unwrap();

        let end = || line.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        command.env("TERM", "xterm-256color").env_remove("NO_COLOR");
        let take_control = || {
            process::setsid()?;
            Ok(process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(take_control) };

        let keyboard = File::from(keyboard);
        let seen = Arc::new(Mutex::new((
            vt100::Parser::new(cells(rows), cells(columns), 0),
            Vec::new(),
        )));
        let (mut output, screen) = (keyboard.try_clone().unwrap(), Arc::clone(&seen));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(read @ 1..) = output.read(&mut bytes) {
                let mut screen = screen.lock().unwrap();
                screen.0.process(&bytes[..read]);
                screen.1.extend(&bytes[..read]);
            }
        });
        let process = command.spawn().unwrap();
        Self {
            process,
            keyboard,
            line,
            seen,
        }
    }

    pub(crate) fn text(&self) -> String {
        self.seen.lock().unwrap().0.screen().contents()
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.seen.lock().unwrap().1.clone()
    }

    /// Waits until one line of the screen has all of `words`, and returns the screen.
    #[track_caller]
    pub(crate) fn wait_for(&self, words: &[&str]) -> String {
        let start = Instant::now();
        loop {
            let text = self.text();
            if text
                .lines()
                .any(|line| words.iter().all(|word| line.contains(word)))
            {
                return text;
            }
            assert!(start.elapsed() < PATIENCE, "no line has {words:?}:\n{text}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, columns: u16, rows: u16) {
        self.seen
            .lock()
            .unwrap()
            .0
            .screen_mut()
            .set_size(cells(rows), cells(columns));
        termios::tcsetwinsize(&self.line, size(columns, rows)).unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub(crate) fn exit(&mut self) -> ExitStatus {
        eventually(|| self.process.try_wait().unwrap())
    }

    /// Whether it is as a shell wants it: the main screen, a cursor, echo and whole lines.
    pub(crate) fn is_restored(&self) -> bool {
        let modes = termios::tcgetattr(&self.line).unwrap().local_modes;
        let seen = self.seen.lock().unwrap();
        let screen = seen.0.screen();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}

fn size(ws_col: u16, ws_row: u16) -> Winsize {
    Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
