// A run's line in the list, with marks for what stands out in it.

/** @import { Run } from "./data.js" */
import { element, grouped, kindName } from "./dom.js";
import { FACETS } from "./filter.js";

const MAX_MARKS = 8;
/** The outcome and the evaluations' own marks already say these. */
const SAID_ELSEWHERE = ["in_flight", "failed_evaluation"];

/**
 * @param {Run} run
 * @param {string | null} chosenTool
 */
function marks(run, chosenTool) {
  /** @type {(className: string, texts: string[]) => HTMLElement[]} */
  const chips = (className, texts) => [...new Set(texts)].map((text) => element("bdi", `chip ${className}`, text));
  const chosen = run.tools.filter(({ name }) => name === chosenTool);
  const failing = run.tools.filter(({ errors }) => errors > 0);
  const all = [
    ...chips("bad", FACETS.evaluation(run).map((name) => `✗ ${name}`)),
    ...chips("", chosen.map(({ name, calls }) => `${name} ×${grouped(calls)}`)),
    ...chips("warn", FACETS.finding(run).filter((kind) => !SAID_ELSEWHERE.includes(kind)).map(kindName)),
    ...chips("", failing.map(({ name, errors }) => `${name}: ${grouped(errors)} failed`)),
    ...chips("", FACETS.subagent(run).map((agent) => `↳ ${agent}`)),
  ];
  const more = all.length > MAX_MARKS ? chips("", [`${all.length - MAX_MARKS} more`]) : [];
  return element("span", "marks", ...all.slice(0, MAX_MARKS), ...more);
}

/**
 * A narrow screen has no column headings, and shows the unit after the figure instead.
 * @param {string} text
 * @param {string} unit
 */
function figureCell(text, unit) {
  const cell = element("span", `figure ${unit}`, text);
  if (text === "1") cell.dataset.unit = unit.replace(/s$/, "");
  else if (unit !== "time" && (unit !== "cost" || !/\d/.test(text))) cell.dataset.unit = unit;
  return cell;
}

/**
 * @param {Run} run
 * @param {string | null} chosenTool
 */
export function runButton(run, chosenTool) {
  const testCase = run.attributes.find((attribute) => attribute.startsWith("case="))?.slice("case=".length);
  const name = element("span", "name", element("bdi", "id", run.run_id ?? "calls outside any run"));
  name.append(" ", element("bdi", "faint", [run.agent, testCase, run.tenant].filter(Boolean).join(" · ")));
  const figures = element(
    "span",
    "figures",
    figureCell(run.time[2], "time"),
    figureCell(grouped(run.turns), "turns"),
    figureCell(grouped(run.calls), "calls"),
    figureCell(grouped(run.errors), "errors"),
    figureCell(run.tokens[2], "tokens"),
    figureCell(run.cost[2], "cost"),
  );
  return element(
    "button",
    "run-line",
    name,
    element("span", `outcome ${run.status}`, run.outcome),
    element("span", "start faint", run.start?.replace("T", " ").replace("Z", "") ?? ""),
    figures,
    marks(run, chosenTool),
  );
}
