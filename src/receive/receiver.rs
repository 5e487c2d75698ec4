//! Takes batches in, in any order and any number of times.

use std::sync::Arc;
use std::time::Instant;

use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::ResourceLogs;
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::batch::{Batch, ResourceSpans};
use super::doubt::Doubt;
use super::forward;
use super::logs::{Logs, MAX_UNFINISHED};
use super::output::{Output, Totals};
use super::placer::Placer;
use super::read::{self, Sender};
use super::span_reader::SpanReader;
use super::turn::TurnEnd;
use super::waiting::{Placed, Waiting};
use crate::adopt::agents_sdk::{self, AgentsSdk};
use crate::adopt::received::{Attributes, Role, key};
use crate::layer::Tracker;
use crate::names::Name;
use crate::record::{Outcome, Position};
use crate::{Run, Telemetry};

/// A sender that is refused again and again must not fill the file.
const MAX_GAPS: u32 = 10;

/// What a receiver was sent.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// What it wrote rows for.
    pub totals: Totals,
    /// The spans and log records that came, usable or not.
    pub received: u64,
    /// How often a request or a part of one was refused.
    pub gaps: u32,
    /// Whether a turnscope library sent spans, whose rows it writes itself.
    pub has_library: bool,
    /// How the outermost agents failed, if they did, and the kind of error.
    pub failure: Option<(Outcome, Option<String>)>,
}

/// Turns OTLP into records.
pub struct Receiver {
    report: Report,
    logs: Logs,
    agents_sdk: AgentsSdk,
    waiting: Waiting,
    placer: Placer,
}

impl Receiver {
    /// All that comes is part of `run`. None if that run is not recorded.
    pub fn for_run(run: &Run) -> Option<Self> {
        let live = run.0.live()?;
        Some(Self::new(&live.tracker, Some(live.position.clone())))
    }

    /// Each trace that comes, or each conversation of a coding agent, is a run.
    pub fn for_files(telemetry: &Telemetry) -> Self {
        Self::new(&telemetry.tracker, None)
    }

    fn new(tracker: &Arc<Tracker>, run: Option<Position>) -> Self {
        let output = Output {
            tracker: Arc::clone(tracker),
            now: Instant::now(),
            totals: Default::default(),
            model_calls: Default::default(),
        };
        Self {
            report: Report::default(),
            logs: Logs::default(),
            agents_sdk: AgentsSdk::default(),
            waiting: Waiting::new(run.is_some()),
            placer: Placer::new(output, run.map(Arc::new)),
        }
    }

    /// Its rows follow at a later [`settle`](Self::settle).
    pub fn accept(&mut self, batch: Batch, sender: Sender, now: Instant) {
        for spans in batch.resource_spans {
            self.accept_spans(spans, sender, now);
        }
        self.logs.begin_batch();
        for logs in batch.resource_logs {
            self.accept_logs(logs, now);
        }
    }

    fn accept_spans(&mut self, resource: ResourceSpans, sender: Sender, now: Instant) {
        let (service, tracker) = (
            service(&resource.resource),
            Arc::clone(&self.placer.output.tracker),
        );
        let foreign_service = service
            .as_deref()
            .filter(|&name| name != tracker.recorder.service);
        let (mut reader, mut is_whole) = (SpanReader::default(), true);
        for scope in &resource.scope_spans {
            let (library, library_key) = self.library(&scope.scope, &service);
            for span in &scope.spans {
                self.report.received += 1;
                let Some(span) = reader.read(span) else {
                    is_whole = false;
                    continue;
                };
                let mut received = read::identify(span);
                received.library = library_key;
                let pool = &self.placer.output.model_calls;
                read::span(span, library, sender, pool, &mut received);
                if library == agents_sdk::LIBRARY {
                    self.agents_sdk.read_span(span, &mut received);
                }
                let is_wanted = match received.role {
                    Role::Ignored => false,
                    // A note does no harm twice, and gets no place that a child could miss.
                    Role::Note(_) => true,
                    _ => self.waiting.is_new(received.key()),
                };
                if !is_wanted {
                    continue;
                }
                self.report.has_library |= matches!(received.role, Role::Recorded(..));
                read::others_in(span, &received, |other| self.waiting.push(other, now));
                if tracker.spans.is_some() {
                    let scrubber = &tracker.recorder.scrubber;
                    received.annotations = Some(forward::annotations(
                        span,
                        &received,
                        foreign_service,
                        scrubber,
                    ));
                }
                self.waiting.push(received, now);
            }
        }
        if !is_whole {
            self.report_gap(
                "spans were left out: each must be OTLP, with a trace id of 16 bytes and a span id of 8",
            );
        }
        if self.waiting.is_crowded() {
            self.pass_at(now);
        }
    }

