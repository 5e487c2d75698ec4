// Draws one page of runs at a time, and a waterfall only when it is opened, so that the size of
// the document does not grow with the number of runs. Users' text goes in only as textContent.

/**
 * Depth, style, start and duration in milliseconds, title, details and trouble.
 * @typedef {[number, string, number | null, number | null, string, string, string]} Span
 */

/**
 * @typedef {object} Run
 * @property {string | null} run_id
 * @property {string | null} agent
 * @property {string | null} tenant
 * @property {string | null} start
 * @property {string | null} outcome
 * @property {boolean} failed
 * @property {number | null} latency_ms
 * @property {number} turns
 * @property {number} calls
 * @property {number} errors
 * @property {number | null} tokens
 * @property {string[]} findings
 * @property {Span[]} spans
 */

const RUNS_ON_A_PAGE = 25;
const SPANS_AT_A_TIME = 1000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {Run[]} */
const runs = JSON.parse(byId("data").textContent ?? "[]").reverse();
let matches = runs;
let first = 0;

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {number | null} ms */
function duration(ms) {
  if (ms === null) return "";
  return ms < 1000 ? `${Number(ms.toPrecision(3))} ms` : `${(ms / 1000).toFixed(2)} s`;
}

/**
 * @param {Span} span
 * @param {number} totalMs
 */
function spanLine([depth, style, start, ms, title, details, trouble], totalMs) {
  const words = element("span", "", title, element("span", "details", details), element("span", "trouble", trouble));
  words.style.paddingLeft = `${depth * 1.1}rem`;
  const track = element("span", "track");
  if (start !== null) {
    const bar = track.appendChild(element("i", style));
    bar.style.left = `${(100 * start) / totalMs}%`;
    bar.style.width = `${(100 * (ms ?? 0)) / totalMs}%`;
  }
  const time = (style === "open" ? ">" : "") + duration(ms);
  return element("div", "span", words, element("span", "figure", time), track);
}

/**
 * @param {Run} run
 * @param {number} from
 * @returns {HTMLElement[]}
 */
function waterfall(run, from) {
  const totalMs = run.spans.reduce((last, [, , start, ms]) => Math.max(last, (start ?? 0) + (ms ?? 0)), 0.001);
  const to = from + SPANS_AT_A_TIME;
  const lines = run.spans.slice(from, to).map((span) => spanLine(span, totalMs));
  if (to < run.spans.length) {
    const more = element("button", "", `Show more (${run.spans.length - to} left)`);
    more.addEventListener("click", () => more.replaceWith(...waterfall(run, to)));
    lines.push(more);
  }
  return lines;
}

/**
 * @param {Run} run
 * @param {number} position
 */
function runLine(run, position) {
  /** @type {(value: string | number | null, isBad?: boolean) => HTMLElement} */
  const cell = (value, isBad) => element("span", isBad ? "trouble" : "", String(value ?? ""));
  const summary = element(
    "summary",
    "run-line",
    ...[run.run_id ?? "calls outside any run", run.agent, run.tenant, run.start].map((value) => cell(value)),
    cell(run.outcome, run.outcome !== "ok"),
    ...[duration(run.latency_ms), run.turns, run.calls].map((value) => cell(value)),
    cell(run.errors, run.errors > 0),
    cell(run.tokens),
  );
  summary.title = run.run_id ?? "";
  const details = element("details", "", summary);
  const fill = () => {
    const findings = run.findings.map((finding) => element("li", "", finding));
    details.append(...waterfall(run, 0), element("ul", "", ...findings));
  };
  if (position === 0) {
    fill();
    details.setAttribute("open", "");
  } else {
    summary.addEventListener("click", fill, { once: true });
  }
  return details;
}

/** @param {number} from */
function showPage(from) {
  first = from;
  const page = matches.slice(first, first + RUNS_ON_A_PAGE);
  const last = first + page.length;
  byId("runs").replaceChildren(...page.map(runLine));
  byId("range").textContent = page.length > 0 ? `${first + 1}–${last} of ${matches.length}` : "No runs";
  byId("previous").disabled = first === 0;
  byId("next").disabled = last === matches.length;
}

function search() {
  const words = byId("search").value.trim().toLowerCase();
  const onlyFailed = byId("failed").checked;
  const key = /** @type {"start" | "latency_ms" | "turns" | "errors" | "tokens"} */ (byId("order").value);
  /** @param {Run} run */
  const rank = (run) => (key === "start" ? Date.parse(run.start ?? "") : run[key]) || 0;
  matches = runs
    .filter((run) => run.failed || !onlyFailed)
    .filter((run) => [run.run_id, run.agent, run.tenant].join(" ").toLowerCase().includes(words))
    .toSorted((a, b) => rank(b) - rank(a));
  showPage(0);
}

for (const id of ["search", "failed", "order"]) byId(id).addEventListener("input", search);
byId("previous").addEventListener("click", () => showPage(first - RUNS_ON_A_PAGE));
byId("next").addEventListener("click", () => showPage(first + RUNS_ON_A_PAGE));
search();
