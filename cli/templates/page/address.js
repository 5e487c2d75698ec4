// The filters, the order, the page and the open run live in the address, and nowhere else.

/** Each is the id of a control, and its key in the address. */
export const FILTERS = ["q", "status", "finding", "evaluation", "tool", "subagent"];

export const readAddress = () => new URLSearchParams(location.hash.slice(1));

/**
 * Sets keys of the address; null removes one.
 * @param {Record<string, string | null>} changes
 * @param {boolean} replace Whether to overwrite the latest entry of the history.
 */
export function writeAddress(changes, replace) {
  const address = readAddress();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) address.delete(key);
    else address.set(key, value);
  }
  if (String(address) === String(readAddress())) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", `#${address}`);
  } catch {
    // A sandboxed frame, as CI systems show reports in, may forbid the history's methods.
    location.hash = String(address);
  }
}
