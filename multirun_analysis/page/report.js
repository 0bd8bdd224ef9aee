"use strict";
const SHOWN_ROWS = 12;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Numbers sort by their size and before text. Empty cells always come last.
function compare(a, b) {
  const [x, y] = [a, b].map((text) => parseFloat(text.replace(/^× |,(?=\d{3})/g, "")));
  return x - y || isNaN(x) - isNaN(y) || a.localeCompare(b, undefined, { numeric: true });
}

// A word such as k=8 must match whole, so that it finds no k=80. A configuration goes by its name and verdict alone.
function matches(body, words) {
  const cells = all(body.dataset.name ? ".good, .bad" : "td", body);
  const text = [body.dataset.name, ...cells.map((cell) => cell.textContent)].join(" ");
  const padded = ` ${text.toLowerCase()} `;
  return words.every((word) => padded.includes(/=./.test(word) ? ` ${word} ` : word));
}

for (const box of all(".table")) {
  const table = box.querySelector("table");
  const [filter, showAll] = ["input", ".show-all"].map((selector) => box.querySelector(selector));
  let most = SHOWN_ROWS;

  const update = () => {
    const words = filter?.value.toLowerCase().split(/\s+/) ?? [];
    let count = 0;
    for (const body of table.tBodies) {
      const isWanted = matches(body, words);
      count += isWanted;
      body.classList.toggle("filtered", !isWanted);
      body.classList.toggle("beyond", count > most);
    }
    if (showAll) {
      showAll.hidden = count <= most;
      showAll.textContent = `Show all ${count} rows`;
    }
  };
  filter?.addEventListener("input", update);
  showAll?.addEventListener("click", () => {
    most = Infinity;
    update();
  });
  all("th", table).forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      all("th", table).forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (body) => body.rows[0].cells[column].textContent.trim();
      const order = (a, b) => !text(a) - !text(b) || sign * compare(text(a), text(b));
      table.append(...[...table.tBodies].sort(order));
      update();
    });
  });
  update();
}

// A row that is chosen or pointed at lights up its configuration's marks in every figure.
function light(pointedAt) {
  const lit = new Set([...all("tbody.chosen"), pointedAt].map((body) => body?.dataset.mark).filter(Boolean));
  document.body.classList.toggle("lighting", lit.size > 0);
  all("svg [data-mark]").forEach((mark) => mark.classList.toggle("lit", lit.has(mark.dataset.mark)));
}
for (const body of all("tbody[data-mark]")) {
  const choose = () => {
    body.classList.toggle("chosen");
    light();
  };
  body.rows[0].addEventListener("click", choose);
  body.rows[0].addEventListener("keydown", (event) => event.key === "Enter" && choose());
  body.addEventListener("pointerenter", () => light(body));
  body.addEventListener("pointerleave", () => light());
}

document.querySelector("#ui")?.addEventListener("input", ({ target }) => {
  if (/^https?:\/\//.test(target.value)) {
    all("a.run").forEach((link) => (link.href = `${target.value.replace(/\/*(#.*)?$/, "")}/${link.hash}`));
  }
});

for (const link of all("nav a")) {
  link.addEventListener("click", (event) => {
    const section = document.getElementById(link.getAttribute("href").slice(1));
    event.preventDefault(); // in MLflow's frame, a link would reload the page
    section.open = true;
    section.scrollIntoView();
  });
}

let folded = [];
addEventListener("beforeprint", () => (folded = all("details:not([open])")).forEach((part) => (part.open = true)));
addEventListener("afterprint", () => folded.forEach((part) => (part.open = false)));
