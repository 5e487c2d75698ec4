//! Takes content to where the user asked for it: onto spans, into the content file, or nowhere.

use std::sync::MutexGuard;

use opentelemetry::KeyValue;
use serde_json::Value;

use super::recorder::Recorder;
use crate::content::{
    Answer, ContentFile, Kind, Origin, Part, as_instructions, as_messages, result_part,
};
use crate::events::Side;
use crate::keys;
use crate::record::{
    Detail, History, ModelCallRecord, Outcome, Position, Reading, Record, ToolCallRecord,
};
use crate::sync::lock;

/// How far past its cut a text is kept, so that a secret at the cut is still known for one.
const REDACTION_MARGIN: usize = 64 << 10;

impl Recorder {
    pub(crate) fn wants_content(&self) -> bool {
        self.scrubber.capture_content || self.content.is_some()
    }

    pub(crate) fn history<'a>(&'a self, position: &'a Position) -> MutexGuard<'a, History> {
        lock(
            position
                .run
                .as_ref()
                .map_or(self.history.get(), |run| &run.history),
        )
    }

    /// A reader for a reply, which keeps the answer if that is wanted.
    pub(crate) fn reading(&self, is_stream: bool) -> Box<Reading> {
        let max_bytes = ContentFile::max_text_bytes(&self.scrubber.redactor);
        let answer = || {
            (
                Answer::default(),
                max_bytes.saturating_add(REDACTION_MARGIN),
            )
        };
        Box::new(Reading {
            answer: self.wants_content().then(answer),
            is_stream,
            ..Reading::default()
        })
    }

    /// Keeps what is new in a model call's messages, and gives its attributes. With `only_news`, the
    /// provider holds the history, so what the user says is new even if it was said before.
    pub(crate) fn take_input(
        &self,
        position: &Position,
        mut parts: Vec<Part>,
        only_news: bool,
    ) -> Vec<KeyValue> {
        let (redactor, mut attributes) = (&self.scrubber.redactor, Vec::new());
        if self.scrubber.capture_content {
            let leading = parts.iter().take_while(|part| part.role == "system");
            let (system, messages) = parts.split_at(leading.count());
            let texts = [
                (keys::SYSTEM_INSTRUCTIONS, as_instructions(system, redactor)),
                (keys::INPUT_MESSAGES, as_messages(messages, None, redactor)),
            ];
            attributes.extend(
                texts
                    .into_iter()
                    .filter_map(|(key, text)| Some(KeyValue::new(key, text?))),
            );
            let question = &mut self.history(position).transcript.first_question;
            *question = question.take().or_else(|| self.last_text(messages, "user"));
        }
        if self.content.is_some() {
            let news = parts.extract_if(.., |part| only_news && part.role == "user");
            let news: Vec<_> = news.collect();
            self.history(position).transcript.retain_new(&mut parts);
            parts.extend(news);
            self.keep(position, &parts);
        }
        attributes
    }

    /// Keeps a run's own input or output, unless one of its messages has said the same.
    pub(crate) fn keep_if_new(&self, position: &Position, part: Part) {
        if self.content.is_some() {
            let mut parts = vec![part];
            self.history(position).transcript.retain_new(&mut parts);
            self.keep(position, &parts);
        }
    }

    /// Takes all content out of the typed fields of a span that has ended.
    pub(super) fn take_content(&self, record: &mut Record) {
        let (position, annotations) = (&record.position, &mut record.annotations);
        let mut attributes = Vec::new();
        match &mut record.detail {
            Detail::ModelCall(call) => {
                let reading = call.reading.take().map(|boxed| *boxed).unwrap_or_default();
                let told = reading
                    .reader
                    .reply
                    .failure
                    .and_then(|failure| failure.text);
                annotations.error_text = told.or(annotations.error_text.take());
                let answer = reading.answer.map(|(answer, _)| answer.into_parts());
                let parts = call.output.take().or(answer).unwrap_or_default();
                attributes.extend(self.take_output(position, call, &parts));
            }
            Detail::ToolCall(call) => self.keep_tool_call(position, call, record.ending.outcome),
            Detail::Run(run) if self.scrubber.capture_content => {
                let transcript = &mut self.history(position).transcript;
                attributes.extend(
                    transcript
                        .first_question
                        .take()
                        .map(|text| (keys::RUN_INPUT, text)),
                );
                attributes.extend(
                    transcript
                        .last_answer
                        .take()
                        .map(|text| (keys::RUN_OUTPUT, text)),
                );
                let inherited = position
                    .run
                    .iter()
                    .flat_map(|run| &run.inherited.attributes);
                for given in inherited.chain(&run.late_attributes) {
                    attributes.retain(|(key, _)| *key != given.key.as_str());
                }
            }
            _ => {}
        }
        for (key, text) in attributes {
            if annotations
                .attributes
                .iter()
                .all(|given| given.key.as_str() != key)
            {
                annotations.set(KeyValue::new(key, text), &self.scrubber.limits);
            }
        }
        let text = annotations.error_text.take();
        if self.wants_content() && record.ending.outcome != Outcome::Ok {
            record.annotations.error_text = self.take_error(record, text);
        }
    }

