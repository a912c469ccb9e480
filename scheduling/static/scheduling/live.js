// Refreshes a page for as long as one of its elements has data-refresh, which is the interval in seconds.
// Each refresh fetches the page again. It replaces each element that has data-live, and updates a list's cells.
"use strict";
{
  const TIMEOUT_MS = 20000;
  // The next refresh waits at least this many times as long as the last one took, so that open tabs cannot swamp the server.
  const BACKOFF_FACTOR = 4;
  const output = document.getElementById("output");
  const stale = document.getElementById("stale");
  const listed = document.getElementById("listed");
  let refreshedAt = new Date();

  async function fetchPage() {
    const url = new URL(location);
    if (output) url.searchParams.set("since", output.dataset.end);
    const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.redirected) throw new Error("you are logged out");
    if (!response.ok) throw new Error(`the server answers ${response.status}`);
    return new DOMParser().parseFromString(await response.text(), "text/html");
  }

  function replace(part, fresh) {
    const sections = part.querySelectorAll("details");
    fresh.querySelectorAll("details").forEach((section, index) => (section.open = (sections[index] ?? section).open));
    if (fresh.isEqualNode(part)) return;
    const selection = getSelection();
    if (!selection.isCollapsed && part.contains(selection.anchorNode)) throw new Error("text is selected");
    const target = (control) => control?.href ?? control?.formAction;
    const focused = target(part.querySelector(":is(a, button):focus"));
    part.replaceWith(fresh);
    if (focused) [...fresh.querySelectorAll("a, button")].find((each) => target(each) === focused)?.focus({ preventScroll: true });
  }

  function rowsOf(page) {
    const keys = page.getElementById("listed").dataset.rows.split(" ");
    return new Map([...page.querySelectorAll("#result_list > tbody > tr")].map((row, index) => [keys[index], row]));
  }

  // Updates the cells in place and keeps the checkboxes. If rows moved, a click could hit the wrong row.
  function showList(page) {
    const rows = rowsOf(page);
    for (const [key, row] of rowsOf(document)) {
      const cells = [...(rows.get(key)?.cells ?? [])];
      row.classList.toggle("has-left", !rows.has(key));
      cells.forEach((fresh, index) => {
        const cell = row.cells[index];
        if (!cell.matches(".action-checkbox, :active")) replace(cell, fresh);
      });
    }
    listed.hidden = listed.dataset.rows === page.getElementById("listed").dataset.rows;
    if (listed.hidden) document.querySelector(".paginator:not(:focus-within)")?.replaceWith(page.querySelector(".paginator"));
  }

  function show(page) {
    document.dispatchEvent(new CustomEvent("refreshed", { detail: page })); // logs.js adds the output
    for (const part of document.querySelectorAll("[data-live]:not(:active, :has(:popover-open))")) {
      const fresh = page.getElementById(part.id);
      if (fresh) replace(part, fresh);
    }
    if (listed) showList(page);
  }

  async function refresh() {
    const began = performance.now();
    try {
      if (!document.hidden) {
        show(await fetchPage());
        refreshedAt = new Date();
        stale.hidden = true;
      }
    } catch (error) {
      stale.textContent = `Not refreshed since ${refreshedAt.toLocaleTimeString()}: ${error.message}.`;
      stale.hidden = false;
    }
    schedule(BACKOFF_FACTOR * Math.min(performance.now() - began, TIMEOUT_MS / 4));
  }

  function schedule(minDelayMs = 0) {
    const seconds = document.querySelector("[data-refresh]")?.dataset.refresh;
    if (seconds) setTimeout(refresh, Math.max(seconds * 1000, minDelayMs));
  }

  schedule();
}
