//! What the agent was given that differs between the sides: prompt, tools and model.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::Serialize;

use super::run_set::SetRun;
use super::sides::Sides;
use crate::output::some_of;
use crate::runs::Name;

#[derive(Serialize)]
pub(crate) struct Change {
    /// `prompt`, `tool_definition`, `tool_added`, `tool_removed`, `tool_list` or `model`; or of
    /// what the agent did, `case_failed` or `tool_use`.
    pub(crate) kind: &'static str,
    /// The tools, models, cases or sub-agent that it is about.
    pub(crate) subject: Option<String>,
    pub(crate) message: String,
}

pub(super) fn changes(sides: &Sides<'_>) -> Vec<Change> {
    let plain = |kind, message: &str| Change {
        kind,
        subject: None,
        message: message.into(),
    };
    let mut changes = Vec::new();
    if sha_changed(sides, |run| run.info.prompt_sha) {
        changes.push(plain("prompt", "the prompt changed"));
    }
    changes.extend(sub_agents_prompts(sides));
    let by_name = tools_by_name(sides);
    if by_name.is_empty() && sha_changed(sides, |run| run.info.tools_sha) {
        changes.push(plain("tool_list", "the tool list changed"));
    }
    changes.extend(by_name);
    // An alias may come to stand for another model, which only the answers show.
    let mut models = sides.before.models.iter().zip(&sides.after.models);
    if let Some((before, after)) = models.find(|(a, b)| a != b && !a.is_empty() && !b.is_empty()) {
        let [before, after] = [before, after].map(|models| some_of(models, models.len()));
        changes.push(Change {
            kind: "model",
            message: format!("the model changed from {before} to {after}"),
            subject: Some(after),
        });
    }
    changes
}

fn sha_changed(sides: &Sides<'_>, sha: impl Fn(SetRun<'_>) -> Option<Name>) -> bool {
    let shas = |is_after| Vec::from_iter(sides.runs(is_after).filter_map(|run| run.text(sha(run))));
    has_new_sha(sides, &shas(false), &shas(true))
}

/// Whether the later runs have a hash that the earlier ones lack, other than by each run's having
/// its own, as with a prompt that holds the time.
fn has_new_sha(sides: &Sides<'_>, before: &[&str], after: &[&str]) -> bool {
    let known: HashSet<&str> = before.iter().copied().collect();
    let is_stable = (1..=sides.cases.unwrap_or(1).max(before.len() / 2)).contains(&known.len());
    is_stable && after.iter().any(|sha| !known.contains(sha))
}

fn sub_agents_prompts(sides: &Sides<'_>) -> Vec<Change> {
    let prompts = |is_after| {
        let mut prompts = BTreeMap::<&str, Vec<&str>>::new();
        for run in sides.runs(is_after) {
            for (agent, info, _) in run.sub_agents() {
                prompts
                    .entry(agent)
                    .or_default()
                    .extend(run.text(info.prompt_sha));
            }
        }
        prompts
    };
    let before = prompts(false);
    let change = |(agent, after): (&str, Vec<&str>)| {
        has_new_sha(sides, before.get(agent)?, &after).then(|| Change {
            kind: "prompt",
            subject: Some(agent.into()),
            message: format!("the prompt of the sub-agent {agent} changed"),
        })
    };
    prompts(true).into_iter().filter_map(change).collect()
}

fn tools_by_name(sides: &Sides<'_>) -> Vec<Change> {
    let definitions = |is_after| {
        let (mut seen, mut tools) = (HashSet::default(), BTreeMap::<_, BTreeSet<_>>::new());
        for run in sides.runs(is_after) {
            for &(tool, sha) in run.info.tool_shas.iter().filter(|&&pair| seen.insert(pair)) {
                let tool = run.text(Some(tool)).unwrap_or_default();
                tools.entry(tool).or_default().insert(run.text(Some(sha)));
            }
        }
        tools
    };
    let (before, after) = (definitions(false), definitions(true));
    if before.is_empty() || after.is_empty() {
        return Vec::new();
    }
    let differs = |tool: &&&str| {
        before
            .get(**tool)
            .is_some_and(|old| !after[**tool].is_subset(old))
    };
    let changed = after.keys().filter(differs).collect();
    let added = after.keys().filter(|&tool| !before.contains_key(tool));
    let removed = before.keys().filter(|&tool| !after.contains_key(tool));
    let kinds: [(_, Vec<&&str>, _, _); 3] = [
        (
            "tool_definition",
            changed,
            "the description or schema of ",
            " changed",
        ),
        ("tool_added", added.collect(), "the tool list gained ", ""),
        ("tool_removed", removed.collect(), "the tool list lost ", ""),
    ];
    let kinds = kinds.into_iter().filter(|(_, tools, ..)| !tools.is_empty());
    let change = |(kind, tools, lead, end): (_, Vec<&&str>, _, _)| {
        let names = some_of(&tools, tools.len());
        Change {
            kind,
            message: format!("{lead}{names}{end}"),
            subject: Some(names),
        }
    };
    kinds.map(change).collect()
}
