// Does three things for every form. It scrolls to the first field with an error. It ignores a second click, so that a
// double click on "Run now" starts one run. And it does not submit after the login has ended, which would lose the input.
"use strict";
{
  function focusField(field) {
    const section = field.closest("details");
    if (section) section.open = true;
    const control =
      field.querySelector("[aria-invalid=true]:not([type=hidden])") ??
      field.querySelector("input:not([type=hidden]), select, textarea, button");
    control?.focus({ preventScroll: true });
    (control ?? field).scrollIntoView({ block: "center" });
  }

  // Wait for this event, because rows.js must first have drawn its rows.
  addEventListener("DOMContentLoaded", () => {
    const refused = document.querySelector(".field.errors, .field.rows:has(li)");
    if (refused) focusField(refused);
    for (const link of document.querySelectorAll("#refused a")) {
      link.onclick = (event) => {
        event.preventDefault();
        focusField(document.getElementById(link.hash.slice(1)).closest(".field"));
      };
    }
  });

  // Returns why the form cannot be sent now, or nothing if it can. In that case it also renews the form's CSRF token.
  // The request is synchronous, because a submit handler cannot wait for a promise.
  function reasonNotToSend(form) {
    const request = new XMLHttpRequest();
    request.open("GET", location.pathname, false);
    request.setRequestHeader("X-Before-Sending", "1");
    try {
      request.send();
    } catch {
      return "The server does not answer, or your login has ended.";
    }
    if (new URL(request.responseURL).pathname !== location.pathname) return "Your login has ended.";
    if (request.status >= 500) return `The server answers ${request.status}.`;
    if (request.getResponseHeader("Content-Type") === "application/json" && request.status === 200) {
      form.elements.csrfmiddlewaretoken.value = JSON.parse(request.responseText).token;
    }
  }

  function showNotSent(form, cause) {
    const notice = Object.assign(document.createElement("p"), { id: "held-back", className: "callout bad" });
    const link = Object.assign(document.createElement("a"), { href: location.href, target: "_blank" });
    link.append("Log in in a new tab");
    notice.setAttribute("role", "alert");
    notice.append(`${cause} Nothing was sent, and what you typed is still here. `, link, ", then send this form again.");
    ([...form.querySelectorAll(":scope > .buttons")].at(-1) ?? form).prepend(notice);
  }

  let sent = false;
  addEventListener("pageshow", () => (sent = false));
  addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    if (sent) return event.preventDefault();
    document.getElementById("held-back")?.remove();
    const cause = form.matches(".entry") && reasonNotToSend(form);
    if (cause) {
      event.preventDefault();
      return showNotSent(form, cause);
    }
    sent = true;
    setTimeout(() => (sent = false), 5000); // the person may have stopped the page from loading
  });
}
