//! The picked runs of some files, each summed up with its sub-agents.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};

use super::work::{SubAgent, Tally, ToolUse, Work};
use crate::findings::{Baselines, Finding, findings};
use crate::money::Prices;
use crate::output::some_of;
use crate::read::{FileArgs, Inputs};
use crate::runs::{
    Evaluation, Ids, MAX_ROWS_IN_A_TREE, Name, Names, Picked, RunInfo, SelectArgs, each_tree,
};

pub(crate) struct RunSet<'a> {
    pub(crate) inputs: Inputs,
    pub(crate) picked: Picked,
    pub(super) prices: &'a Prices,
    /// Each run's position in the index, and its work. Earliest first.
    runs: Vec<(usize, Work)>,
    /// The names of tools, servers and models.
    names: Names,
    /// Each tool, with each server that it was called on.
    servers: HashSet<(Name, Option<Name>)>,
    /// The models that were asked for, and those that answered.
    pub(super) models: [BTreeSet<String>; 2],
}

/// One run of a [`RunSet`].
#[derive(Clone, Copy)]
pub(crate) struct SetRun<'a> {
    pub(crate) position: usize,
    pub(crate) info: &'a RunInfo,
    pub(super) work: &'a Work,
    set: &'a RunSet<'a>,
}

/// Agents replace the characters of a name that a model's API refuses.
fn letters(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "")
        .to_lowercase()
}

impl<'a> RunSet<'a> {
    pub(crate) fn read(
        files: &FileArgs,
        select: &SelectArgs,
        ids: Ids,
        prices: &'a Prices,
    ) -> Result<Self> {
        let (mut inputs, mut tally) = (files.open()?, Tally::default());
        let picked = select.pick_with(&mut inputs, ids, Some(prices), |at, row, novelty| {
            tally.add(at, row, novelty)
        })?;
        tally.finish();
        let (mut work, names) = (tally.runs, tally.names);
        work.resize_with(picked.index.runs.len(), Work::default);
        for position in 0..work.len() {
            if let Some(owner) = picked.owner_of(position).filter(|&owner| owner != position) {
                let part = mem::take(&mut work[position]);
                work[owner].add(position, part);
            }
        }

        // A file with no run ids is one run. Next to real runs, calls outside any are none.
        let is_a_run = |&at: &usize| {
            let run = &picked.index.runs[at];
            (run.id.is_some() || picked.runs.len() == 1) && !run.is_bystander()
        };
        let runs = picked.runs.iter().copied().filter(is_a_run);
        let models = tally.models.into_iter();
        let models = models.filter(|&(at, _)| picked.owner_of(at).is_some());
        let models: HashSet<_> = models.map(|(_, model)| model).collect();
        let texts = |nth: usize| {
            let texts = models.iter().filter_map(|pair| names.text(pair[nth]));
            texts.map(Into::into).collect()
        };
        Ok(Self {
            runs: runs.map(|at| (at, mem::take(&mut work[at]))).collect(),
            models: [0, 1].map(texts),
            inputs,
            picked,
            prices,
            names,
            servers: tally.servers,
        })
    }

