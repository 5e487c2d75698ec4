//! What an alert says.

use std::fmt;

/// What went wrong, or right again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AlertKind {
    /// The collector cannot be reached, or does not accept our requests.
    ExportFailing,
    /// Export works again.
    ExportRecovered,
    /// No endpoint was configured, and nothing listens on the default one.
    NoCollector,
    /// The collector refused spans for good.
    SpansRejected,
    /// The answer allowed no retry, so spans wait in the spool for `turnscope spool send`.
    SpansHeld,
    /// Spans could be neither sent nor kept.
    SpansDropped,
    /// The spool passed its size or age cap, and its oldest spans were evicted.
    SpoolFull,
    /// The spool cannot be written.
    SpoolNotWritable,
    /// A damaged spool file was set aside.
    SpoolDamaged,
    /// The events file cannot be written.
    FileNotWritable,
    /// The events file vanished while it was open.
    FileMissing,
    /// A run is active, but nothing has happened in it for a while.
    RunStalled,
    /// The application's own filter hides turnscope's spans.
    SpansFiltered,
    /// A variable was bad, and the program goes on without it.
    BadSetting,
    /// A proxy passed on messages that it could not read.
    MessagesUntraced,
    /// Some of a run's evidence is missing, so the gates cannot judge it.
    TelemetryGap,
    /// A server refused the trace context that a proxy added, so the proxy adds no more.
    ContextRefused,
    /// A proxy ran out of file descriptors or memory.
    ProxyOverloaded,
    /// The final count of what was lost, when the program ends without a `shutdown`.
    LostAtExit,
}

impl AlertKind {
    /// The `kind` of the alert's row in the events file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ExportFailing => "export_failing",
            Self::ExportRecovered => "export_recovered",
            Self::NoCollector => "no_collector",
            Self::SpansRejected => "spans_rejected",
            Self::SpansHeld => "spans_held",
            Self::SpansDropped => "spans_dropped",
            Self::SpoolFull => "spool_full",
            Self::SpoolNotWritable => "spool_not_writable",
            Self::SpoolDamaged => "spool_damaged",
            Self::FileNotWritable => "file_not_writable",
            Self::FileMissing => "file_missing",
            Self::RunStalled => "run_stalled",
            Self::SpansFiltered => "spans_filtered",
            Self::BadSetting => "bad_setting",
            Self::MessagesUntraced => "messages_untraced",
            Self::TelemetryGap => "telemetry_gap",
            Self::ContextRefused => "context_refused",
            Self::ProxyOverloaded => "proxy_overloaded",
            Self::LostAtExit => "lost_at_exit",
        }
    }
}

/// A notice that telemetry is not arriving, or arrives again. It holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// What happened.
    pub kind: AlertKind,
    /// The cause, and the fix where one is known.
    pub message: String,
    /// How many spans it concerns, if it concerns spans.
    pub spans: Option<u64>,
    /// The run that it concerns, if it concerns one.
    pub run_id: Option<String>,
}

impl Alert {
    pub(crate) fn new(kind: AlertKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            spans: None,
            run_id: None,
        }
    }

    pub(crate) fn spans(self, spans: u64) -> Self {
        Self {
            spans: Some(spans),
            ..self
        }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Messages quote collectors and paths, which must not steer a terminal.
        let message = self.message.replace(char::is_control, " ");
        write!(f, "{}: {message}", self.kind.as_str())
    }
}
