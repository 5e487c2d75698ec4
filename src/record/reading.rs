//! A model's reply while it is being read.

use super::usage::Usage;
use crate::content::Answer;
use crate::model::ReplyReader;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) reader: ReplyReader,
    /// Only where content is wanted, with the length at which a text stops growing.
    pub(crate) answer: Option<(Answer, usize)>,
    /// The reply is known to be a stream, whatever it looks like.
    pub(crate) is_stream: bool,
}

impl Reading {
    pub(crate) fn read(&mut self, chunk: &[u8]) {
        self.reader.read(chunk, |event| {
            if let Some((answer, max_bytes)) = &mut self.answer {
                answer.add(event, *max_bytes);
            }
        });
    }

    /// Whether it is a stream that would be cut if it ended here.
    pub(super) fn is_cut(&self) -> bool {
        (self.is_stream || self.reader.is_stream()) && self.reader.lacks_its_end()
    }

    pub(super) fn usage(&self, ended_well: bool) -> Usage {
        let tokens = self.reader.reply.tokens;
        Usage {
            input: tokens.input,
            // A running count must not pass for the bill.
            output: tokens
                .output
                .filter(|_| self.reader.has_final_count(ended_well)),
            cached: tokens.cached,
            cache_write: tokens.cache_write,
            cache_write_1h: tokens.cache_write_1h,
            reasoning: tokens.reasoning,
        }
    }
}
