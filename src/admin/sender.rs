//! Sending on the caller's thread.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, SpanKind};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;

use super::recorded::RecordedSpan;
use super::recorded::sampled;
use crate::export::attempt;
use crate::export::backoff::Backoff;
use crate::export::batch::Batch;
use crate::export::spool::Spool;
use crate::export::transport::{FailureKind, SendError, Transport};
use crate::ids;
use crate::record::{Annotations, Detail, Ending, Outcome, Position, Record, scope};
use crate::setup::settings::ExportSettings;

const ATTEMPTS: u32 = 5;
/// The longest `Retry-After` that is waited out, since someone waits at the terminal.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What a [`Sender`] has done so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sent {
    /// Spans that the collector accepted.
    pub delivered: u64,
    /// Spans that the collector refused for good.
    pub rejected: u64,
    /// The reason for the last rejection.
    pub rejection: Option<SendError>,
    /// Rows that were passed over, because they have no time.
    pub timeless: u64,
}

/// Sends spans straight to the collector. It tries each request five times, and spools nothing.
pub struct Sender {
    transport: Transport,
    resource: Resource,
    batch_spans: usize,
    /// Spans for the next request, by service. `None` stands for the settings' service.
    waiting: BTreeMap<Option<String>, Vec<SpanData>>,
    waiting_spans: usize,
    pub(super) spool: Option<Spool>,
    sent: Sent,
}

impl Sender {
    pub(super) fn new(settings: ExportSettings, resource: Resource) -> Self {
        Self {
            spool: settings.spool_for(&resource),
            transport: Transport::new(settings.traces),
            resource,
            batch_spans: settings.batching.batch_spans,
            waiting: BTreeMap::new(),
            waiting_spans: 0,
            sent: Sent::default(),
        }
    }

    /// What it has done so far.
    pub fn sent(&self) -> &Sent {
        &self.sent
    }

    /// Sends one span named `turnscope.probe`, once, and returns its trace id.
    pub fn probe(&mut self) -> Result<String, SendError> {
        let trace_id = ids::trace_id();
        let ids = sampled(trace_id, ids::span_id());
        let record = Record {
            position: Position::new(ids, &SpanContext::NONE, SystemTime::now()),
            detail: Detail::Application(SpanKind::Internal),
            ending: Ending {
                outcome: Outcome::Ok,
                error_type: None,
                took: Duration::ZERO,
            },
            annotations: Annotations {
                name: Some("turnscope.probe".into()),
                ..Annotations::default()
            },
        };
        let span = record.into_span(scope());
        let batch = self.encode(None, vec![span]);
        let attempt = attempt::send(&mut self.transport, batch);
        match attempt
            .rejection
            .or(attempt.unsent.map(|(_, failure)| failure))
        {
            Some(failure) => Err(failure),
            None => Ok(trace_id.to_string()),
        }
    }

    /// Adds a span to the next request, under its row's service. End with [`flush`](Self::flush).
    pub fn replay(&mut self, span: &RecordedSpan<'_>) -> Result<(), SendError> {
        let Some(restored) = span.to_span() else {
            self.sent.timeless += 1;
            return Ok(());
        };
        self.waiting
            .entry(span.node.row.service().map(str::to_owned))
            .or_default()
            .push(restored);
        self.waiting_spans += 1;
        match self.waiting_spans < self.batch_spans {
            true => Ok(()),
            false => self.flush(),
        }
    }

    /// Sends the spans that wait for their request to fill.
    pub fn flush(&mut self) -> Result<(), SendError> {
        if std::mem::take(&mut self.waiting_spans) == 0 {
            return Ok(());
        }
        let services = std::mem::take(&mut self.waiting).into_iter();
        let batches: Vec<_> = services
            .map(|(service, spans)| self.encode(service, spans))
            .collect();
        self.send(Batch::join(&batches))
    }

    fn encode(&self, service: Option<String>, spans: Vec<SpanData>) -> Batch {
        let attributes = self
            .resource
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let mut resource = Resource::builder_empty().with_attributes(attributes);
        if let Some(service) = service {
            resource = resource.with_service_name(service);
        }
        Batch::encode(&resource.build(), spans)
    }

    pub(super) fn send(&mut self, mut batch: Batch) -> Result<(), SendError> {
        let (mut backoff, mut attempts_left) = (Backoff::default(), ATTEMPTS);
        loop {
            let attempt = attempt::send(&mut self.transport, batch);
            self.sent.delivered += attempt.delivered;
            self.sent.rejected += attempt.rejected;
            self.sent.rejection = attempt.rejection.or(self.sent.rejection.take());
            let Some((unsent, failure)) = attempt.unsent else {
                return Ok(());
            };
            backoff.failed(failure.kind, true);
            let pause = backoff
                .until()
                .map_or(Duration::ZERO, |until| until - Instant::now());
            attempts_left -= 1;
            if attempts_left == 0
                || matches!(
                    failure.kind,
                    FailureKind::Misconfigured | FailureKind::NotRetryable
                )
                || pause > LONGEST_PAUSE
            {
                return Err(failure);
            }
            std::thread::sleep(pause);
            batch = unsent;
        }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("sent", &self.sent)
            .finish_non_exhaustive()
    }
}
