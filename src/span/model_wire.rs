//! A model call as a client layer sees it: from the request's bytes to the end of the reply's.

use std::time::Instant;

use super::builder::SpanBuilder;
use super::model::ModelCall;
use super::open::Open;
use crate::model::Request;
use crate::record::{Detail, ModelCallRecord, Outcome, Reading, Wire, bounded};

/// How much of an error's body is held for its text.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Dropping it ends the call as cancelled, unless the reply has told more.
pub(crate) struct WireCall {
    open: Open<ModelCall>,
    /// Held here until the end, so that a chunk takes no lock.
    reading: Option<Box<Reading>>,
    /// The body of a reply with an error's status, where its text is wanted.
    error_body: Option<Vec<u8>>,
    /// What the request was authorised with, which an error's text may quote.
    keys: Vec<String>,
    outcome: Option<Outcome>,
}

impl WireCall {
    /// None if no layer records it. `keys` is called only where content is wanted.
    pub(crate) fn start(
        provider: &str,
        model: Option<&str>,
        (request, body): (&Request<'_>, &[u8]),
        keys: impl FnOnce() -> Vec<String>,
    ) -> Option<Self> {
        let builder = SpanBuilder::<ModelCall>::new(|| {
            Detail::ModelCall(Box::new(ModelCallRecord {
                provider: Some(bounded(provider)),
                model: model.map(bounded),
                wire: Wire::Reading,
                ..ModelCallRecord::default()
            }))
        });
        let open = builder.start();
        open.0.0.as_ref()?;
        open.read_request(request, body);
        Some(Self {
            keys: open.0.wants_content().then(keys).unwrap_or_default(),
            open,
            reading: None,
            error_body: None,
            outcome: None,
        })
    }

    pub(crate) fn wrap<F: Future>(&self, sending: F) -> impl Future<Output = F::Output> {
        self.open.wrap(sending)
    }

    /// Takes the reply's head, and says whether its body has anything to add.
    pub(crate) fn replied(&mut self, status: u16, is_stream: bool) -> bool {
        self.open.http_status(status);
        let recorder = self.open.0.0.as_ref().map(|live| &live.tracker.recorder);
        self.reading = recorder.map(|recorder| recorder.reading(is_stream));
        if status < 400 {
            return true;
        }
        // Whoever retries may hold this reply while it waits, which is not the model's time.
        self.open.end_at(Instant::now());
        self.error_body = self.open.0.wants_content().then(Vec::new);
        self.error_body.is_some()
    }

    /// Reads a chunk of the body, and says whether the reply is complete.
    pub(crate) fn read(&mut self, chunk: &[u8]) -> bool {
        if let Some(body) = &mut self.error_body {
            body.extend(chunk.iter().take(MAX_ERROR_BYTES - body.len()));
        }
        let Some(reading) = &mut self.reading else {
            return false;
        };
        let had_event = reading.reader.event_count > 0;
        reading.read(chunk);
        if reading.is_stream && !had_event && reading.reader.event_count > 0 {
            self.open.chunk();
        }
        reading.reader.reply.has_ended
    }

    pub(crate) fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// Ends a call whose reply never came, or broke off.
    pub(crate) fn fail(
        self,
        outcome: Outcome,
        kind: Option<&'static str>,
        text: impl FnOnce() -> String,
    ) {
        if let Some(kind) = kind {
            self.open.error_type(kind);
        }
        self.open.0.error_text(|| self.without_keys(text()));
        self.finish(outcome);
    }

    fn without_keys(&self, text: String) -> String {
        (self.keys.iter()).fold(text, |text, key| text.replace(key, "[redacted]"))
    }
}

impl Drop for WireCall {
    fn drop(&mut self) {
        let mut reading = self.reading.take();
        let told = reading
            .as_mut()
            .and_then(|reading| reading.reader.reply.failure.as_mut());
        let body = self.error_body.take().filter(|body| !body.is_empty());
        let text = told.and_then(|failure| failure.text.take());
        if let Some(text) = text.or_else(|| Some(String::from_utf8_lossy(&body?).into_owned())) {
            self.open.0.error_text(|| self.without_keys(text));
        }
        let (mut outcome, mut outlives) = (self.outcome.unwrap_or(Outcome::Cancelled), false);
        self.open.with_model(|call| {
            outlives = std::mem::replace(&mut call.wire, Wire::Done) == Wire::Outlives;
            call.reading = reading;
            outcome = call.judge(outcome).0;
        });
        // A framework's span ends when it was last left.
        self.open.in_scope(|| ());
        self.open.presume(outcome);
        if outlives {
            self.open.take_over_end();
        }
    }
}
