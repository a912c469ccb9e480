// Keeps a page current while something on it has data-refresh (seconds): the page is fetched again, each
// data-live part is replaced, and a run's new output is appended.
"use strict";
{
  const PATIENCE = 20000;
  const output = document.getElementById("output");
  const stale = document.getElementById("stale");
  let freshAt = new Date();

  async function fetchPage() {
    const url = new URL(location);
    if (output) url.searchParams.set("since", output.dataset.end);
    const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE) });
    if (response.redirected) throw new Error("you are logged out");
    if (!response.ok) throw new Error(`the server answers ${response.status}`);
    return new DOMParser().parseFromString(await response.text(), "text/html");
  }

  function replace(part, fresh) {
    const selection = getSelection();
    if (!selection.isCollapsed && part.contains(selection.anchorNode)) throw new Error("text is selected");
    const focused = part.querySelector("a:focus")?.href;
    part.replaceWith(fresh);
    if (focused) [...fresh.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  }

  function show(page) {
    const added = page.getElementById("output");
    if (added?.textContent) {
      const follows = output.scrollTop + output.clientHeight >= output.scrollHeight - 20;
      output.firstElementChild.append(added.textContent);
      output.dataset.end = added.dataset.end;
      if (follows) output.scrollTop = output.scrollHeight;
    }
    for (const part of document.querySelectorAll("[data-live]:not(:active)")) {
      const fresh = page.getElementById(part.id);
      if (fresh && !fresh.isEqualNode(part)) replace(part, fresh);
    }
  }

  async function refresh() {
    try {
      if (!document.hidden) {
        show(await fetchPage());
        freshAt = new Date();
        stale.hidden = true;
      }
    } catch (error) {
      stale.textContent = `Not refreshed since ${freshAt.toLocaleTimeString()}: ${error.message}.`;
      stale.hidden = false;
    }
    schedule();
  }

  function schedule() {
    const seconds = document.querySelector("[data-refresh]")?.dataset.refresh;
    if (seconds) setTimeout(refresh, seconds * 1000);
  }

  if (output) output.scrollTop = output.scrollHeight;
  schedule();
}
