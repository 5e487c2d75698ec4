//! Whose child a run is. The tree and every command ask here.

use std::hash::Hash;

use foldhash::HashMap;

/// Which run each sub-agent works for. `K` stands for a run id.
#[derive(Debug)]
pub struct Lineage<K> {
    parents: HashMap<K, K>,
    roots: HashMap<K, K>,
    parents_first: Vec<K>,
}

impl<K: Copy + Ord + Hash> Lineage<K> {
    /// Takes `(start_us, run_id, parent_run_id)` of each run row that names a parent.
    /// A run's earliest row decides, and a cycle of ids is cut. Depth costs nothing extra.
    pub fn new(mut links: Vec<(Option<u64>, K, K)>) -> Self {
        links.sort_unstable();
        let latest_first = links.iter().rev().map(|&(_, run, parent)| (run, parent));
        let mut parents: HashMap<K, K> = latest_first.collect();
        let (mut roots, mut parents_first) = (HashMap::default(), Vec::new());
        for &(_, mut run, _) in &links {
            let mut path = Vec::new();
            let root = loop {
                match (roots.get(&run), parents.get(&run)) {
                    (Some(&root), _) => break root,
                    (None, None) => break run,
                    (None, Some(&parent)) => {
                        // Each run on the path is its own root for now, so a cycle ends the walk.
                        roots.insert(run, run);
                        path.push(std::mem::replace(&mut run, parent));
                    }
                }
            };
            for run in path.into_iter().rev() {
                roots.insert(run, root);
                match run == root {
                    true => _ = parents.remove(&run),
                    false => parents_first.push(run),
                }
            }
        }
        Self {
            parents,
            roots,
            parents_first,
        }
    }

    /// The run that `run` works for.
    pub fn parent(&self, run: K) -> Option<K> {
        self.parents.get(&run).copied()
    }

    /// The outermost run that `run` works for, or `run` itself.
    pub fn root(&self, run: K) -> K {
        self.roots.get(&run).copied().unwrap_or(run)
    }

    /// Each sub-agent with its parent. A parent comes before its own sub-agents.
    pub fn sub_agents(&self) -> impl DoubleEndedIterator<Item = (K, K)> {
        self.parents_first
            .iter()
            .map(|run| (*run, self.parents[run]))
    }
}
