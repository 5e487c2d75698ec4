// Keeps the controls and the list in step with the address. Only one page of runs is in the
// document at a time, so its size does not grow with the number of runs.

/** @import { Run } from "./data.js" */
import { FILTERS, readAddress, writeAddress } from "./address.js";
import { findRun } from "./data.js";
import { byId, element, grouped, kindName } from "./dom.js";
import { FACETS, facetCounts, matchingRuns } from "./filter.js";
import { runPanel } from "./panel.js";
import { runButton } from "./row.js";

const RUNS_ON_A_PAGE = 25;
/** The search finds the values that a menu has no room for. */
const OPTIONS_IN_A_MENU = 200;
const CONTROLS = [...FILTERS, "sort"];

/** @param {string} id */
const control = (id) => /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(id));

/** What the list shows now. Its lines are kept while that stays the same, and the focus with them. */
let listed = { key: "", page: 1, pages: 1, buttons: /** @type {Map<Run, HTMLElement>} */ (new Map()) };
/** Whether the latest entry of the history came from typing, so that a word is one step back. */
let isTyping = false;

/**
 * @param {Record<string, string | null>} changes
 * @param {boolean} typed
 */
function go(changes, typed = false) {
  writeAddress(changes, typed && isTyping);
  isTyping = typed;
  render();
}

/** @param {URLSearchParams} address */
function showControls(address) {
  for (const id of CONTROLS) {
    const [input, value] = [control(id), address.get(id) ?? ""];
    if (input.value !== value) input.value = value;
    // A link may ask for a value that no run has. The menu must still show what it filters by.
    if (input.value !== value && id !== "sort") input.append(new Option(value, value, true, true));
    input.classList.toggle("set", value !== "");
  }
  byId("clear").ariaDisabled = String(!FILTERS.some((id) => address.get(id)));
}

/**
 * @param {URLSearchParams} address
 * @param {Run | undefined} open
 */
function showList(address, open) {
  const found = matchingRuns(address);
  const pages = Math.max(1, Math.ceil(found.length / RUNS_ON_A_PAGE));
  const openAt = open ? found.indexOf(open) : -1;
  const wanted = openAt >= 0 ? 1 + openAt / RUNS_ON_A_PAGE : Number(address.get("page")) || 1;
  const page = Math.min(Math.max(Math.floor(wanted), 1), pages);
  const key = JSON.stringify([page, CONTROLS.map((id) => address.get(id))]);
  if (key === listed.key) return;

  const first = (page - 1) * RUNS_ON_A_PAGE;
  const onPage = found.slice(first, first + RUNS_ON_A_PAGE);
  const buttons = new Map(onPage.map((run) => [run, runButton(run, address.get("tool"))]));
  for (const [run, button] of buttons) button.addEventListener("click", () => toggle(run));
  byId("runs").replaceChildren(...[...buttons.values()].map((button) => element("li", "", button)));
  const range = `${grouped(first + 1)}–${grouped(first + onPage.length)} of ${grouped(found.length)}`;
  byId("range").textContent = found.length > 0 ? range : "No run matches";
  // A disabled button would lose the focus.
  byId("previous").ariaDisabled = String(page === 1);
  byId("next").ariaDisabled = String(page === pages);
  listed = { key, page, pages, buttons };
}

/** Draws what the address says, and returns the line of the open run. */
function render() {
  const address = readAddress();
  const id = address.get("run");
  const open = id === null ? undefined : findRun(id);
  const focused = [...listed.buttons].find(([, button]) => button.parentElement?.contains(document.activeElement));

  showControls(address);
  showList(address, open);
  for (const [run, button] of listed.buttons) {
    button.ariaExpanded = String(run === open);
    if (run !== open) button.nextElementSibling?.remove();
    else if (!button.nextElementSibling) button.after(runPanel(run));
  }
  const openButton = open && listed.buttons.get(open);
  const why = open ? "does not match the filters" : "is not in this page";
  byId("missing").textContent = id !== null && !openButton ? `Run ${id} ${why}.` : "";

  if (focused && document.activeElement === document.body) {
    (listed.buttons.get(focused[0]) ?? byId("runs-heading")).focus({ preventScroll: true });
  }
  return openButton;
}

/** @param {Run} run */
function toggle(run) {
  const button = listed.buttons.get(run);
  if (!button) return;
  const top = button.getBoundingClientRect().top;
  const page = listed.page > 1 ? String(listed.page) : null;
  go({ run: button.ariaExpanded === "true" ? null : (run.run_id ?? ""), page });
  // Closing a run further up must not move this one from under the pointer.
  scrollBy(0, button.getBoundingClientRect().top - top);
}

/** @param {number} step */
function turnPage(step) {
  const page = listed.page + step;
  if (page >= 1 && page <= listed.pages) go({ page: page > 1 ? String(page) : null, run: null });
}

/** After a link has been followed, shows the run or the list that it asked for. */
function revealTarget() {
  const target = render() ?? byId("runs-heading");
  target.scrollIntoView();
  target.focus({ preventScroll: true });
}

for (const facet of Object.keys(FACETS)) {
  const counts = facetCounts(facet).slice(0, OPTIONS_IN_A_MENU);
  for (const [value, count] of counts) {
    control(facet).append(new Option(`${facet === "finding" ? kindName(value) : value} (${grouped(count)})`, value));
  }
}
for (const id of CONTROLS) {
  control(id).addEventListener("input", () => go({ [id]: control(id).value || null, page: null, run: null }, id === "q"));
}
byId("clear").addEventListener("click", () => go(Object.fromEntries([...FILTERS, "page"].map((id) => [id, null]))));
byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));
byId("runs").addEventListener("keydown", (event) => {
  if (event.key === "Escape") go({ run: null, page: listed.page > 1 ? String(listed.page) : null });
});
for (const link of document.querySelectorAll("a[href^='#']")) {
  // The browser changes the address only after the click's listeners have run.
  link.addEventListener("click", () => setTimeout(revealTarget));
}
addEventListener("hashchange", () => {
  isTyping = false;
  render()?.scrollIntoView({ block: "nearest" });
});

if (String(readAddress())) revealTarget();
else render();
