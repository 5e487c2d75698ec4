//! Takes over the terminal, and gives it back as it was: on a key, a signal, an error or a panic.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::Print;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const CTRL_Z: u8 = 0x1a;
const CTRL_BACKSLASH: u8 = 0x1c;
/// For a terminal that does not tell its size.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

enum Request {
    Quit,
    Suspend,
}

pub(super) struct Terminal {
    requests: Receiver<Request>,
    /// Keeps `requests` open where there is neither a keyboard nor a signal to wait for.
    _sender: Sender<Request>,
    /// What is on the screen, and the size that it was drawn for.
    drawn: (Vec<String>, (u16, u16)),
}

impl Terminal {
    pub(super) fn enter() -> io::Result<Self> {
        let (sender, requests) = mpsc::channel();
        #[cfg(unix)]
        forward_signals(sender.clone())?;
        let default_hook = std::panic::take_hook();
        // A panic's message would vanish with the alternate screen.
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            default_hook(panic);
        }));
        let terminal = Self {
            requests,
            _sender: sender.clone(),
            drawn: Default::default(),
        };
        take_over()?;
        if io::stdin().is_terminal() {
            thread::spawn(move || forward_keys(&sender));
        }
        Ok(terminal)
    }

    /// Columns and rows.
    pub(super) fn size() -> (u16, u16) {
        let size = terminal::size().ok();
        size.filter(|&(columns, rows)| columns > 0 && rows > 0)
            .unwrap_or(DEFAULT_SIZE)
    }

    pub(super) fn needs_redraw(&self) -> bool {
        self.drawn.1 != Self::size()
    }

    /// Writes only the lines that changed, so an idle screen gets no bytes.
    pub(super) fn draw(&mut self, lines: Vec<String>, size: (u16, u16)) -> io::Result<()> {
        let mut out = Vec::new();
        let (before, size_before) = &self.drawn;
        for (row, line) in (0..).zip(&lines) {
            if size != *size_before || before.get(usize::from(row)) != Some(line) {
                queue!(
                    out,
                    MoveTo(0, row),
                    Clear(ClearType::CurrentLine),
                    Print(line)
                )?;
            }
        }
        self.drawn = (lines, size);
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }

    /// Waits for at most `time`. Returns false if the user wants to leave.
    pub(super) fn wait(&mut self, time: Duration) -> io::Result<bool> {
        match self.requests.recv_timeout(time) {
            Ok(Request::Quit) => return Ok(false),
            #[cfg(unix)]
            Ok(Request::Suspend) => {
                restore();
                signal_hook::low_level::emulate_default_handler(libc::SIGTSTP)?;
                self.drawn = Default::default();
                take_over()?;
            }
            _ => {}
        }
        Ok(true)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn take_over() -> io::Result<()> {
    // With no keyboard to read, Ctrl-C has to stay a signal.
    if io::stdin().is_terminal() {
        terminal::enable_raw_mode()?;
    }
    execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, Hide)
}

/// Errors are ignored, since the terminal may be gone.
fn restore() {
    let _ = execute!(io::stdout(), Show, EnableLineWrap, LeaveAlternateScreen);
    let _ = terminal::disable_raw_mode();
}

fn forward_keys(requests: &Sender<Request>) {
    for key in io::stdin().lock().bytes().map_while(Result::ok) {
        let _ = match key {
            b'q' | CTRL_C | CTRL_D | CTRL_BACKSLASH => break,
            CTRL_Z => requests.send(Request::Suspend),
            _ => Ok(()),
        };
    }
    let _ = requests.send(Request::Quit);
}

#[cfg(unix)]
fn forward_signals(requests: Sender<Request>) -> io::Result<()> {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    thread::spawn(move || {
        for signal in signals.forever() {
            let _ = requests.send(match signal {
                SIGTSTP => Request::Suspend,
                _ => Request::Quit,
            });
        }
    });
    Ok(())
}
