//! How spans hang together, whatever their order and however wrong their ids.

use foldhash::HashMap;

use crate::adopt::received::SpanKey;

/// About this many spans stay in the processor's cache while they are looked at and placed.
const GROUP: usize = 64;

/// A span's key, its parent's, and its start.
pub(super) struct Link {
    pub(super) key: SpanKey,
    pub(super) parent: Option<SpanKey>,
    pub(super) start: u64,
}

/// Each list has an entry for each span.
pub(super) struct Forest {
    parents: Vec<Option<usize>>,
    /// The span at the top of its tree, which may be itself.
    pub(super) tops: Vec<usize>,
    /// The start, made no earlier than the parent's, and the depth.
    ranks: Vec<(u64, usize)>,
    /// The spans as they came, but for parents moved before their children. That is mostly by rank.
    top_down: Vec<usize>,
}

impl Forest {
    pub(super) fn new<T>(spans: &[T], link: impl Fn(&T) -> &Link) -> Self {
        const UNSEEN: usize = usize::MAX;
        const ON_PATH: usize = usize::MAX - 1;
        // Parents are few, so a table of them alone stays in the processor's cache.
        let (wanted, mut last) = (spans.iter().filter_map(|span| link(span).parent), None);
        // Siblings mostly come together.
        let wanted = wanted.filter(|&parent| last.replace(parent) != Some(parent));
        let mut positions: HashMap<u64, Option<usize>> = HashMap::default();
        wanted.for_each(|parent| _ = positions.insert(parent.span, None));
        for (at, span) in spans.iter().enumerate() {
            if let Some(position) = positions.get_mut(&link(span).key.span) {
                *position = Some(at);
            }
        }
        let mut last = (None, None);
        let parent = |span| {
            let parent = link(span).parent?.span;
            if last.0 != Some(parent) {
                last = (Some(parent), positions[&parent]);
            }
            last.1
        };
        let mut parents: Vec<_> = spans.iter().map(parent).collect();
        let (mut tops, mut ranks) = (vec![UNSEEN; spans.len()], vec![(0, 0); spans.len()]);
        let (mut path, mut top_down) = (Vec::new(), Vec::with_capacity(spans.len()));
        for first in 0..spans.len() {
            let mut next = Some(first);
            while let Some(at) = next.filter(|&at| tops[at] == UNSEEN) {
                tops[at] = ON_PATH;
                path.push(at);
                // A cycle of ids is cut where it closes.
                parents[at].take_if(|parent| tops[*parent] == ON_PATH);
                next = parents[at];
            }
            for at in path.drain(..).rev() {
                top_down.push(at);
                let start = link(&spans[at]).start;
                (tops[at], ranks[at]) = match parents[at] {
                    Some(parent) => (
                        tops[parent],
                        (start.max(ranks[parent].0), ranks[parent].1 + 1),
                    ),
                    None => (at, (start, 0)),
                };
            }
        }
        Self {
            parents,
            tops,
            ranks,
            top_down,
        }
    }

    /// Visits the spans of the `chosen` trees, parents first and otherwise by start. Each group
    /// holds whole trees, and comes with the position in it of each span's parent.
    pub(super) fn in_groups(
        &self,
        chosen: impl Fn(usize) -> bool,
        mut visit: impl FnMut(&[usize], Vec<Option<usize>>),
    ) {
        let mut order = Vec::with_capacity(self.top_down.len());
        order.extend(self.top_down.iter().copied().filter(|&at| chosen(at)));
        order.sort_by_key(|&at| (self.ranks[at], at));
        let (mut positions, mut tree_ends) = (vec![0; self.tops.len()], vec![0; self.tops.len()]);
        for (position, &at) in order.iter().enumerate() {
            (positions[at], tree_ends[self.tops[at]]) = (position, position + 1);
        }
        let (mut start, mut end) = (0, 0);
        for (position, &at) in order.iter().enumerate() {
            end = end.max(tree_ends[at]);
            if end == position + 1 && (end - start >= GROUP || end == order.len()) {
                let group = &order[start..end];
                let parent = |&at: &usize| Some(positions[self.parents[at]?] - start);
                visit(group, group.iter().map(parent).collect());
                start = end;
            }
        }
    }
}
