//! Which rows are the same tool call, and which of them counts. The tree and every command ask here.

use crate::events::row::{Row, Side};

/// One side's view of a tool call.
#[derive(Clone, Copy, Debug)]
pub struct CallSide<'a> {
    /// Rows are the same call if, and only if, they share this.
    pub call_id: &'a str,
    side: Side,
    has_own_id: bool,
}

impl<'a> CallSide<'a> {
    /// From a row's keys. None for a row that doesn't say, which is a call of its own.
    pub fn new(
        side: Option<Side>,
        call_id: Option<&'a str>,
        span_id: Option<&str>,
    ) -> Option<Self> {
        Some(Self {
            call_id: call_id?,
            side: side?,
            has_own_id: span_id == call_id,
        })
    }

    pub(super) fn of(row: &'a Row<'_>) -> Option<Self> {
        Self::new(row.side(), row.call_id(), row.span_id())
    }

    /// Whether the row says that no side is nearer the agent.
    pub fn is_outermost(self) -> bool {
        self.side == Side::Client || self.has_own_id
    }

    /// Orders the sides of a call from the agent outwards. The first decides the call's outcome.
    pub fn rank(self, start_us: Option<u64>) -> SideRank {
        SideRank(!self.is_outermost(), self.side, start_us)
    }
}

/// See [`CallSide::rank`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SideRank(bool, Side, Option<u64>);
