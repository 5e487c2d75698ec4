//! The rows of an active run that its findings are made from: its open spans and its latest rows.

use std::collections::VecDeque;

use foldhash::HashMap;
use turnscope::events::{Kind, Node, Row, TreeBuilder};

use crate::read::key;

#[derive(Default)]
pub(super) struct Window {
    /// By [`span_key`]. Each comes with about as many bytes as it takes.
    open: HashMap<u64, (Node, usize)>,
    latest: VecDeque<(Row<'static>, usize)>,
    bytes: usize,
}

impl Window {
    /// Takes a span that has not ended. Returns false if another side has told of it already.
    pub(super) fn open(&mut self, node: Node, line_bytes: usize) -> bool {
        let id = span_key(&node.row);
        let known_side = self.open.get(&id).map(|(known, _)| known.row.side());
        if known_side.is_none_or(|known| node.row.side() < known) {
            self.close(&node.row);
            let bytes = line_bytes + size_of::<Node>();
            self.bytes += bytes;
            self.open.insert(id, (node, bytes));
        }
        known_side.is_none()
    }

    /// Forgets the open span that `row` is about.
    pub(super) fn close(&mut self, row: &Row<'_>) {
        let closed = self.open.remove(&span_key(row));
        self.bytes -= closed.map_or(0, |(_, bytes)| bytes);
    }

    pub(super) fn push(&mut self, row: Row<'static>, line_bytes: usize) {
        let bytes = line_bytes + size_of::<Row<'_>>();
        self.bytes += bytes;
        self.latest.push_back((row, bytes));
    }

    /// Drops the oldest rows, and then the open spans but for runs, until it fits in `bytes`.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some((_, freed)) = self.latest.pop_front()
        {
            self.bytes -= freed;
        }
        if self.latest.capacity() > 4 * self.latest.len() {
            self.latest.shrink_to_fit();
        }
        if self.bytes > bytes {
            self.open.retain(|_, (node, _)| node.kind == Kind::Run);
            self.bytes = self.open.values().map(|(_, bytes)| bytes).sum();
        }
    }

    pub(super) fn open_spans(&self) -> impl Iterator<Item = &Node> {
        self.open.values().map(|(node, _)| node)
    }

    pub(super) fn builder(&self) -> TreeBuilder {
        let mut builder = TreeBuilder::default();
        let open = self.open_spans().map(|node| &node.row);
        for row in open.chain(self.latest.iter().map(|(row, _)| row)) {
            builder.push(row.clone());
        }
        builder
    }
}

/// The same for a span's start and its end, and for every side of a tool call.
fn span_key(row: &Row<'_>) -> u64 {
    match row.call_id().or(row.span_id()) {
        Some(id) => key(id),
        None => key((row.run_id(), row.writer(), row.turn(), row.tool())),
    }
}