    pub(crate) fn runs(&self) -> impl ExactSizeIterator<Item = SetRun<'_>> + Clone {
        (0..self.runs.len()).map(|nth| self.run(nth))
    }

    pub(super) fn run(&self, nth: usize) -> SetRun<'_> {
        let (position, work) = &self.runs[nth];
        SetRun {
            position: *position,
            info: &self.picked.index.runs[*position],
            work,
            set: self,
        }
    }

    /// The runs whose figures are final.
    pub(crate) fn finished(&self) -> impl Iterator<Item = SetRun<'_>> {
        self.runs().filter(|run| !run.info.is_unfinished())
    }

    /// The rows' name for the tool that an agent calls `mcp__server__tool` or `mcp_server_tool`.
    /// Any other name is its own.
    pub(crate) fn tool_name(&self, given: &str) -> Result<String> {
        let text = |name| self.names.text(name).unwrap_or_default();
        let is_meant = |&&(tool, server): &&(Name, Option<Name>)| {
            let prefix = given.strip_suffix(text(Some(tool))).unwrap_or_default();
            server.is_some() && letters(prefix) == format!("mcp{}", letters(text(server)))
        };
        let found = self.servers.iter().find(is_meant);
        let Some(&(tool, _)) = found.filter(|_| self.names.find(given).is_none()) else {
            return Ok(given.into());
        };
        let name = text(Some(tool));
        ensure!(
            self.servers
                .iter()
                .filter(|(other, _)| *other == tool)
                .count()
                == 1,
            "{given} is recorded as {name}, and so is another tool; write {name} to mean both"
        );
        Ok(name.into())
    }

    /// If no tool called `given` was called, one that was, and that its writer may have meant.
    pub(crate) fn tool_mistaken_for(&self, given: &str) -> Option<&str> {
        let text = |tool| self.names.text(Some(tool)).unwrap_or_default();
        let ends_in = |name: &str, end: &str| {
            name.strip_suffix(end)
                .is_some_and(|start| start.ends_with(['.', '_']))
        };
        let is_alike = |&(tool, server): &(Name, Option<Name>)| {
            let (called, lacks_server) =
                (text(tool), server.is_none() && given.starts_with("mcp_"));
            let is_qualified = called.contains('.') || called.starts_with("mcp_");
            let is_alike = letters(called) == letters(given)
                || (lacks_server && ends_in(given, called))
                || (is_qualified && ends_in(called, given));
            is_alike.then_some(called)
        };
        let is_called = self.servers.iter().any(|&(tool, _)| text(tool) == given);
        self.servers
            .iter()
            .filter_map(is_alike)
            .min()
            .filter(|_| !is_called)
    }

    /// Each tool's totals over the finished runs.
    pub(crate) fn tools(&self) -> BTreeMap<&str, ToolUse> {
        let mut tools = HashMap::<Name, ToolUse>::default();
        for (tool, used) in self.finished().flat_map(|run| &run.work.tools) {
            tools.entry(*tool).or_default().add(used);
        }
        let named = |(tool, used)| Some((self.names.text(Some(tool))?, used));
        tools.into_iter().filter_map(named).collect()
    }

    /// For each tool, the share of the finished runs that called it.
    pub(super) fn tool_shares(&self) -> BTreeMap<&str, f64> {
        let (mut runs, all) = (
            HashMap::<Name, f64>::default(),
            self.finished().count() as f64,
        );
        for (tool, _) in self.finished().flat_map(|run| &run.work.tools) {
            *runs.entry(*tool).or_default() += 1.0;
        }
        let named = |(tool, runs)| Some((self.names.text(Some(tool))?, runs / all));
        runs.into_iter().filter_map(named).collect()
    }

    pub(crate) fn evaluation_names(&self) -> BTreeSet<&str> {
        let names = self.runs().flat_map(SetRun::evaluations);
        let names: HashSet<&str> = names.map(|(name, _)| name).collect();
        names.into_iter().collect()
    }

    /// Reads the files again, and hands `each` the tree and findings of the runs at `positions`.
    /// Returns the positions of those that are too large for a tree.
    pub(crate) fn each_tree(
        &self,
        positions: impl IntoIterator<Item = usize>,
        mut each: impl FnMut(usize, &turnscope::events::Run, Vec<Finding>) + Send,
    ) -> Result<Vec<usize>> {
        let index = &self.picked.index;
        let fits = |&at: &usize| index.runs[at].counts.rows <= MAX_ROWS_IN_A_TREE;
        let (wanted, too_large): (Vec<_>, _) = positions.into_iter().partition(fits);
        if !wanted.is_empty() {
            let baselines = Baselines::new(index);
            each_tree(&self.inputs, &self.picked, &wanted, |at, run| {
                each(
                    at,
                    &run,
                    findings(&run, Some((&index.runs[at], &baselines))),
                );
                Ok(())
            })?;
        }
        Ok(too_large)
    }
}

