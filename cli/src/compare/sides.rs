//! The two sets of a comparison, with their runs paired by case.

use foldhash::HashMap;

use super::rank_test::Observation;
use super::run_set::{RunSet, SetRun};
use super::sample::Sample;
use crate::output::count;

pub(super) struct Sides<'a> {
    pub(super) before: &'a RunSet<'a>,
    pub(super) after: &'a RunSet<'a>,
    /// For each run of each set, the group that it is compared within; none if the other lacks it.
    groups: [Vec<Option<u32>>; 2],
    /// How many cases both sets have, if runs are paired by case.
    pub(super) cases: Option<usize>,
}

/// An agent and a case.
type Group<'a> = (Option<&'a str>, Option<&'a str>);

impl<'a> Sides<'a> {
    pub(super) fn new(before: &'a RunSet<'a>, after: &'a RunSet<'a>) -> Self {
        let sets = [before, after];
        let has_several_agents = |set: &&RunSet<'_>| {
            let first = set.runs().next().map(|run| run.info.agent);
            set.runs().any(|run| Some(run.info.agent) != first)
        };
        // A lone agent may have been renamed.
        let by_agent = sets.iter().any(has_several_agents);
        let agent = |run: SetRun<'a>| run.text(run.info.agent).filter(|_| by_agent);

        let by_case = shared_groups(sets, |run| (agent(run), run.case()));
        let cases = by_case.1.iter().filter(|(_, case)| case.is_some()).count();
        let groups = match cases {
            0 => Some(shared_groups(sets, |run| (agent(run), None)))
                .filter(|(_, shared)| !shared.is_empty())
                .map_or_else(
                    || sets.map(|set| vec![Some(0); set.runs().len()]),
                    |by| by.0,
                ),
            _ => by_case.0,
        };
        Self {
            before,
            after,
            groups,
            cases: (cases > 0).then_some(cases),
        }
    }

    /// The runs of one side that have something to be compared with.
    pub(super) fn runs(&self, is_after: bool) -> impl Iterator<Item = SetRun<'a>> {
        let runs = self.grouped(is_after);
        runs.filter_map(|(run, group)| group.and(Some(run)))
    }

    fn grouped(&self, is_after: bool) -> impl Iterator<Item = (SetRun<'a>, Option<u32>)> {
        let set = if is_after { self.after } else { self.before };
        let groups = &self.groups[usize::from(is_after)];
        set.runs().zip(groups.iter().copied())
    }

    pub(super) fn sample(
        &self,
        is_relative: bool,
        measure: impl Fn(SetRun<'a>) -> Option<f64>,
    ) -> Sample {
        let mut observations = Vec::new();
        for is_after in [false, true] {
            for (nth, (run, group)) in (0..).zip(self.grouped(is_after)) {
                observations.extend(group.zip(measure(run)).map(|(case, value)| Observation {
                    run: nth,
                    case,
                    is_after,
                    value,
                }));
            }
        }
        Sample::new(observations, is_relative)
    }

    /// Which runs were left out, and whether cases went unused.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.cases.is_none() && self.after.runs().any(|run| run.case().is_some()) {
            notes.push("Runs are not paired, since the two sides have no case in common".into());
        }
        if self
            .cases
            .is_some_and(|cases| cases < 8 && self.runs(true).count() == cases)
        {
            let advice = "Pairing takes eight pairs to show a change; run each case twice";
            notes.push(advice.into());
        }
        let what = if self.cases.is_some() {
            "case"
        } else {
            "agent"
        };
        for (is_after, side) in [(false, "before"), (true, "after")] {
            let alone = self.grouped(is_after).filter(|(_, group)| group.is_none());
            let failed: Vec<bool> = alone.map(|(run, _)| run.info.failed()).collect();
            if !failed.is_empty() {
                notes.push(format!(
                    "Left out of {side}: {} whose {what} the other side lacks; {} failed",
                    count(failed.len(), "run"),
                    failed.iter().filter(|&&failed| failed).count(),
                ));
            }
            let unfinished = self.runs(is_after).filter(|run| run.info.is_unfinished());
            if let runs @ 1.. = unfinished.count() {
                let runs = count(runs, "unfinished run");
                notes.push(format!("Left out of {side}: {runs}, except as failed"));
            }
        }
        notes
    }
}

/// Each run's group where both sets have it, and those groups.
fn shared_groups<'a>(
    sets: [&'a RunSet<'a>; 2],
    group: impl Fn(SetRun<'a>) -> Group<'a>,
) -> ([Vec<Option<u32>>; 2], Vec<Group<'a>>) {
    let mut numbers: HashMap<Group<'a>, Option<u32>> = HashMap::default();
    numbers.extend(sets[0].runs().map(|run| (group(run), None)));
    let mut shared = Vec::new();
    for group in sets[1].runs().map(&group) {
        if let Some(number @ None) = numbers.get_mut(&group) {
            *number = Some(shared.len() as u32);
            shared.push(group);
        }
    }
    let number = |run| *numbers.get(&group(run))?;
    (sets.map(|set| set.runs().map(number).collect()), shared)
}
