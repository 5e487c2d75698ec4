//! What is usual for an agent.

use foldhash::HashMap;

use super::definitions::Redefined;
use super::finding::{Finding, FindingKind};
use crate::output::count;
use crate::runs::{Index, Name, RunInfo};

/// "Far above" is at least this many times the median, and at least two more.
const FAR_ABOVE: f64 = 2.0;

pub(crate) struct Baselines {
    /// The sorted turns and tokens of the completed runs of each agent and case.
    agents: HashMap<[Option<Name>; 2], [Vec<u64>; 2]>,
    /// The name of the attribute `case`.
    case: Option<Name>,
    pub(super) redefined: Redefined,
}

const MEASURES: [&str; 2] = ["turn", "token"];

fn measure(run: &RunInfo) -> [Option<u64>; 2] {
    let turns = Some(run.counts.turns).filter(|&turns| turns > 0);
    [turns, run.counts.tokens()]
}

fn group(run: &RunInfo, case: Option<Name>) -> [Option<Name>; 2] {
    let case = run.attributes.iter().find(|(key, _)| Some(*key) == case);
    [run.agent, case.map(|&(_, value)| value)]
}

impl Baselines {
    pub(crate) fn new(index: &Index) -> Self {
        let case = index.names.find("case");
        let mut agents: HashMap<_, [Vec<u64>; 2]> = HashMap::default();
        for run in index.runs.iter().filter(|run| run.is_complete()) {
            let series = agents.entry(group(run, case)).or_default();
            for (values, value) in series.iter_mut().zip(measure(run)) {
                values.extend(value);
            }
        }
        agents
            .values_mut()
            .flatten()
            .for_each(|values| values.sort_unstable());
        let redefined = Redefined::new(index);
        Self {
            agents,
            case,
            redefined,
        }
    }

    pub(super) fn outliers(&self, run: &RunInfo) -> impl Iterator<Item = Finding> {
        let series = self
            .agents
            .get(&group(run, self.case))
            .into_iter()
            .flatten();
        let measures = series.zip(measure(run)).zip(MEASURES);
        measures.filter_map(|((values, value), noun)| {
            let value = value?;
            // A completed run is itself among the values, and is left out of their median.
            let own = run
                .is_complete()
                .then(|| values.partition_point(|&other| other < value));
            let others = values.len() - usize::from(own.is_some());
            let nth = |n: usize| values[n + usize::from(own.is_some_and(|own| n >= own))] as f64;
            let median = (nth(others.checked_sub(1)? / 2) + nth(others / 2)) / 2.0;
            (value as f64 >= (median * FAR_ABOVE).max(median + 2.0)).then(|| {
                let (value, others) = (count(value, noun), count(others, "other run"));
                let message =
                    format!("{value}, where the median of this agent's {others} is {median}");
                Finding::new(FindingKind::Outlier, message)
            })
        })
    }
}
