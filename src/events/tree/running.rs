//! Marks the open spans of a tree whose writers are still alive.

use super::node::{Node, Run, State};

impl Run {
    /// Turns each open span whose writer `is_alive` into [`State::Running`], lasting until `now_us`.
    #[doc(hidden)]
    pub fn mark_running(&mut self, now_us: u64, is_alive: &dyn Fn(&str) -> bool) {
        mark(&mut self.roots, now_us, is_alive);
    }
}

fn mark(nodes: &mut [Node], now_us: u64, is_alive: &dyn Fn(&str) -> bool) {
    for node in nodes {
        if node.state != State::Ended && node.row.writer().is_some_and(is_alive) {
            node.state = State::Running;
            let age_us = node.start_us.map(|start| now_us.saturating_sub(start));
            node.latency_ms = age_us.map(|us| us as f64 / 1e3);
        }
        mark(&mut node.children, now_us, is_alive);
    }
}
