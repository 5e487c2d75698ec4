// Which runs the address asks for, and in which order.

/** @import { Amount, Run } from "./data.js" */
import { runs } from "./data.js";
import { kindName } from "./dom.js";

/**
 * For each menu that is filled from the runs, the values that a run has.
 * @type {Record<string, (run: Run) => string[]>}
 */
export const FACETS = {
  finding: (run) => run.findings.filter((finding) => finding.is_problem).map(({ kind }) => kind),
  evaluation: (run) => run.evaluations.filter(({ failed }) => failed).map(({ name }) => name),
  tool: (run) => run.tools.map(({ name }) => name),
  subagent: (run) => run.sub_agents.map(({ agent }) => agent),
};

/**
 * Each value of a facet with its number of runs, the most common first.
 * @param {string} facet
 */
export function facetCounts(facet) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const run of runs) {
    for (const value of new Set(FACETS[facet](run))) counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  return [...counts].toSorted((a, b) => b[1] - a[1]);
}

/** @type {Map<Run, string>} */
const searchTexts = new Map();

/** @param {Run} run */
function searchText(run) {
  let text = searchTexts.get(run);
  if (text === undefined) {
    const problems = run.findings.filter((finding) => finding.is_problem);
    const parts = [
      [run.run_id, run.agent, run.tenant, run.outcome],
      run.trace_ids,
      run.attributes,
      FACETS.evaluation(run),
      FACETS.tool(run),
      run.sub_agents.flatMap(({ agent, id }) => [agent, id]),
      problems.flatMap(({ kind, message }) => [kind, kindName(kind), message]),
    ];
    text = parts.flat().join("\n").toLowerCase();
    searchTexts.set(run, text);
  }
  return text;
}

/**
 * @param {Run} run
 * @param {string} status
 * @param {string | null} tool With a tool chosen, only its own errors count.
 */
function hasStatus(run, status, tool) {
  if (status === "failed") return run.failed;
  if (status === "unfinished") return run.status === "never_ended" || run.status === "running";
  if (status !== "tool_error") return run.status === status;
  return tool ? run.tools.some(({ name, errors }) => name === tool && errors > 0) : run.errors > 0;
}

/**
 * Largest first. A lower bound stands at its value, ahead of an exact equal; unknown comes last.
 * @param {Amount} a
 * @param {Amount} b
 */
const byAmount = (a, b) => (b[0] ?? -1) - (a[0] ?? -1) || Number(b[1]) - Number(a[1]);

/**
 * The sort is stable, so equal runs stay latest first.
 * @type {Record<string, (a: Run, b: Run) => number>}
 */
const ORDERS = {
  latest: () => 0,
  time: (a, b) => byAmount(a.time, b.time),
  tokens: (a, b) => byAmount(a.tokens, b.tokens),
  cost: (a, b) => byAmount(a.cost, b.cost),
  turns: (a, b) => b.turns - a.turns,
  errors: (a, b) => b.errors - a.errors,
};

/** @type {(a: Run, b: Run) => number} */
const failedFirst = (a, b) => Number(b.failed) - Number(a.failed);

/** @param {URLSearchParams} address */
export function matchingRuns(address) {
  let found = runs;
  const status = address.get("status");
  if (status) found = found.filter((run) => hasStatus(run, status, address.get("tool")));
  for (const [facet, valuesOf] of Object.entries(FACETS)) {
    const value = address.get(facet);
    if (value) found = found.filter((run) => valuesOf(run).includes(value));
  }
  for (const word of address.get("q")?.toLowerCase().match(/\S+/g) ?? []) {
    found = found.filter((run) => searchText(run).includes(word));
  }
  const sort = address.get("sort") ?? "";
  return found.toSorted(Object.hasOwn(ORDERS, sort) ? ORDERS[sort] : failedFirst);
}
