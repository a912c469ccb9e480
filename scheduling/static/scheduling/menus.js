// Places a menu beneath the button that has opened it, and within the window. The browser does the rest.
"use strict";
document.addEventListener(
  "beforetoggle",
  ({ target: menu, newState }) => {
    if (!menu.matches(".menu")) return;
    // If the closed menu kept its style, live.js would see a change, and would replace the button that has the focus.
    if (newState === "closed") return menu.removeAttribute("style");
    const button = document.querySelector(`[popovertarget="${menu.id}"]`).getBoundingClientRect();
    requestAnimationFrame(() => {
      Object.assign(menu.style, { position: "absolute", margin: 0, inset: "0 auto auto 0" });
      const left = Math.min(button.left, document.documentElement.clientWidth - menu.offsetWidth - 8);
      Object.assign(menu.style, { left: `${left + scrollX}px`, top: `${button.bottom + scrollY + 4}px` });
    });
  },
  { capture: true },
);
