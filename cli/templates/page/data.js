// The runs, as cli/src/page/run.rs writes them.

/**
 * A time, a token count or a cost: its value if any is known, whether that is only a lower bound,
 * and its text.
 * @typedef {[number | null, boolean, string]} Amount
 */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} message
 * @property {boolean} is_problem
 * @property {number[]} spans Positions in the run's spans.
 */

/**
 * @typedef {object} Run
 * @property {string | null} run_id Null for the calls outside any run.
 * @property {string | null} agent
 * @property {string | null} tenant
 * @property {string | null} start
 * @property {"ok" | "failed" | "never_ended" | "running" | "unknown"} status
 * @property {string} outcome
 * @property {boolean} failed
 * @property {number} turns
 * @property {number} calls
 * @property {number} errors
 * @property {Amount} time
 * @property {Amount} tokens
 * @property {Amount} cost
 * @property {string[]} trace_ids
 * @property {string[]} attributes Each as `key=value`.
 * @property {{name: string, result: string, failed: boolean}[]} evaluations
 * @property {{name: string, calls: number, errors: number}[]} tools
 * @property {{agent: string, id: string}[]} sub_agents
 * @property {Finding[]} findings
 * @property {number | null} drawing Its line among the drawings; null if the page had no room.
 */

/**
 * Depth, style, start and length in milliseconds, duration as text, title, details and trouble.
 * @typedef {[number, string, number | null, number, string, string, string, string]} Span
 */

/**
 * The turn, its cached input, other input and output tokens, and their sum and cost as text.
 * @typedef {[number | null, number, number, number, string, string]} Turn
 */

/** @typedef {{spans: Span[], turns: Turn[]}} Drawing */

/** @param {string} id */
const embedded = (id) => document.getElementById(id)?.textContent ?? "";

/**
 * Latest first.
 * @type {Run[]}
 */
export const runs = JSON.parse(embedded("run-data")).toReversed();

/** @type {string[] | undefined} */
let drawings;

/**
 * Drawings are most of the page, so each is parsed only when its run is opened.
 * @param {Run} run
 * @returns {Drawing | null}
 */
export function drawingOf(run) {
  drawings ??= embedded("drawing-data").split("\n");
  return run.drawing === null ? null : JSON.parse(drawings[run.drawing]);
}

/**
 * The run with this id, or the run that has it as a sub-agent.
 * @param {string} id
 */
export function findRun(id) {
  return (
    runs.find((run) => (run.run_id ?? "") === id) ??
    runs.find((run) => run.sub_agents.some((sub) => sub.id === id))
  );
}
