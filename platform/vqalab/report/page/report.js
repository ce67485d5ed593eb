const CATEGORIES = ["knowledge", "visual", "semantic", "metric", "dataset"];
const ASKED = ["id", "question_type", "question", "references"];
const SAID = ["answer", "credit", "explanation"];
const PAGE_SIZE = 12;

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    const source = button.nextElementSibling;
    source.select();
    try {
      await navigator.clipboard.writeText(source.value);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected; copy it with your keyboard";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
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

// A spreadsheet would run text that looks like a formula, which a signed number does not.
function csvField(value) {
  const text = String(value ?? "");
  const isFormula = /^[=+\-@\t\r]/.test(text) && !/^[+-](\d+\.?\d*|\.\d+)$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function saveCsv(name, lines) {
  const text = lines.map((fields) => `${fields.map(csvField).join(",")}\r\n`).join("");
  download(`${data.study}-${name}.csv`, `\ufeff${text}`, "text/csv");
}

const pick = (object, names) => names.map((name) => object[name]);

// A run's sorted errors are kept whole, by question id, so they outlast this page's sample.
const unstored = {};
function sortedErrors(runKey) {
  const stored = unstored[runKey] ?? withStorage((storage) => storage.getItem(`vqalab errors ${runKey}`));
  return new Map(JSON.parse(stored ?? "[]"));
}

function sortError(runKey, question, reply, category) {
  const errors = sortedErrors(runKey);
  if (category) errors.set(question.id, { fields: [...pick(question, ASKED), ...pick(reply, SAID)], category });
  else errors.delete(question.id);
  unstored[runKey] = JSON.stringify([...errors]);
  withStorage((storage) => {
    storage.setItem(`vqalab errors ${runKey}`, unstored[runKey]);
    delete unstored[runKey];
  });
}

const allSortedErrors = () =>
  data.runs.flatMap(([key, ...names]) =>
    [...sortedErrors(key).values()].map(({ fields, category }) => [...names, ...fields, category]));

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

function replyColumn(label, reply, image) {
  const [className, mark] = reply.credit >= 1 ? ["right", "✓"] : reply.credit > 0 ? ["partly", "◐"] : ["wrong", "✗"];
  const sure = reply.confidence !== undefined && ` (${Math.round(100 * reply.confidence)}%)`;
  return make(
    "div", {},
    thumbnail(image, reply.attention),
    make("p", {}, make("b", { className }, `${mark} ${reply.answer ?? ""}`), sure),
    className === "partly" && line("Partly right:", `credit ${reply.credit}`),
    make("p", { className: "notes" }, label),
    line("Said", reply.said),
    line("Choice", reply.choice),
    line("Because", reply.explanation),
    line("Checks", reply.extracted_concept),
    line("Concepts", reply.concepts),
  );
}

class Examples {
  constructor(fields) {
    this.fields = fields;
    fields.set.append(...data.sets.map((set, n) => new Option(set.title, n)));
    element("set-label").hidden = data.sets.length === 1;
    fields.set.onchange = () => this.openSet();
    fields.first.onchange = fields.second.onchange = () => this.show();
    element("more").onclick = () => this.addCards();
    element("export-examples").onclick = () => this.export();
    element("export-sorted").onclick = () =>
      saveCsv("sorted-errors", [["label", "seed", "dataset", ...ASKED, ...SAID, "category"], ...allSortedErrors()]);
    this.openSet();
  }

  openSet() {
    const { set, first, second } = this.fields;
    this.set = data.sets[set.value];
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
    this.showsErrors = numbers.length === 1;
    element("cards").style.setProperty("--card", this.showsErrors ? "14rem" : "19rem");
    element("cards").replaceChildren();
    this.addCards();
  }

  addCards() {
    const cards = element("cards");
    const start = cards.children.length;
    cards.append(...this.list.rows.slice(start, start + PAGE_SIZE).map((row) => this.card(row)));
    element("more").hidden = cards.children.length === this.list.rows.length;
    this.summarise();
  }

  summarise() {
    const { count, rows } = this.list;
    const seeds = this.runs.map((run) => `${run.label} at seed ${run.seed}`).join(" and ");
    const sorted = this.showsErrors ? [...sortedErrors(this.runs[0].key).values()] : [];
    const tally = Object.entries(Object.groupBy(sorted, (error) => error.category))
      .map(([category, errors]) => `${errors.length} ${category}`);
    element("summary").textContent =
      `${seeds}: ${this.showsErrors ? "no credit" : "different answers"} on ${count.toLocaleString("en")} ` +
      `of ${this.set.total.toLocaleString("en")} questions.` +
      (rows.length < count ? ` These are a seeded sample of ${rows.length}.` : "") +
      (tally.length ? ` Sorted so far: ${tally.join(", ")}.` : "");
    element("export-sorted").hidden = allSortedErrors().length === 0;
  }

  card(row) {
    const question = this.set.questions[row];
    const image = this.set.thumbnails[question.image];
    return make(
      "div", { className: "card" },
      make("p", { className: "question", title: question.id }, question.question),
      line("Choices", question.choices),
      line("References", question.references),
      this.runs.some((run) => run.replies[row].explanation) && line("Reference explanation", question.reference_explanation),
      make("div", { className: "replies" }, ...this.runs.map((run) => replyColumn(run.label, run.replies[row], image))),
      this.showsErrors && this.categoryMenu(row),
    );
  }

  category(row) {
    return sortedErrors(this.runs[0].key).get(this.set.questions[row].id)?.category ?? "";
  }

  categoryMenu(row) {
    const [run] = this.runs;
    const options = [new Option("kind of error…", ""), ...CATEGORIES.map((name) => new Option(name))];
    const menu = make("select", { ariaLabel: "Kind of error", autocomplete: "off" }, ...options);
    menu.value = this.category(row);
    menu.onchange = () => {
      sortError(run.key, this.set.questions[row], run.replies[row], menu.value);
      this.summarise();
    };
    return menu;
  }

  export() {
    const header = [...ASKED, ...this.runs.flatMap((run) => SAID.map((name) => `${run.label}: ${name}`))];
    const rows = this.list.rows.map((row) => [
      ...pick(this.set.questions[row], ASKED),
      ...this.runs.flatMap((run) => pick(run.replies[row], SAID)),
      ...(this.showsErrors ? [this.category(row)] : []),
    ]);
    if (this.showsErrors) saveCsv("errors", [[...header, "category"], ...rows]);
    else saveCsv("disagreements", [header, ...rows]);
  }
}

if (data.sets.length) new Examples(element("controls").elements);