    fn take_output(
        &self,
        position: &Position,
        call: &ModelCallRecord,
        parts: &[Part],
    ) -> Option<(&'static str, String)> {
        if self.content.is_some() {
            self.history(position).transcript.add(parts);
            self.keep(position, parts);
        }
        if !self.scrubber.capture_content {
            return None;
        }
        if let Some(text) = self.last_text(parts, "assistant") {
            self.history(position).transcript.last_answer = Some(text);
        }
        // The conventions require a finish reason.
        let reason = call.finish_reason.as_deref().unwrap_or("unknown");
        let messages = as_messages(parts, Some(reason), &self.scrubber.redactor)?;
        Some((keys::OUTPUT_MESSAGES, messages))
    }

    fn keep_tool_call(&self, position: &Position, call: &mut ToolCallRecord, outcome: Outcome) {
        let (arguments, result) = (call.kept_arguments.take(), call.kept_result.take());
        // A call that has a server's span has a client's too, which knows the same.
        if self.content.is_none() || call.unfinished || call.side == Some(Side::Server) {
            return;
        }
        let parse = |json: Option<Box<str>>| serde_json::from_str::<Value>(&json?).ok();
        let with_call = |part: Part| Part {
            id: call.tool_call_id.as_deref().map(Into::into),
            name: Some(call.name.to_string()),
            is_error: part.kind == Kind::ToolResult && outcome != Outcome::Ok,
            ..part
        };
        let asked = parse(arguments).map(|json| with_call(Part::new("", Kind::ToolCall, json)));
        let result = parse(result).or_else(|| outcome.error_type(true).map(Value::from));
        let answered = result.map(|result| with_call(result_part(&result)));
        let mut history = self.history(position);
        let asked = asked.filter(|asked| history.transcript.is_new_call(asked));
        history.transcript.add(answered.as_slice());
        drop(history);
        self.keep(position, &Vec::from_iter(asked.into_iter().chain(answered)));
    }

    /// Keeps the failure of a run, turn or model call, and gives its text if that is exported.
    fn take_error(&self, record: &Record, text: Option<String>) -> Option<String> {
        let redactor = &self.scrubber.redactor;
        let is_told = matches!(
            record.detail,
            Detail::Run(_) | Detail::Turn | Detail::ModelCall(_)
        );
        if let Some(file) = self.content.as_ref().filter(|_| is_told) {
            let name = record.detail.name();
            let origin = Origin {
                span: Some(&name),
                error_type: record.ending.error_type.as_deref(),
                ..origin(&record.position)
            };
            let said = text.as_deref().unwrap_or_default();
            file.append(
                &origin,
                &[Part::new("error", Kind::Text, said.into())],
                redactor,
            );
        }
        let text = text.filter(|_| self.scrubber.capture_content)?;
        Some(redactor.clean(&text).into_owned())
    }

    fn keep(&self, position: &Position, parts: &[Part]) {
        if let Some(file) = self.content.as_ref().filter(|_| !parts.is_empty()) {
            file.append(&origin(position), parts, &self.scrubber.redactor);
        }
    }

    /// The last thing that `role` said, redacted.
    fn last_text(&self, parts: &[Part], role: &str) -> Option<String> {
        let said = parts
            .iter()
            .rfind(|part| part.role == role && part.kind == Kind::Text)?;
        Some(
            self.scrubber
                .redactor
                .clean(said.payload.as_str()?)
                .into_owned(),
        )
    }
}

fn origin(position: &Position) -> Origin<'_> {
    Origin {
        run_id: position.run_id(),
        span_id: position.ids.span_id().to_string(),
        turn: position.turn,
        span: None,
        error_type: None,
    }
}
