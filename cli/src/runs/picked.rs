//! The runs that a command is about.

use anyhow::{Result, bail};
use turnscope::events::Printable;

use super::gap::{Gap, GapKind};
use super::index::{Index, IndexBuilder};
use super::last::keep_last;
use super::live::LiveWriters;
use super::run::RunInfo;
use super::select::SelectArgs;
use crate::money::Prices;
use crate::output::some_of;
use crate::read::{Brief, DamagedLine, Inputs, Novelty, Offset, key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ids {
    /// A gate must not judge `build-12` when asked for `build-1`.
    Exact,
    /// The start of a run id will do, or a whole trace id.
    Abbreviated,
}

pub(crate) struct Picked {
    pub(crate) index: Index,
    /// Their positions in the index, earliest first. Their sub-agents are implied.
    pub(crate) runs: Vec<usize>,
    /// For each run of the index, the picked one that it is part of.
    owners: Vec<Option<u32>>,
    select: SelectArgs,
}

impl SelectArgs {
    /// Saves the first pass where all rows are wanted.
    pub(crate) fn pick_if_asked(&self, inputs: &mut Inputs, ids: Ids) -> Result<Option<Picked>> {
        self.is_asked().then(|| self.pick(inputs, ids)).transpose()
    }

    /// Reads the files once, without prices.
    pub(crate) fn pick(&self, inputs: &mut Inputs, ids: Ids) -> Result<Picked> {
        self.pick_with(inputs, ids, None, |_, _, _| {})
    }

    /// Reads the files once. `each` sees every row, picked or not, with the position of its own
    /// run. That includes every side of a call and second copies, which it is told of.
    pub(crate) fn pick_with(
        &self,
        inputs: &mut Inputs,
        ids: Ids,
        prices: Option<&Prices>,
        mut each: impl FnMut(usize, &Brief<'_>, Novelty) + Send,
    ) -> Result<Picked> {
        inputs.keep()?;
        let mut builder = IndexBuilder::new(self.sha.as_deref(), prices);
        let damaged = inputs.scan(|row, line| {
            if row.run_id.is_some() || self.admits_loose(row)? {
                let (position, novelty) = builder.add(row, line);
                each(position, row, novelty);
            }
            Ok(())
        })?;
        let mut index = builder.finish(damaged);
        index.live = LiveWriters::find(&mut index.runs, &index.names, inputs);

        let named = self.runs.iter().map(|id| find(&index, id, ids));
        let mut candidates = named.collect::<Result<Vec<_>>>()?;
        if self.runs.is_empty() {
            let is_candidate = |run: &RunInfo| {
                run.offsets.is_some() && (run.parent.is_none() || self.may_pick_sub_agents())
            };
            candidates.extend((0..index.runs.len()).filter(|&at| is_candidate(&index.runs[at])));
        }
        let mut runs = Vec::new();
        for position in candidates {
            if self.admits(&index, &index.runs[position])? {
                runs.push(position);
            }
        }
        runs.sort_by_key(|&at| index.order(at));
        runs.dedup();
        // A sub-agent whose parent is picked too is part of that run, also for `--last`.
        let enclosing = owners(&index, &runs);
        runs.retain(|&at| enclosing[at] == Some(at as u32));
        if let Some(last) = self.last {
            keep_last(&mut runs, &index, last.get());
        }
        let (owners, select) = (owners(&index, &runs), self.clone());
        Ok(Picked {
            index,
            runs,
            owners,
            select,
        })
    }
}

/// For each run, the outermost of `picked` that it is or works for.
fn owners(index: &Index, picked: &[usize]) -> Vec<Option<u32>> {
    let mut owners = vec![None; index.runs.len()];
    picked.iter().for_each(|&at| owners[at] = Some(at as u32));
    for &(run, parent) in &index.sub_agents {
        owners[run] = owners[parent].or(owners[run]);
    }
    owners
}

fn find(index: &Index, id: &str, ids: Ids) -> Result<usize> {
    let has_spans = |&at: &usize| index.runs[at].offsets.is_some();
    if let Some(position) = index.position(Some(id)).filter(has_spans) {
        return Ok(position);
    }
    let run_id = |at: usize| index.runs[at].id.as_deref().unwrap_or_default();
    let is_its_trace = |run: &RunInfo| run.parent.is_none() && run.trace_key == Some(key(id));
    let matches: Vec<usize> = (0..index.runs.len())
        .filter(|at| !id.is_empty() && has_spans(at))
        .filter(|&at| run_id(at).starts_with(id) || is_its_trace(&index.runs[at]))
        .collect();
    let names = some_of(
        matches.iter().map(|&at| Printable(run_id(at))),
        matches.len(),
    );
    match (&matches[..], ids) {
        ([], _) => bail!("no run has the id {id:?}; `turnscope tree --list` shows the runs"),
        (_, Ids::Exact) => bail!(
            "no run has the id {id:?}: a gate takes only a whole run id, so that it never judges \
             another run. Did you mean {names}?"
        ),
        ([position], _) => Ok(*position),
        _ => bail!("{id:?} could be any of {names}"),
    }
}

impl Picked {
    pub(crate) fn infos(&self) -> impl Iterator<Item = &RunInfo> {
        self.runs.iter().map(|&at| &self.index.runs[at])
    }

    /// The position of the picked run that the run at `position` is, or works for.
    pub(crate) fn owner_of(&self, position: usize) -> Option<usize> {
        self.owners[position].map(|at| at as usize)
    }

    /// The position of the picked run that `row` is part of.
    pub(crate) fn owner(&self, row: &Brief<'_>) -> Option<usize> {
        if row.run_id.is_none() && !self.select.admits_loose(row).ok()? {
            return None;
        }
        self.owner_of(self.index.position(row.run_id)?)
    }

    /// Whether `row` is wanted, where no picking means all rows.
    pub(crate) fn wants(picked: Option<&Self>, row: &Brief<'_>) -> bool {
        picked.is_none_or(|picked| picked.owner(row).is_some())
    }

    /// For commands that go on past missing evidence: says what is missing.
    pub(crate) fn warn(&self) -> Result<()> {
        self.index.damaged.warn()?;
        Gap::warn(self.run_gaps());
        Ok(())
    }

    /// Why the picked runs, with their evaluations, cannot be judged. [`Gap::describe`] shortens it.
    pub(crate) fn gaps(&self) -> Vec<Gap> {
        let damage = self.damage(true).into_iter();
        let damage = damage.map(|text| Gap {
            kind: GapKind::Damage,
            text,
            run: 0,
        });
        damage.chain(self.run_gaps().cloned()).collect()
    }

    /// Whether `gap` is in a run that ended badly, or in a sub-agent of one.
    pub(crate) fn is_in_bad_run(&self, gap: &Gap) -> bool {
        let owner = self
            .index
            .position_of_key(gap.run)
            .and_then(|at| self.owner_of(at));
        owner.is_some_and(|at| self.index.runs[at].ended_badly())
    }

    /// The damaged lines that may be calls or markers of the picked runs.
    pub(crate) fn damaged_spans(&self) -> Vec<String> {
        self.damage(false)
    }

    fn run_gaps(&self) -> impl Iterator<Item = &Gap> {
        let is_picked = |gap: &&Gap| !self.select.is_asked() || self.has_run(gap.run) == Some(true);
        self.index.gaps.iter().filter(is_picked)
    }

    /// Whether the run with this key is picked; none if the files don't have it.
    fn has_run(&self, run: u64) -> Option<bool> {
        Some(self.owners[self.index.position_of_key(run)?].is_some())
    }

    fn damage(&self, with_evaluations: bool) -> Vec<String> {
        if !self.select.is_asked() || self.index.damaged.lines == 0 {
            return self.index.damaged.describe();
        }
        let members = self.index.runs.iter().zip(&self.owners);
        let members = members.filter(|(_, owner)| owner.is_some());
        let mut reaches: Vec<_> = members.filter_map(|(run, _)| self.reach(run)).collect();
        reaches.sort_unstable();
        // Each end becomes the furthest so far, so that one look-up answers for overlapping runs.
        for next in 1..reaches.len() {
            reaches[next].1 = reaches[next].1.max(reaches[next - 1].1);
        }
        let may_be_ours = |line: &DamagedLine| {
            let begun = &reaches[..reaches.partition_point(|&(first, _)| first <= line.offset)];
            let may_come_later = with_evaluations && line.may_be_evaluation;
            let is_in_reach = begun
                .last()
                .is_some_and(|&(_, last)| may_come_later || line.offset <= last);
            line.run
                .and_then(|run| self.has_run(run))
                .unwrap_or(is_in_reach)
        };
        self.index.damaged.describe_only(may_be_ours)
    }

    /// The first and last line that may be a span of `run`.
    fn reach(&self, run: &RunInfo) -> Option<(Offset, Offset)> {
        let (first, last) = run.offsets?;
        let first = if run.has_start {
            first
        } else {
            first.line_before()
        };
        Some(match run.is_complete() {
            false => (first, Offset::END),
            // A later line may be all that is left of a later run.
            true if self.select.last.is_some() => (first, last.end_of_file()),
            true => (first, last),
        })
    }
}