    fn accept_logs(&mut self, resource: ResourceLogs, now: Instant) {
        let service = service(&resource.resource);
        for scope in resource.scope_logs {
            let (library, library_key) = self.library(&scope.scope, &service);
            for log in scope.log_records {
                self.report.received += 1;
                let mut received = self.logs.identify(&log);
                received.library = library_key;
                if self.waiting.is_new(received.key())
                    && let Some(received) = self.logs.read(&log, library, received)
                {
                    self.waiting.push(received, now);
                }
            }
        }
        for call in self.logs.codex.interrupted.drain(..) {
            self.waiting.push(call, now);
        }
        let sub_agents = std::mem::take(&mut self.logs.codex.sub_agents.newly_linked);
        if (sub_agents.iter()).any(|agent| self.placer.has_call_in(key(agent))) {
            self.report_gap(&Doubt::Late.message());
        }
        if self.logs.is_crowded() {
            self.report_gap(&format!(
                "over {MAX_UNFINISHED} calls in a log had begun and not ended, and were given up on"
            ));
            self.end_unfinished_calls(false);
        }
        if self.waiting.is_crowded() {
            self.pass_at(now);
        }
    }

    fn end_unfinished_calls(&mut self, has_died: bool) {
        for call in self.logs.take_unfinished_calls(has_died) {
            self.waiting.push(call, self.placer.output.now);
        }
    }

    /// The instrumentation's name and its key, which is remembered with its service.
    fn library<'a>(
        &mut self,
        scope: &'a Option<InstrumentationScope>,
        service: &Option<Name>,
    ) -> (&'a str, u64) {
        let library = scope.as_ref().map_or("", |scope| &scope.name);
        let key = key(library);
        if let Some(service) = service {
            self.placer.runs.services.insert(key, service.clone());
        }
        (library, key)
    }

    /// Writes the rows of the calls that have their place by `now`.
    pub fn settle(&mut self, now: Instant) {
        if self.waiting.has_rested(now) {
            self.pass_at(now);
        }
    }

    fn pass_at(&mut self, now: Instant) {
        self.placer.output.now = now;
        self.pass(Some(now));
    }

    /// The last pass has no time.
    fn pass(&mut self, now: Option<Instant>) {
        let sub_agents = &self.logs.codex.sub_agents;
        if !sub_agents.is_empty() {
            self.waiting.amend(|call| sub_agents.join_caller(call));
        }
        self.waiting.release(now, &mut self.placer);
        self.placer.end_pass();
        self.placer.output.tracker.recorder.flush_rows();
    }

    /// Records that some of the run's evidence is missing.
    pub fn report_gap(&mut self, reason: &str) {
        self.report.gaps = self.report.gaps.saturating_add(1);
        if let Some(run) = self
            .placer
            .runs
            .command
            .as_ref()
            .filter(|_| self.report.gaps <= MAX_GAPS)
        {
            self.placer.output.gap(run.run_id(), reason);
        }
    }

    /// Writes all that is left, with or without its parents. The caller ends its own run. If the
    /// sender `has_died`, the calls that it was making get the row of a call that never ended.
    pub fn finish(&mut self, has_died: bool) -> Report {
        self.end_unfinished_calls(has_died);
        self.placer.runs.last = Some(match has_died {
            true => TurnEnd::Interrupted,
            false => TurnEnd::Last,
        });
        self.pass(None);
        Report {
            totals: Totals {
                runs: self.placer.runs.begun,
                ..*self.placer.output.totals.borrow()
            },
            failure: self.placer.runs.failure(),
            ..self.report.clone()
        }
    }
}

/// None for the name that an SDK gives a service which has none.
fn service(resource: &Option<Resource>) -> Option<Name> {
    let name = Attributes::new(&resource.as_ref()?.attributes).name("service.name");
    name.filter(|name| !name.starts_with("unknown_service"))
}
