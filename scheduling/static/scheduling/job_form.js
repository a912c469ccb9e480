// The job form. Shows only the fields for the chosen kind of job, and previews the schedule's next due times.
// It also runs the picker, whose buttons write a schedule such as "hours=6,18".
"use strict";
{
  const form = document.getElementById("definition");
  const fields = form.elements;
  const preview = document.getElementById("preview");
  const picker = document.getElementById("picker");
  const types = JSON.parse(picker.dataset.types);
  const offer = document.getElementById("picker-offer");
  let request, timer;
  let proposal = ""; // a picked schedule that would overwrite another kind of schedule, until the user accepts it

  function showKind() {
    const kind = document.querySelector("[name=kind]:checked")?.value;
    for (const input of document.querySelectorAll("[data-kinds]")) {
      input.closest(".field").hidden = !input.dataset.kinds.split(" ").includes(kind);
    }
  }

  async function showPreview() {
    request?.abort();
    request = new AbortController();
    const body = new URLSearchParams(new FormData(form));
    try {
      const response = await fetch(preview.dataset.url, { method: "POST", body, signal: request.signal });
      if (response.redirected) throw new Error("your login has ended");
      if (!response.ok) throw new Error("the server has refused it");
      preview.innerHTML = await response.text();
    } catch (error) {
      if (error.name !== "AbortError") preview.textContent = `There is no preview: ${error.message}.`;
    }
  }

  function parsePicked(text = proposal || fields.schedule.value) {
    const [, type, values] = text.toLowerCase().match(/^\s*(\w+)\s*=([\d,\s]*)$/) ?? [];
    return Object.hasOwn(types, type) ? { type, values: new Set(values.match(/\d+/g)?.map(Number)) } : {};
  }

  function toggle(type, value) {
    const values = [parsePicked(), parsePicked(fields.schedule.value)].find((each) => each.type === type)?.values ?? new Set();
    if (!values.delete(value)) values.add(value);
    const text = values.size ? `${type}=${[...values].sort((a, b) => a - b)}` : "";
    const discardsNothing = !fields.schedule.value.trim() || parsePicked(fields.schedule.value).type === type;
    if (discardsNothing) setSchedule(text);
    else propose(text);
  }

  function setSchedule(text) {
    fields.schedule.value = text;
    fields.dialect.value = "";
    fields.schedule.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function propose(text) {
    offer.querySelector("code").textContent = proposal = text;
    offer.hidden = !text;
    markValues();
  }

  function showValues(type) {
    picker.querySelector(`[value=${type}]`).checked = true;
    const buttons = types[type].map(([value, label]) => {
      const button = Object.assign(document.createElement("button"), { type: "button", textContent: label, value });
      button.onclick = () => toggle(type, value);
      return button;
    });
    document.getElementById("picker-values").replaceChildren(...buttons);
    markValues();
  }

  function markValues() {
    const { type, values } = parsePicked();
    const shown = picker.querySelector(":checked").value;
    if (type && type !== shown && document.activeElement === fields.schedule) return showValues(type);
    for (const button of picker.querySelectorAll(".values button")) {
      button.ariaPressed = type === shown && values.has(Number(button.value));
    }
  }

  for (const type of Object.keys(types)) {
    const radio = Object.assign(document.createElement("input"), { type: "radio", name: "picker", value: type });
    radio.onchange = () => showValues(type);
    const label = document.createElement("label");
    label.append(radio, type.replace(/^(month|year)/, "$1 "));
    document.getElementById("picker-types").append(label);
  }
  for (const radio of document.querySelectorAll("[name=kind]")) radio.onchange = showKind;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(showPreview, 200);
  });
  fields.schedule.addEventListener("input", () => propose(""));
  offer.querySelector("button").onclick = () => {
    setSchedule(proposal);
    fields.schedule.focus();
  };

  picker.open = Boolean(parsePicked().type);
  showValues(parsePicked().type ?? "hours");
  showKind();
  showPreview();
}
