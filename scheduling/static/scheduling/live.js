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

  function isInUse(part) {
    const selection = getSelection();
    return (!selection.isCollapsed && part.contains(selection.anchorNode)) || part.matches(":active");
  }

  function show(page) {
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh && !fresh.isEqualNode(part) && !isInUse(part)) part.replaceWith(fresh);
    }
    const added = page.getElementById("output");
    if (added?.textContent) {
      const follows = output.scrollTop + output.clientHeight >= output.scrollHeight - 20;
      output.firstElementChild.append(added.textContent);
      output.dataset.end = added.dataset.end;
      if (follows) output.scrollTop = output.scrollHeight;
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
      stale.textContent = `This page shows ${freshAt.toLocaleTimeString()} and cannot refresh: ${error.message}.`;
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
