// Makes elements. Users' text enters the document only as text nodes, and only here.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {number} number */
export const grouped = (number) => number.toLocaleString("en-US");

/**
 * A finding's kind as words.
 * @param {string} kind
 */
export const kindName = (kind) => (kind === "in_flight" ? "never ended" : kind.replaceAll("_", " "));

const LINES_AT_A_TIME = 500;

/**
 * Fills `parent` with a line for each item, a batch at a time, so that a huge run opens at once.
 * Returns a function that gives the line at a position, and starts a batch there if it has to.
 * @template Item
 * @param {HTMLElement} parent
 * @param {Item[]} items
 * @param {(item: Item, position: number) => HTMLElement} draw
 */
export function fillInBatches(parent, items, draw) {
  /** @type {Map<number, HTMLElement>} */
  const lines = new Map();
  /** @type {{from: number, to: number, button: HTMLElement}[]} */
  const gaps = [];

  /** @type {(from: number, to: number) => HTMLElement[]} */
  const gap = (from, to) => {
    if (from >= to) return [];
    const button = element("button", "more", `Show more (${grouped(to - from)} hidden)`);
    button.addEventListener("click", () => lineAt(from)?.focus());
    gaps.push({ from, to, button });
    return [button];
  };

  /** @param {number} position */
  function lineAt(position) {
    const at = gaps.findIndex(({ from, to }) => from <= position && position < to);
    if (at >= 0) {
      const [{ from, to, button }] = gaps.splice(at, 1);
      const end = Math.min(to, position + LINES_AT_A_TIME);
      const batch = items.slice(position, end).map((item, offset) => {
        const line = draw(item, position + offset);
        line.tabIndex = -1;
        lines.set(position + offset, line);
        return line;
      });
      button.replaceWith(...gap(from, position), ...batch, ...gap(end, to));
    }
    return lines.get(position);
  }

  parent.append(...gap(0, items.length));
  lineAt(0);
  return lineAt;
}
