//! How spans hang together, whatever their order and however wrong their ids.

use foldhash::HashMap;

/// A span's key, its parent's, and its start.
pub(super) struct Link {
    pub(super) key: u64,
    pub(super) parent: Option<u64>,
    pub(super) start: u64,
}

/// Each list has an entry for each span.
pub(super) struct Forest {
    parents: Vec<Option<usize>>,
    /// The span at the top of its tree, which may be itself.
    pub(super) tops: Vec<usize>,
    /// The start, made no earlier than the parent's, and the depth.
    ranks: Vec<(u64, usize)>,
}

impl Forest {
    pub(super) fn new<T>(spans: &[T], link: impl Fn(&T) -> &Link) -> Self {
        const UNSEEN: usize = usize::MAX;
        const ON_PATH: usize = usize::MAX - 1;
        let keys = spans.iter().map(|span| link(span).key);
        let positions: HashMap<u64, usize> = keys.zip(0..spans.len()).collect();
        let parent = |span| positions.get(&link(span).parent?).copied();
        let mut parents: Vec<_> = spans.iter().map(parent).collect();
        let (mut tops, mut ranks) = (vec![UNSEEN; spans.len()], vec![(0, 0); spans.len()]);
        let mut path = Vec::new();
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
        }
    }

    /// The spans of the `chosen` trees, parents first and otherwise by start; and where in that
    /// order the parent of each is.
    pub(super) fn sort(&self, chosen: impl Fn(usize) -> bool) -> (Vec<usize>, Vec<Option<usize>>) {
        let mut order: Vec<usize> = (0..self.tops.len()).filter(|&at| chosen(at)).collect();
        order.sort_by_key(|&at| self.ranks[at]);
        let mut positions = vec![0; self.tops.len()];
        for (position, &at) in order.iter().enumerate() {
            positions[at] = position;
        }
        let parent = |&at: &usize| Some(positions[self.parents[at]?]);
        let parents = order.iter().map(parent).collect();
        (order, parents)
    }
}
