// For every form: a double click on "Run now" must not start two runs, and a refused field comes into view.
"use strict";
{
  const refused = document.querySelector(".field.errors");
  refused?.querySelector("input, select, textarea")?.focus({ preventScroll: true });
  refused?.scrollIntoView({ block: "center" });

  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if (sent) event.preventDefault();
    sent = true;
    setTimeout(() => (sent = false), 5000); // the person may have stopped the page from loading
  });
}
