// An open run: its facts, its findings, its tokens by turn and its waterfall.

/** @import { Finding, Run, Turn } from "./data.js" */
import { drawingOf } from "./data.js";
import { element, fillInBatches, grouped } from "./dom.js";
import { legend, waterfall } from "./waterfall.js";

const VALUES_OF_A_FACT = 20;
const TOKEN_STYLES = [
  ["cached", "cached input"],
  ["input", "other input"],
  ["output", "output"],
];

/** @param {Run} run */
function facts(run) {
  /** @type {[string, (string | null)[]][]} */
  const all = [
    ["Run", [run.run_id]],
    ["Trace", run.trace_ids],
    ["Tenant", [run.tenant]],
    ["Attributes", run.attributes],
    ["Evaluations", run.evaluations.map(({ name, result, failed }) => `${failed ? "✗ " : ""}${name} ${result}`)],
  ];
  const list = element("dl", "facts");
  for (const [name, values] of all) {
    const shown = values.filter((value) => value !== null).slice(0, VALUES_OF_A_FACT);
    if (values.length > VALUES_OF_A_FACT) shown.push(`and ${grouped(values.length - VALUES_OF_A_FACT)} more`);
    const texts = shown.map((value) => element("bdi", "", value));
    if (texts.length > 0) list.append(element("dt", "", name), element("dd", "", ...texts));
  }
  return list;
}

/**
 * A finding that concerns calls is a button, which highlights them.
 * @param {Finding[]} findings
 * @param {(positions: number[]) => void} highlight
 */
function findingList(findings, highlight) {
  const list = element("ul", "findings");
  findings.forEach(({ message, is_problem, spans }, position) => {
    const badge = element("span", is_problem ? "badge" : "badge blank", is_problem ? String(position + 1) : "");
    const line = element(spans.length > 0 ? "button" : "div", is_problem ? "" : "faint", badge, element("bdi", "", message));
    if (spans.length > 0) {
      line.ariaPressed = "false";
      line.title = "Highlight its calls";
      line.addEventListener("click", () => {
        const wasPressed = line.ariaPressed === "true";
        for (const other of list.querySelectorAll("button")) other.ariaPressed = "false";
        line.ariaPressed = String(!wasPressed);
        highlight(wasPressed ? [] : spans);
      });
    }
    list.append(element("li", "", line));
  });
  const title = findings.some((finding) => finding.is_problem) ? "Findings" : "No findings";
  return element("section", "", element("header", "", element("h3", "", title)), list);
}

/** @param {Turn[]} turns */
function tokensByTurn(turns) {
  const most = turns.reduce((sum, [, cached, input, output]) => Math.max(sum, cached + input + output), 1);
  const lines = element("div", "turns");
  fillInBatches(lines, turns, ([turn, cached, input, output, tokens, cost]) => {
    const stack = element("span", "stack");
    const parts = [cached, input, output].map((count, part) => {
      const [style, meaning] = TOKEN_STYLES[part];
      stack.appendChild(element("i", style)).style.width = `${(100 * count) / most}%`;
      return `${grouped(count)} ${meaning}`;
    });
    stack.role = "img";
    stack.title = parts.join(", ");
    const name = element("span", "faint", turn === null ? "no turn" : `turn ${turn}`);
    return element("div", "turn", name, stack, element("span", "figure", tokens), element("span", "figure faint", cost));
  });
  const heading = element("header", "", element("h3", "", "Tokens by turn"), legend(TOKEN_STYLES));
  return element("section", "", heading, lines);
}

/** @param {Run} run */
export function runPanel(run) {
  const drawing = drawingOf(run);
  if (drawing === null) {
    const note = "The page has no room for this run's waterfall. `turnscope tree --run ID` draws it.";
    return element("div", "panel", facts(run), element("p", "note", note));
  }
  /** @type {Map<number, number[]>} */
  const findingNumbers = new Map();
  run.findings.forEach(({ spans, is_problem }, position) => {
    for (const span of is_problem ? spans : []) {
      findingNumbers.set(span, [...(findingNumbers.get(span) ?? []), position + 1]);
    }
  });
  const [spans, highlight] = waterfall(drawing.spans, findingNumbers);
  const above = element("div", "above", findingList(run.findings, highlight));
  if (drawing.turns.length > 0) above.append(tokensByTurn(drawing.turns));
  return element("div", "panel", facts(run), above, spans);
}
