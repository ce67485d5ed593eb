"use strict";
const { study, sets } = JSON.parse(document.getElementById("data").textContent);
const CATEGORIES = ["knowledge", "visual", "semantic", "metric", "dataset"];
const PAGE_SIZE = 12;

// Every text goes in as text, never as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    const source = button.nextElementSibling;
    source.select();
    await navigator.clipboard.writeText(source.value);
    button.textContent = "Copied";
  };
}

for (const cell of document.querySelectorAll(".shaded td:nth-child(n + 3)")) {
  cell.style.background = `rgb(0 114 178 / ${(parseFloat(cell.textContent) || 0) * 0.4}%)`;
}

for (const block of document.querySelectorAll(".types")) {
  const menu = block.querySelector("select");
  menu.onchange = () =>
    block.querySelectorAll(".bars").forEach((bars, n) => (bars.hidden = n !== menu.selectedIndex));
}

function thumbnail(source, attention) {
  if (!source) return make("p", { className: "notes" }, "The image was not at hand.");
  const frame = make("div", { className: "thumbnail" });
  frame.append(make("img", { src: `data:image/jpeg;base64,${source}`, alt: "The question's image" }));
  if (attention) {
    const weights = atob(attention);
    const side = Math.sqrt(weights.length);
    const shade = new ImageData(side, side);
    [...weights].forEach((weight, n) => (shade.data[4 * n + 3] = 0.55 * (255 - weight.charCodeAt(0))));
    const canvas = make("canvas", { width: side, height: side });
    canvas.getContext("2d").putImageData(shade, 0, 0);
    frame.append(canvas);
  }
  return frame;
}

function line(name, text) {
  return text && make("p", {}, make("span", { className: "notes" }, `${name} `), text);
}

// A spreadsheet would run text that looks like a formula.
function csvField(value) {
  const text = String(value ?? "");
  return `"${(/^[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
}

class Browser {
  constructor(form) {
    this.fields = form.elements;
    this.cards = document.getElementById("cards");
    this.more = document.getElementById("more");
    this.fields.set.append(...sets.map((set, n) => new Option(set.title, n)));
    document.getElementById("set-label").hidden = sets.length === 1;
    form.onchange = ({ target }) => (target.name === "set" ? this.open() : this.show());
    this.more.onclick = () => this.addCards();
    document.getElementById("export").onclick = () => this.export();
    this.open();
  }

  open() {
    const { set, first, second } = this.fields;
    this.set = sets[set.value];
    const options = (prefix) => this.set.runs.map((run, n) => new Option(prefix + run.label, n));
    first.replaceChildren(...options(""));
    second.replaceChildren(new Option("is wrong", ""), ...options("disagrees with "));
    second.value = this.set.runs.length > 1 ? 1 : "";
    this.show();
  }

  show() {
    const { first, second } = this.fields;
    if (second.value === first.value) second.value = "";
    for (const option of second.options) option.hidden = option.value === first.value;
    const numbers = [first.value, second.value].filter(Boolean).map(Number);
    this.runs = numbers.map((n) => this.set.runs[n]);
    this.list = this.set.lists[numbers.sort((a, b) => a - b).join("-")];
    this.sorts = numbers.length === 1;
    this.cards.style.setProperty("--card", this.sorts ? "14rem" : "19rem");
    this.cards.replaceChildren();
    this.addCards();
  }

  addCards() {
    const start = this.cards.children.length;
    this.cards.append(...this.list.rows.slice(start, start + PAGE_SIZE).map((row) => this.card(row)));
    this.more.hidden = this.cards.children.length === this.list.rows.length;
    this.summarise();
  }

  summarise() {
    const { count, rows } = this.list;
    const seeds = this.runs.map((run) => `${run.label} at seed ${run.seed}`).join(" and ");
    const given = this.sorts ? rows.map((row) => this.category(row)) : [];
    const tally = CATEGORIES.filter((name) => given.includes(name))
      .map((name) => `${given.filter((category) => category === name).length} ${name}`);
    document.getElementById("summary").textContent =
      `${seeds}: ${this.sorts ? "no credit" : "different answers"} on ${count.toLocaleString("en")} ` +
      `of ${this.set.total.toLocaleString("en")} questions. These are a seeded sample of ${rows.length}.` +
      (tally.length ? ` Sorted so far: ${tally.join(", ")}.` : "");
  }

  card(row) {
    const question = this.set.questions[row];
    return make(
      "div", { className: "card" },
      make("p", { className: "question", title: question.id }, question.question),
      line("References", question.references),
      make("div", { className: "replies" }, ...this.runs.map((run) => this.reply(run, row))),
      this.sorts && this.categoryMenu(row),
    );
  }

  reply(run, row) {
    const reply = run.replies[row];
    const sure = reply.confidence === undefined ? "" : ` (${Math.round(100 * reply.confidence)}%)`;
    const answer = make("b", { className: reply.credit > 0 ? "right" : "wrong" },
      `${reply.credit > 0 ? "✓" : "✗"} ${reply.answer ?? ""}`);
    return make(
      "div", {},
      thumbnail(this.set.thumbnails[this.set.questions[row].image], this.fields.attention.checked && reply.attention),
      make("p", { title: `Credit ${reply.credit}` }, `${run.label}: `, answer, sure),
      line("Choice", reply.choice),
      line("Because", reply.explanation),
      line("Checks", reply.extracted_concept),
      line("Concepts", reply.concepts),
    );
  }

  // By what was said too, so that a new model's errors start unsorted.
  key(row) {
    const [run] = this.runs;
    const names = [study, this.set.title, run.label, this.set.questions[row].id, run.replies[row].answer];
    return `vqalab ${JSON.stringify(names)}`;
  }

  category(row) {
    return localStorage.getItem(this.key(row)) ?? "";
  }

  categoryMenu(row) {
    const options = CATEGORIES.map((name) => new Option(name));
    const menu = make("select", { ariaLabel: "Kind of error" }, new Option("kind of error…", ""), ...options);
    menu.value = this.category(row);
    menu.onchange = () => {
      localStorage.setItem(this.key(row), menu.value);
      this.summarise();
    };
    return menu;
  }

  export() {
    const asked = ["id", "question_type", "question", "references"];
    const said = ["answer", "credit", "explanation"];
    const header = [...asked, ...this.runs.flatMap((run) => said.map((name) => `${run.label}: ${name}`))];
    const rows = this.list.rows.map((row) => [
      ...asked.map((name) => this.set.questions[row][name]),
      ...this.runs.flatMap((run) => said.map((name) => run.replies[row][name])),
      ...(this.sorts ? [this.category(row)] : []),
    ]);
    const lines = [this.sorts ? [...header, "category"] : header, ...rows];
    const text = lines.map((fields) => `${fields.map(csvField).join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    make("a", { href, download: `${study}-${this.sorts ? "errors" : "disagreements"}.csv` }).click();
  }
}

if (sets.length) new Browser(document.getElementById("controls"));
