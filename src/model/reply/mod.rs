//! What a reply says, plain or streamed. Its first event tells which API it is in.

mod anthropic;
mod facts;
mod gemini;
mod ollama;
mod openai;
mod sieve;

use self::facts::Reply;
use super::events::{Event, Events};
use super::skim::Json;

/// Each API's reader, with what it must remember between events.
#[derive(Clone, Debug)]
enum Api {
    Chat(openai::Chat),
    Responses,
    Anthropic(anthropic::Messages),
    Gemini(gemini::Gemini),
    Ollama,
}

impl Api {
    fn of(event: Json<'_>) -> Option<Self> {
        #[rustfmt::skip]
        let [choices, candidates, feedback, metadata, done, kind, output, stop_reason] = event.pick([
            "choices", "candidates", "promptFeedback", "usageMetadata", "done", "type", "output",
            "stop_reason",
        ]);
        let kind = kind.word();
        Some(if choices.exists() {
            Self::Chat(openai::Chat::default())
        } else if candidates.exists() || feedback.exists() || metadata.exists() {
            Self::Gemini(gemini::Gemini::default())
        } else if done.exists() {
            Self::Ollama
        } else if kind.starts_with(b"response.") || output.0.starts_with(b"[") {
            Self::Responses
        } else if kind.starts_with(b"message")
            || kind.starts_with(b"content_block")
            || stop_reason.exists()
        {
            Self::Anthropic(anthropic::Messages::default())
        } else {
            return None;
        })
    }

    fn read(&mut self, event: Json<'_>, reply: &mut Reply) {
        match self {
            Self::Chat(chat) => chat.read(event, reply),
            Self::Responses => openai::read_responses(event, reply),
            Self::Anthropic(messages) => messages.read(event, reply),
            Self::Gemini(gemini) => gemini.read(event, reply),
            Self::Ollama => ollama::read(event, reply),
        }
    }
}

/// Reads a reply chunk by chunk, and holds no more of it than one unfinished event.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReplyReader {
    events: Events,
    api: Option<Api>,
    /// How many events have been read whole.
    pub(crate) event_count: u64,
    met_unknown_event: bool,
    met_oversized_event: bool,
    pub(crate) reply: Reply,
}

impl ReplyReader {
    /// Reads `chunk`, and shows each event that it completes to `on_event`.
    pub(crate) fn read(&mut self, chunk: &[u8], mut on_event: impl FnMut(&[u8])) {
        self.events.read(chunk, |event| match event {
            Event::Object(bytes) => {
                let event = Json(bytes);
                self.event_count += 1;
                if self.api.is_none() {
                    self.api = Api::of(event);
                }
                if let Some(api) = &mut self.api {
                    self.reply.tool_calls.get_or_insert(0);
                    api.read(event, &mut self.reply);
                } else {
                    self.met_unknown_event |= event.get("type").word() != b"ping";
                    self.reply.fail_if_error(event);
                }
                on_event(bytes);
            }
            Event::Oversized => self.met_oversized_event = true,
            Event::Done => (self.reply.has_ended, self.reply.is_counting) = (true, false),
        });
    }

    /// Whether the output's count is the bill. Events that a client has unframed lack `[DONE]`, so
    /// there the word of `ended_well` must do.
    pub(crate) fn has_final_count(&self, ended_well: bool) -> bool {
        let is_chat = matches!(self.api, Some(Api::Chat(_)));
        !self.reply.is_counting || (is_chat && ended_well && !self.events.is_sse())
    }

    /// Whether what was read is a stream by its looks.
    pub(crate) fn is_stream(&self) -> bool {
        self.api.is_some() && (self.events.is_sse() || self.event_count > 1)
    }

    /// Whether a stream that ends here was cut. One that we cannot read is not blamed for that.
    pub(crate) fn lacks_its_end(&self) -> bool {
        let is_unknown = self.api.is_none() && (self.met_unknown_event || self.events.is_foreign());
        self.reply.finish_reason.is_none() && !is_unknown && !self.met_oversized_event
    }
}
