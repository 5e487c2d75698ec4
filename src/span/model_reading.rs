//! What a model call makes of the request and the reply that it is handed.

use serde::Serialize;
use serde_json::Value;

use super::model::ModelCall;
use crate::content::{Part, message_parts, request_parts};
use crate::measure::hash_within;
use crate::model::{Request, bytes_of, tool_shas};
use crate::record::{Wire, millis};

impl ModelCall {
    /// The request, in the format of OpenAI, Anthropic, Gemini or Ollama: its bytes, its text, or a
    /// value that serialises to it.
    ///
    /// The sizes and hashes of its system prompt, tools and messages are kept, and the attempt is
    /// numbered. Its messages are kept only if content is asked for.
    pub fn request(&self, request: &(impl Serialize + ?Sized)) {
        if let Some(body) = self.bytes_to_read(request) {
            self.read_request(&Request::read(&body), &body);
        }
    }

    /// The reply's HTTP status. One of 400 or more fails the call, and names the kind of failure.
    pub fn http_status(&self, status: u16) {
        let Some(live) = &self.0.0 else { return };
        self.with_model(|call| {
            call.http_status = Some(status.into());
            // The next attempt may start while this reply is still held.
            if status >= 400 {
                live.tracker.recorder.failed_requests.add(call);
            }
        });
    }

    /// The whole reply, or the body of an error: its bytes, its text, or a value that serialises to
    /// it.
    ///
    /// This records the usage, the finish reason, the model that answered and the tool calls asked
    /// for. What you record by hand outranks it, and a reply in an unknown format records nothing.
    ///
    /// ```
    /// # use serde_json::{Value, json};
    /// # async fn send(_: &Value) -> std::io::Result<Value> { Ok(json!({})) }
    /// # async fn example(request: Value) -> std::io::Result<Value> {
    /// turnscope::model_call("anthropic", "claude-sonnet-4-5").trace(async |call| {
    ///     call.request(&request);
    ///     send(&request).await.inspect(|reply| call.response(reply))
    /// }).await
    /// # }
    /// ```
    pub fn response(&self, reply: &(impl Serialize + ?Sized)) {
        if let Some((live, body)) = self.0.0.as_ref().zip(self.bytes_to_read(reply)) {
            let mut reading = live.tracker.recorder.reading(false);
            reading.read(&body);
            self.with_model(|call| {
                reading.is_stream = call.request.is_some_and(|sent| sent.stream == Some(true));
                call.reading = Some(reading);
            });
        }
    }

    /// The next piece of a streamed reply: bytes or text that are split anywhere, a line, or an
    /// event that serialises to its JSON.
    ///
    /// It records what [`response`](Self::response) does, and the time to the first event. If the
    /// call ends before a finish reason has come, it fails as `stream_cut`.
    pub fn response_chunk(&self, chunk: &(impl Serialize + ?Sized)) {
        let Some((live, chunk)) = self.0.0.as_ref().zip(self.bytes_to_read(chunk)) else {
            return;
        };
        self.with_model(|call| {
            let reading = (call.reading).get_or_insert_with(|| live.tracker.recorder.reading(true));
            reading.read(&chunk);
            if reading.reader.event_count > 0 {
                (call.first_chunk_ms).get_or_insert_with(|| millis(live.started.elapsed()));
            }
        });
    }

    /// The messages that were sent, where you have no whole [`request`](Self::request). They are
    /// ignored unless content is asked for.
    pub fn input(&self, messages: &(impl Serialize + ?Sized)) {
        if let Some(parts) = self.parts_of(messages, "user") {
            self.take_input(parts, false);
        }
    }

    /// The messages that came back, where you have no whole [`response`](Self::response). They are
    /// ignored unless content is asked for.
    pub fn output(&self, messages: &(impl Serialize + ?Sized)) {
        if let Some(parts) = self.parts_of(messages, "assistant") {
            self.with_model(|call| call.output = Some(parts));
        }
    }

    /// None if the span is not recorded, or a client layer reads the same.
    fn bytes_to_read(&self, body: &(impl Serialize + ?Sized)) -> Option<Vec<u8>> {
        let mut is_wanted = false;
        self.with_model(|call| is_wanted = call.wire == Wire::Unseen);
        is_wanted.then(|| bytes_of(body))?
    }

    fn parts_of(&self, messages: &(impl Serialize + ?Sized), role: &str) -> Option<Vec<Part>> {
        let messages = self
            .0
            .wants_content()
            .then(|| serde_json::to_value(messages))?;
        Some(message_parts(&messages.ok()?, role))
    }

    pub(super) fn read_request(&self, request: &Request<'_>, body: &[u8]) {
        let Some(live) = &self.0.0 else { return };
        let (recorder, position) = (&live.tracker.recorder, &live.position);
        let mut known = None;
        self.with_model(|call| known = call.request.and_then(|shape| shape.key));
        let run_id = position.run_id().unwrap_or_default();
        // A wrapper has handed over what the client layer now sees.
        if known == Some(hash_within(run_id, request.hash())) {
            return;
        }
        let shape = recorder.history(position).next(run_id, request);
        let mut is_retry = false;
        self.with_model(|call| {
            // An earlier attempt inside this span leaves nothing behind.
            (call.request, call.http_status, call.reading) = (shape, None, None);
            recorder.failed_requests.number(call);
            is_retry = call.attempt > Some(1);
        });
        if shape.is_some_and(|shape| shape.has_other_tools) {
            self.0.tool_shas(tool_shas(request.tool_list.0));
        }
        if recorder.wants_content()
            && let Ok(body) = serde_json::from_slice::<Value>(body)
        {
            let is_continued = ["previous_response_id", "conversation"].map(|key| &body[key]);
            let only_news = is_continued != [&Value::Null; 2] && !is_retry;
            self.take_input(request_parts(&body), only_news);
        }
    }

    fn take_input(&self, parts: Vec<Part>, only_news: bool) {
        let Some(live) = &self.0.0 else { return };
        let attributes = (live.tracker.recorder).take_input(&live.position, parts, only_news);
        self.0.annotate(attributes, None);
    }
}
