// A double click on "Run now" must not start two runs.
"use strict";
{
  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if (sent) event.preventDefault();
    sent = true;
    setTimeout(() => (sent = false), 5000); // the person may have stopped the page from loading
  });
}
