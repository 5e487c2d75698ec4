// A run's spans on a time axis, with a legend and the numbers of the findings that concern them.

/** @import { Span } from "./data.js" */
import { element, fillInBatches } from "./dom.js";

const SPAN_STYLES = [
  ["frame", "run or turn"],
  ["model", "model call"],
  ["tool", "tool call"],
  ["served", "inside the server"],
  ["wait", "wait"],
  ["failed", "failed"],
  ["running", "running"],
  ["open", "never ended"],
];
const MAX_TICKS = 5;
const MAX_INDENT = 12;

/** @param {string[][]} entries Each is a style and its meaning. */
export function legend(entries) {
  const keys = entries.map(([style, meaning]) => element("li", "", element("i", style), meaning));
  return element("ul", "legend", ...keys);
}

/**
 * Ticks at round times, in one unit. Returns the axis, and the distance between ticks in percent.
 * @param {number} totalMs
 * @returns {[HTMLElement, number]}
 */
function timeAxis(totalMs) {
  /** @type {[number, string][]} */
  const units = [[3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [unitMs, unit] = units.find(([ms]) => totalMs >= 2 * ms) ?? [1, "ms"];
  const total = totalMs / unitMs;
  const power = 10 ** Math.floor(Math.log10(total / MAX_TICKS));
  const step = power * ([1, 2, 5].find((times) => total / (power * times) <= MAX_TICKS) ?? 10);
  const axis = element("span", "axis");
  // A label stands to the right of its tick, so the last tenth has no room for one.
  for (let at = 0; at <= total * 0.9; at += step) {
    const tick = axis.appendChild(element("span", "", `${Number(at.toPrecision(6))} ${unit}`));
    tick.style.left = `${(100 * at) / total}%`;
  }
  return [axis, (100 * step) / total];
}

/**
 * @param {Span} span
 * @param {number} totalMs
 * @param {number[]} findingNumbers
 */
function spanLine([depth, style, start, ms, duration, title, details, trouble], totalMs, findingNumbers) {
  const words = element("span", "words", element("bdi", "", title));
  for (const number of findingNumbers) {
    const badge = element("span", "badge", String(number));
    badge.title = `Finding ${number}`;
    words.append(" ", badge);
  }
  if (details) words.append(" ", element("bdi", "faint", details));
  if (trouble) words.append(" ", element("bdi", style === "running" ? "live" : "bad", trouble));
  words.style.setProperty("--depth", String(Math.min(depth, MAX_INDENT)));
  const track = element("span", "track");
  if (start !== null) {
    const bar = track.appendChild(element("i", style));
    bar.style.left = `min(${(100 * start) / totalMs}%, 100% - 2px)`;
    bar.style.width = `${(100 * ms) / totalMs}%`;
  }
  const className = findingNumbers.length > 0 ? "span concerned" : "span";
  return element("div", className, words, element("span", "figure", duration), track);
}

/**
 * Returns the waterfall, and a function that highlights some of its spans and scrolls to the first.
 * @param {Span[]} spans
 * @param {Map<number, number[]>} findingNumbers By a span's position.
 * @returns {[HTMLElement, (positions: number[]) => void]}
 */
export function waterfall(spans, findingNumbers) {
  const totalMs = spans.reduce((last, [, , start, ms]) => Math.max(last, (start ?? 0) + ms), 0) || 1;
  const [axis, stepPct] = timeAxis(totalMs);
  const lines = element("div", "spans");
  if (spans.some(([, , start]) => start !== null)) {
    lines.append(element("div", "span axis-line", axis));
    lines.style.setProperty("--tick", `${stepPct}%`);
  }

  /** @type {Set<number>} */
  let highlighted = new Set();
  const lineAt = fillInBatches(lines, spans, (span, position) => {
    const line = spanLine(span, totalMs, findingNumbers.get(position) ?? []);
    line.dataset.position = String(position);
    line.classList.toggle("highlighted", highlighted.has(position));
    return line;
  });
  /** @param {number[]} positions */
  const highlight = (positions) => {
    highlighted = new Set(positions);
    for (const line of lines.querySelectorAll("[data-position]")) {
      line.classList.toggle("highlighted", highlighted.has(Number(line.getAttribute("data-position"))));
    }
    if (positions.length > 0) lineAt(positions[0])?.scrollIntoView({ block: "nearest" });
  };

  const used = new Set(spans.map(([, style]) => style));
  const heading = element("header", "", element("h3", "", "Waterfall"), legend(SPAN_STYLES.filter(([style]) => used.has(style))));
  return [element("section", "waterfall", heading, lines), highlight];
}
