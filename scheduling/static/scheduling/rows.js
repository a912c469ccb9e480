// The editor for a key whose value is a list of tables, with one row for each table. A hidden input submits the rows as JSON.
// Each row's values are stored apart from its controls, so that a cell that nobody edits is submitted unchanged.
"use strict";
for (const field of document.querySelectorAll(".field.rows")) {
  const hiddenInput = field.querySelector("input[type=hidden]");
  const list = field.querySelector(".row-list");
  const blank = field.querySelector("template").content.firstElementChild;
  const addButton = field.querySelector("[data-does=add]");
  const status = field.querySelector("[role=status]");
  const values = new WeakMap();
  const controlsOf = (element) => [...element.querySelectorAll("input, select")];

  const initialRows = () => {
    try {
      return JSON.parse(hiddenInput.value).map((row) => ({ ...row }));
    } catch {
      return []; // the server has already put an error on this field
    }
  };

  const fill = (cell, value) => {
    for (const control of controlsOf(cell)) {
      if (control.type !== "checkbox") control.value = value;
      else control.checked = Array.isArray(value) ? value.includes(control.value) : value;
    }
  };

  const read = (cell) => {
    const controls = controlsOf(cell);
    if (cell.matches(".choices")) return controls.filter((box) => box.checked).map((box) => box.value);
    return controls[0].type === "checkbox" ? controls[0].checked : controls[0].value;
  };

  const drawRow = (given) => {
    const row = document.importNode(blank, true);
    values.set(row, given);
    for (const cell of row.querySelectorAll(".cell")) {
      if (cell.dataset.cell in given) fill(cell, given[cell.dataset.cell]);
    }
    return row;
  };

  const renumber = () => {
    [...list.children].forEach((row, index) => {
      const name = `${field.dataset.noun} ${index + 1}`;
      row.setAttribute("aria-label", name);
      row.querySelector(".place").textContent = index + 1;
      for (const button of row.querySelectorAll("button")) {
        button.setAttribute("aria-label", (button.title = button.dataset.label.replace("%", name)));
      }
      // A `disabled` button would lose the focus when its row reaches the top or the bottom.
      row.querySelector("[data-does=up]").setAttribute("aria-disabled", !row.previousElementSibling);
      row.querySelector("[data-does=down]").setAttribute("aria-disabled", !row.nextElementSibling);
    });
  };

  const store = () => (hiddenInput.value = JSON.stringify([...list.children].map((row) => values.get(row))));

  const moveErrorToCell = (error, count) => {
    const row = error.dataset.row && list.children[error.dataset.row];
    if (!row) return;
    error.id = `${hiddenInput.id}_error_${count}`;
    row.querySelector(".errorlist").append(error);
    for (const control of controlsOf(row.querySelector(`.cell[data-cell="${error.dataset.cell}"]`))) {
      control.setAttribute("aria-invalid", true);
      control.setAttribute("aria-describedby", `${error.id} ${control.getAttribute("aria-describedby") ?? ""}`.trim());
    }
  };

  // `up` and `down` move the neighbouring row, because a row that is moved loses the focus.
  const actions = {
    add() {
      controlsOf(list.appendChild(drawRow({})))[0].focus();
    },
    up(row) {
      if (row.previousElementSibling) row.after(row.previousElementSibling);
    },
    down(row) {
      if (row.nextElementSibling) row.before(row.nextElementSibling);
    },
    remove(row) {
      const neighbour = row.nextElementSibling ?? row.previousElementSibling;
      (neighbour ? controlsOf(neighbour)[0] : addButton).focus();
      row.remove();
    },
  };

  field.addEventListener("click", (event) => {
    const button = event.target.closest("[data-does]");
    if (!button) return;
    const row = button.closest(".row");
    const name = row?.getAttribute("aria-label");
    actions[button.dataset.does](row);
    renumber();
    if (row) status.textContent = row.isConnected ? `Now ${row.getAttribute("aria-label")}` : `Removed ${name}`;
    if (row?.isConnected) button.scrollIntoView({ block: "nearest" });
    store();
    hiddenInput.dispatchEvent(new Event("input", { bubbles: true }));
  });

  list.addEventListener("input", (event) => {
    const cell = event.target.closest(".cell");
    values.get(cell.closest(".row"))[cell.dataset.cell] = read(cell);
    store();
  });

  const otherRows = field.appendChild(Object.assign(document.createElement("datalist"), { id: `${hiddenInput.id}_rows` }));
  list.addEventListener("focusin", (event) => {
    const keys = event.target.dataset.rowsBy?.split(" ");
    if (!keys) return;
    const names = [...list.children].map((row) => keys.map((key) => values.get(row)[key]).find(Boolean));
    otherRows.replaceChildren(...names.filter(Boolean).map((name) => new Option("", name)));
  });

  for (const cell of blank.querySelectorAll(".cell")) {
    const help = document.getElementById(`${hiddenInput.id}_${cell.dataset.cell}_help`);
    for (const control of controlsOf(cell)) {
      control.removeAttribute("name");
      control.setAttribute("autocomplete", "off");
      if (help) control.setAttribute("aria-describedby", help.id);
      if (control.dataset.rowsBy) control.setAttribute("list", otherRows.id);
    }
  }
  list.append(...initialRows().map(drawRow));
  renumber();
  field.querySelectorAll("li[data-row]").forEach(moveErrorToCell);
}