/// The failed ones among some runs.
pub(crate) struct Failures<'a> {
    /// Those that failed for the commonest reason come first.
    pub(crate) runs: Vec<SetRun<'a>>,
    /// Such as "3 failed the evaluation correct, 1 never ended".
    pub(crate) reasons: String,
}

impl<'a> Failures<'a> {
    pub(crate) fn among(runs: impl Iterator<Item = SetRun<'a>>) -> Self {
        let mut by_reason = BTreeMap::<String, Vec<SetRun<'a>>>::new();
        for run in runs {
            let failed = || run.evaluations().find(|(_, row)| row.failed);
            let evaluation = || Some(format!("failed the evaluation {}", failed()?.0));
            if let Some(reason) = run.bad_ending().or_else(evaluation) {
                by_reason.entry(reason).or_default().push(run);
            }
        }
        let mut by_reason = Vec::from_iter(by_reason);
        by_reason.sort_by_key(|(_, runs)| std::cmp::Reverse(runs.len()));
        let reasons = by_reason
            .iter()
            .map(|(reason, runs)| format!("{} {reason}", runs.len()));
        Self {
            reasons: some_of(reasons, by_reason.len()),
            runs: by_reason.into_iter().flat_map(|(_, runs)| runs).collect(),
        }
    }
}

impl<'a> SetRun<'a> {
    pub(crate) fn id(self) -> Option<&'a str> {
        self.info.id.as_deref()
    }

    /// A text of the index, such as the run's agent.
    pub(super) fn text(self, name: Option<Name>) -> Option<&'a str> {
        self.set.picked.index.names.text(name)
    }

    pub(crate) fn case(self) -> Option<&'a str> {
        self.set.picked.index.attribute(self.info, "case")
    }

    /// How it ended, if not well: `never ended`, or `ended with error (429)`.
    pub(super) fn bad_ending(self) -> Option<String> {
        if self.info.is_unfinished() {
            return Some("never ended".into());
        }
        let outcome = self.set.picked.index.outcome(self.info);
        let outcome = outcome.filter(|_| self.info.ended_badly())?;
        Some(match self.text(self.info.error_type) {
            Some(kind) if kind != outcome => format!("ended with {outcome} ({kind})"),
            _ => format!("ended with {outcome}"),
        })
    }

    pub(super) fn evaluations(self) -> impl Iterator<Item = (&'a str, &'a Evaluation)> {
        let named = move |row: &'a Evaluation| (self.text(row.name).unwrap_or("unnamed"), row);
        self.info.evaluations.iter().map(named)
    }

    /// The scores that the evaluation `name` gave. A verdict alone is 1, or 0 if it is `fail`.
    pub(crate) fn scores(self, name: &str) -> impl Iterator<Item = f64> {
        let rows = self.evaluations().filter(move |&(other, _)| other == name);
        rows.map(|(_, row)| row.score.unwrap_or(f64::from(!row.failed)))
    }

    pub(crate) fn tool(self, name: &str) -> ToolUse {
        let used = self
            .set
            .names
            .find(name)
            .and_then(|name| self.work.tool(name));
        used.copied().unwrap_or_default()
    }

    /// Each of its sub-agents' runs, at any depth, with the agent's name.
    pub(super) fn sub_agents(self) -> impl Iterator<Item = (&'a str, &'a RunInfo, &'a SubAgent)> {
        self.work.sub_agents.iter().map(move |part| {
            let info = &self.set.picked.index.runs[part.position];
            (self.text(info.agent).unwrap_or("unnamed"), info, part)
        })
    }

    /// Those of the agent that took most, be it the run's own or a sub-agent.
    pub(crate) fn most_turns(self) -> Option<u32> {
        let turns = self.sub_agents().map(|(_, info, _)| info.turns);
        Some(turns.fold(self.info.turns, u32::max)).filter(|&turns| turns > 0)
    }

    pub(super) fn all_tools(self) -> ToolUse {
        let mut all = ToolUse::default();
        self.work.tools.iter().for_each(|(_, used)| all.add(used));
        all
    }
}
