//! Gathers rows into appends, and counts and reports those that fail.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::file::EventsFile;
use crate::fork::PerProcess;
use crate::health::{Alert, AlertKind, Alerts};
use crate::record::RowText;
use crate::sync::lock;

const MAX_WAITING_BYTES: usize = 256 * 1024;

/// When rows must reach the operating system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// With the next append.
    Soon,
    Now,
    /// Now, and after making sure that the file is still in its place.
    NowChecked,
}

/// Lines that wait for the next append.
#[derive(Default)]
pub(crate) struct Lines {
    bytes: Vec<u8>,
    span_rows: u64,
    text: RowText,
}

impl Lines {
    /// Room for a row that counts as lost if it cannot be written.
    pub(crate) fn span_row(&mut self) -> (&mut RowText, &mut Vec<u8>) {
        self.span_rows += 1;
        (&mut self.text, &mut self.bytes)
    }

    pub(crate) fn alert_row(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

struct State {
    lines: Lines,
    /// Without a file, lines stay in memory for the test kit.
    file: Option<EventsFile>,
    failing: bool,
}

impl State {
    fn new(file: Option<EventsFile>) -> Mutex<Self> {
        Mutex::new(Self {
            lines: Lines::default(),
            file,
            failing: false,
        })
    }
}

pub(crate) struct Journal {
    /// A forked child opens the file anew, and leaves the waiting lines to its parent.
    state: PerProcess<Mutex<State>>,
    unopened: Option<EventsFile>,
    alerts: Arc<Alerts>,
    pub(crate) path: Option<PathBuf>,
    pub(crate) fingerprint: Option<String>,
    pub(crate) rows_lost: AtomicU64,
    pub(crate) absences: AtomicU64,
}

impl Journal {
    pub(crate) fn new(file: Option<EventsFile>, alerts: Arc<Alerts>) -> Self {
        let mut journal = Self {
            path: file.as_ref().map(|file| file.path().to_owned()),
            unopened: file.as_ref().map(EventsFile::unopened),
            state: PerProcess::new(State::new(file)),
            alerts,
            fingerprint: None,
            rows_lost: AtomicU64::new(0),
            absences: AtomicU64::new(0),
        };
        journal.write(Urgency::NowChecked, Instant::now(), |_| ());
        let fingerprint = journal
            .state()
            .file
            .as_ref()
            .and_then(EventsFile::fingerprint);
        journal.fingerprint = fingerprint;
        journal
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let in_child = || State::new(self.unopened.as_ref().map(EventsFile::unopened));
        lock(self.state.get_or(in_child))
    }

    /// Lets readers see that `writer` is alive. A forked child calls it again with its own id.
    pub(crate) fn set_writer(&self, writer: &str) {
        if let Some(file) = &mut self.state().file {
            file.set_writer(writer);
        }
    }

    pub(crate) fn in_memory(&self) -> Vec<u8> {
        self.state().lines.bytes.clone()
    }

    pub(crate) fn flush(&self) {
        self.write(Urgency::Now, Instant::now(), |_| ());
    }

    /// Runs `add` under the journal's lock, so that rows are in the file in the order of the calls.
    pub(crate) fn write<T>(
        &self,
        urgency: Urgency,
        now: Instant,
        add: impl FnOnce(&mut Lines) -> T,
    ) -> T {
        let mut state = self.state();
        let added = add(&mut state.lines);
        let due = match urgency {
            Urgency::Soon => state.lines.bytes.len() > MAX_WAITING_BYTES,
            Urgency::Now => !state.lines.bytes.is_empty(),
            Urgency::NowChecked => true,
        };
        let trouble = due.then(|| self.append(&mut state, now, urgency == Urgency::NowChecked));
        // An alert is a row too, so the lock must be free.
        drop(state);
        if let Some(alert) = trouble.flatten() {
            self.alerts.raise(alert);
        }
        added
    }

    fn append(&self, state: &mut State, now: Instant, check_path: bool) -> Option<Alert> {
        let file = state.file.as_mut()?;
        let absences = file.absences();
        let written = file.append(&state.lines.bytes, now, check_path);
        state.lines.bytes.clear();
        let rows = std::mem::take(&mut state.lines.span_rows);
        let vanished = file.absences() > absences;
        if vanished {
            self.absences.fetch_add(1, Relaxed);
        }
        let path = file.path().display();
        if let Err(error) = written {
            state.failing = true;
            self.rows_lost.fetch_add(rows, Relaxed);
            let message = format!(
                "cannot write {path}: {error}. Rows are lost until it can be written; EVENTS_FILE sets another path"
            );
            return Some(Alert::new(AlertKind::FileNotWritable, message));
        }
        if std::mem::take(&mut state.failing) {
            self.alerts.resolve(AlertKind::FileNotWritable);
        }
        vanished.then(|| {
            Alert::new(
                AlertKind::FileMissing,
                format!("{path} was deleted, and its rows with it; writing goes on in a new file"),
            )
        })
    }
}
