//! What a request says, in any of the five APIs. Their keys do not clash, so none has to be named.

use super::digest::{chain, digest};
use super::skim::{Cursor, Json};

/// The size and hash of a part of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Section {
    pub(crate) bytes: u64,
    pub(crate) hash: u64,
}

impl Section {
    /// Passes one value, and adds it.
    fn add(&mut self, cursor: &mut Cursor<'_>) {
        let start = cursor.rest();
        self.hash = chain(self.hash, digest(cursor));
        self.bytes += cursor.since(start).0.len() as u64;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Request<'a> {
    pub(crate) model: Json<'a>,
    pub(crate) stream: Option<bool>,
    /// With the system messages that the conversation begins with.
    pub(crate) system: Section,
    pub(crate) tools: Section,
    pub(crate) tool_list: Json<'a>,
    pub(crate) messages: Section,
    /// The hash of the messages up to each one; none if the request has no list of them.
    prefixes: Option<Vec<u64>>,
}

impl<'a> Request<'a> {
    pub(crate) fn read(body: &'a [u8]) -> Self {
        let (mut request, mut cursor) = (Self::default(), Cursor::new(body));
        // Apart from the system messages, so that the order of the request's keys does not matter.
        let mut instructions = Section::default();
        if !cursor.eat(b'{') {
            return request;
        }
        while let Some(key) = cursor.next_key() {
            let start = cursor.rest();
            match key {
                _ if start.starts_with(b"null") => _ = cursor.skip(),
                b"model" => request.model = cursor.skip(),
                b"stream" => request.stream = Some(cursor.skip().is_true()),
                b"messages" | b"input" | b"contents" => request.read_messages(&mut cursor),
                b"system" | b"instructions" | b"systemInstruction" | b"system_instruction" => {
                    instructions.add(&mut cursor);
                }
                b"tools" | b"functions" => {
                    request.tools.add(&mut cursor);
                    request.tool_list = cursor.since(start);
                }
                _ => _ = cursor.skip(),
            }
        }
        request.system.bytes += instructions.bytes;
        request.system.hash = chain(request.system.hash, instructions.hash);
        request
    }

    fn read_messages(&mut self, cursor: &mut Cursor<'_>) {
        let prefixes = self.prefixes.get_or_insert_default();
        if !cursor.eat(b'[') {
            self.messages.add(cursor);
            return prefixes.push(self.messages.hash);
        }
        while cursor.has_item() {
            if prefixes.is_empty()
                && let b"system" | b"developer" = Json(cursor.rest()).get("role").word()
            {
                self.system.add(cursor);
            } else {
                self.messages.add(cursor);
                prefixes.push(self.messages.hash);
            }
        }
    }

    /// None if this is no request that we can read.
    pub(crate) fn message_count(&self) -> Option<usize> {
        self.prefixes.as_ref().map(Vec::len)
    }

    /// The hash of the first `count` messages, or of all if there are fewer.
    pub(crate) fn prefix_hash(&self, count: usize) -> u64 {
        let prefixes = self.prefixes.iter().flatten();
        prefixes.take(count).last().copied().unwrap_or_default()
    }

    /// The same for each attempt at one request, also with another model.
    pub(crate) fn hash(&self) -> u64 {
        chain(chain(self.system.hash, self.tools.hash), self.messages.hash)
    }
}
