//! `turnscope watch`: runs as they happen.

mod active;
mod board;
mod event;
mod follow;
mod line;
mod screen;
mod session;
mod tail;
mod terminal;
mod window;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ColorChoice;

use self::screen::Screen;
use self::session::Session;
use self::terminal::Terminal;
use crate::money::PriceArgs;
use crate::output::{self, Format, now_us};
use crate::read::FileArgs;

/// Polling works where change notices don't, as on mounted volumes, and costs a few system calls.
const POLL_EVERY: Duration = Duration::from_millis(100);
/// Clocks show whole seconds, and at this rate they tick evenly.
const REDRAW_EVERY: Duration = Duration::from_millis(190);

/// Follow runs as they happen
///
/// On a terminal it shows the active runs with their clocks, tokens, cost and findings; q quits.
/// In a pipe it prints a line for each event.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  turnscope watch
  turnscope watch /var/log/agent/events.jsonl | grep finding
  turnscope watch --from-start --format json")]
pub(crate) struct WatchArgs {
    /// The events file, which need not exist yet [default: EVENTS_FILE, else events.jsonl]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,

    /// Begin with the rows that are in the file and its rotated files already
    #[arg(long)]
    from_start: bool,

    /// json prints an object a line, on a terminal too
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// When to use colour on a terminal; auto means unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value_t)]
    color: ColorChoice,

    #[command(flatten)]
    prices: PriceArgs,
}

pub(crate) fn run(args: &WatchArgs) -> Result<ExitCode> {
    let path = events_file(args.file.as_deref())?;
    let prices = args.prices.load()?;
    let mut session = Session::open(&path, &prices, args.from_start)?;
    let can_draw =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    if can_draw && args.format == Format::Text {
        let screen = Screen::new(path.display().to_string(), output::use_colour(args.color));
        draw(&mut session, screen)?;
    } else {
        print(&mut session, args)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn events_file(given: Option<&Path>) -> Result<PathBuf> {
    let path = given.map_or_else(FileArgs::default_path, Path::to_owned);
    ensure!(
        given.is_some() || path != Path::new("off"),
        "EVENTS_FILE is off: name a file to follow"
    );
    let is_plain =
        path != Path::new("-") && path.extension().is_none_or(|extension| extension != "gz");
    ensure!(
        is_plain && (path.is_file() || !path.exists()),
        "cannot follow {}: name the plain file that the agent writes to",
        path.display()
    );
    Ok(path)
}

fn draw(session: &mut Session<'_>, mut screen: Screen) -> Result<()> {
    let mut terminal = Terminal::enter()?;
    let (mut drawn_at, mut is_stale) = (Instant::now(), true);
    loop {
        let has_clocks = !session.board.runs.is_empty();
        let has_more = session.step()?;
        let has_events = !session.board.events.is_empty();
        session
            .board
            .events
            .drain(..)
            .for_each(|event| screen.add(event));
        let is_due = drawn_at.elapsed() >= REDRAW_EVERY;
        is_stale |= has_events || has_clocks || terminal.needs_redraw();
        if is_stale && (is_due || (has_events && !has_more)) {
            let size = Terminal::size();
            terminal.draw(screen.lines(&session.board, size, now_us()), size)?;
            (drawn_at, is_stale) = (Instant::now(), false);
        }
        if !terminal.wait(if has_more { Duration::ZERO } else { POLL_EVERY })? {
            return Ok(());
        }
    }
}

fn print(session: &mut Session<'_>, args: &WatchArgs) -> Result<()> {
    output::print(|out| {
        loop {
            let is_wanted = args.from_start || !session.board.is_backlog;
            let has_more = session.step()?;
            for event in session.board.events.drain(..).filter(|_| is_wanted) {
                match args.format {
                    Format::Text => event.write_text(out)?,
                    Format::Json => event.write_json(out)?,
                }
            }
            out.flush()?;
            if !has_more && !wait_with_reader(POLL_EVERY) {
                return Ok(());
            }
        }
    })
}

/// Waits for `time`. Returns false once the pipe's reader has left, as `head` does.
#[cfg(unix)]
fn wait_with_reader(time: Duration) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    std::thread::sleep(time);
    !polled[0]
        .revents()
        .intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn wait_with_reader(time: Duration) -> bool {
    std::thread::sleep(time);
    true
}
