// A run's output. Appends the lines that a refresh has fetched, and scrolls to them unless the reader has scrolled up.
"use strict";
{
  const output = document.getElementById("output");
  const lines = output.firstElementChild;
  const positionOf = (line) => Number(line.id.slice("at-".length));
  const toEnd = () => (output.scrollTop = output.scrollHeight);

  function add({ detail: page }) {
    const fresh = page.getElementById("output");
    if (!fresh) return;
    const wasAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 20;
    const outdated = [];
    for (let line = lines.lastChild; line && positionOf(line) >= fresh.dataset.begin; line = line.previousSibling) outdated.push(line);
    const added = fresh.firstElementChild;
    output.dataset.end = fresh.dataset.end;
    if (outdated.length === added.children.length && outdated.every((line, index) => line.textContent === added.children[outdated.length - 1 - index].textContent)) return;
    outdated.forEach((line) => line.remove());
    const all = new Range();
    all.selectNodeContents(added);
    lines.append(all.extractContents());
    output.className = fresh.className;
    if (wasAtEnd) toEnd();
  }

  // Highlights the line that the URL links to. If that line has been cut from a long output, it highlights the cut.
  function showLinked() {
    const wanted = /^#at-(\d+)$/.exec(location.hash)?.[1];
    const line = wanted && [...lines.children].findLast((each) => positionOf(each) <= wanted);
    lines.querySelector(".linked")?.classList.remove("linked");
    line?.classList.add("linked");
    return line;
  }

  document.addEventListener("refreshed", add);
  addEventListener("hashchange", showLinked);
  const linked = showLinked();
  if (linked) addEventListener("load", () => linked.scrollIntoView({ block: "center" }));
  else toEnd();
}
