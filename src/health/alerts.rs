//! One alert for each incident, handed to every listener without waiting for it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::alert::{Alert, AlertKind};
use crate::fork::PerProcess;
use crate::sync::{lock, spawn};

const REMIND_AFTER: Duration = Duration::from_secs(60);
/// How many alerts may wait for one slow listener before it misses some.
const BACKLOG: usize = 256;

pub(crate) type Callback = Arc<dyn Fn(&Alert) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Alerts {
    listeners: Vec<Listener>,
    /// Writes the alert's row, on the thread that raises it.
    recorder: OnceLock<Callback>,
    incidents: PerProcess<Mutex<HashMap<AlertKind, Instant>>>,
}

impl Alerts {
    pub(crate) fn new(callbacks: impl IntoIterator<Item = Callback>) -> Self {
        let listener = |callback| Listener {
            callback,
            inbox: PerProcess::default(),
        };
        Self {
            listeners: callbacks.into_iter().map(listener).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn record_with(&self, recorder: Callback) {
        let _ = self.recorder.set(recorder);
    }

    /// Opens an incident of the alert's kind, or reminds of it if a minute has passed.
    pub(crate) fn raise(&self, alert: Alert) {
        if self.is_due(alert.kind, Instant::now()) {
            self.announce(alert);
        }
    }

    /// Ends the incident of this kind, and says whether there was one.
    pub(crate) fn resolve(&self, kind: AlertKind) -> bool {
        lock(self.incidents.get()).remove(&kind).is_some()
    }

    pub(crate) fn is_open(&self, kind: AlertKind) -> bool {
        lock(self.incidents.get()).contains_key(&kind)
    }

    /// Sends an alert that belongs to no incident, or whose caller tracks the incident.
    pub(crate) fn announce(&self, alert: Alert) {
        if let Some(recorder) = self.recorder.get() {
            recorder(&alert);
        }
        for inbox in self.listeners.iter().filter_map(Listener::inbox) {
            let _ = inbox.try_send(Message::Alert(alert.clone()));
        }
    }

    /// Waits until the listeners have seen every alert so far, or until `deadline`.
    pub(crate) fn flush(&self, deadline: Instant) {
        let (seen, all_seen) = mpsc::channel();
        for listener in &self.listeners {
            if let Some(Some(inbox)) = listener.inbox.get().get() {
                let _ = inbox.try_send(Message::Barrier(seen.clone()));
            }
        }
        drop(seen);
        let _ = all_seen.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }

    fn is_due(&self, kind: AlertKind, now: Instant) -> bool {
        let mut incidents = lock(self.incidents.get());
        let due = incidents
            .get(&kind)
            .is_none_or(|last| now - *last >= REMIND_AFTER);
        if due {
            incidents.insert(kind, now);
        }
        due
    }
}

enum Message {
    Alert(Alert),
    /// The listener drops this sender once it has handled every earlier alert.
    Barrier(mpsc::Sender<()>),
}

/// A callback on a thread of its own, which starts with the first alert.
struct Listener {
    callback: Callback,
    inbox: PerProcess<OnceLock<Option<SyncSender<Message>>>>,
}

impl Listener {
    fn inbox(&self) -> Option<&SyncSender<Message>> {
        self.inbox.get().get_or_init(|| self.start()).as_ref()
    }

    fn start(&self) -> Option<SyncSender<Message>> {
        let (inbox, messages) = mpsc::sync_channel(BACKLOG);
        let callback = Arc::clone(&self.callback);
        let listen = move || {
            for message in messages {
                match message {
                    Message::Alert(alert) => {
                        drop(catch_unwind(AssertUnwindSafe(|| callback(&alert))))
                    }
                    Message::Barrier(seen) => drop(seen),
                }
            }
        };
        spawn("alert", listen).ok().map(|_| inbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incident_is_recalled_at_most_once_a_minute() {
        let (alerts, start) = (Alerts::default(), Instant::now());
        let due_at = |s| alerts.is_due(AlertKind::ExportFailing, start + Duration::from_secs(s));
        assert_eq!(
            [0, 1, 59, 60, 119, 120].map(due_at),
            [true, false, false, true, false, true]
        );
        assert!(alerts.resolve(AlertKind::ExportFailing));
        assert!(due_at(121));
    }
}
