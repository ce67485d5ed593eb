"use strict";
const byId = (id) => document.getElementById(id);
const percent = (share) => share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");
const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
const LIMITS = JSON.parse(document.body.dataset.limits);
// A model on a CPU may take minutes, so each action first lists the models, which takes no time.
const LIST_SECONDS = 15, ANSWER_SECONDS = 300;
const IMAGE_SIGNATURE = /^(\xff\xd8|\x89PNG|RIFF|....ftyp|BM|GIF8|II|MM)/s;

let image = null; // The chosen file. Once it is read, also its `bytes` and the server's `preview`.
let action = new AbortController();

// Text only ever becomes a text node, so nothing that a user or a model says is markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// Runs what the user asked for in place of whatever is still running, and shows why it failed.
async function act(steps) {
  action.abort();
  const {signal} = action = new AbortController();
  byId("problem").textContent = "";
  byId("replies").replaceChildren();
  try {
    await steps(signal);
  } catch (error) {
    if (signal.aborted) return;
    action.abort();
    byId("replies").replaceChildren();
    byId("problem").textContent = error.message;
    byId("problem").scrollIntoView({block: "nearest"});
  }
}

// Returns the response's JSON or image, or throws an error whose message is for the user.
async function call(path, signal, body) {
  const key = byId("key").value.trim(), seconds = body ? ANSWER_SECONDS : LIST_SECONDS;
  if (/[^ -\xff]/.test(key)) throw new Error("The API key is wrong."); // No header could hold it.
  let response, content;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      body,
      headers: key ? {Authorization: `Bearer ${key}`} : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(1000 * seconds)]),
    });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    content = await (isJson ? response.json() : response.blob());
  } catch (error) {
    const cause = error.name === "TimeoutError" ? `: it gave no reply in ${seconds} seconds` : "";
    throw new Error(`The server cannot be reached${cause}. Check that it is running, and ask again.`);
  }
  if (response.ok) return content;
  if (response.status === 401) byId("key-field").hidden = false;
  if (response.status === 401 && !key) throw new Error("Enter this server's API key.");
  const cause = response.status === 413 ? "refuses a file of this size" : "is busy or restarting";
  const message = content.error?.message ?? `the server ${cause} (HTTP ${response.status})`;
  const concernsOneModel = response.status === 404 || response.status >= 500;
  throw Object.assign(new Error(sentence(message)), {concernsOneModel});
}

function describe({label, seed, split_seed, trained_on}) {
  const split = split_seed === null ? "" : `, split seed ${split_seed}`;
  const data = trained_on.length ? `trained on ${trained_on.join(", ")}` : "not trained by its study";
  return `${label}, seed ${seed}${split}; ${data}`;
}

async function listModels(signal) {
  const {data} = await call("v1/models", signal);
  const unticked = [...byId("models").querySelectorAll("input:not(:checked)")].map((box) => box.value);
  byId("models").replaceChildren(...data.map((model) => {
    const box = {type: "checkbox", value: model.id, checked: !unticked.includes(model.id)};
    return element("label", "", Object.assign(element("input"), box), model.id, element("small", "", describe(model)));
  }));
}

// Copies a file, so that editing it later changes nothing here, and refuses one that is too large.
async function readImage(file) {
  if (file.size > LIMITS.bytes) {
    const size = Math.ceil(10 * file.size / 2 ** 20) / 10;
    throw new Error(`${file.name} has ${size} MiB, and the limit is ${LIMITS.bytes / 2 ** 20} MiB.`);
  }
  const buffer = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Choose it again.`);
  });
  if (!IMAGE_SIGNATURE.test(String.fromCharCode(...new Uint8Array(buffer.slice(0, 8))))) {
    throw new Error(`${file.name} is not a ${LIMITS.formats} image.`);
  }
  // A format that the browser cannot read has no size here, and is left to the server.
  const bytes = new Blob([buffer]), probe = new Image();
  await new Promise((done) => Object.assign(probe, {onload: done, onerror: done, src: URL.createObjectURL(bytes)}));
  URL.revokeObjectURL(probe.src);
  const pixels = probe.naturalWidth * probe.naturalHeight;
  if (pixels > LIMITS.pixels) {
    throw new Error(`${file.name} has ${count(pixels)} pixels, and the limit is ${count(LIMITS.pixels)}.`);
  }
  return bytes;
}

// Brings the list of models and the preview up to date. The server draws the preview, since a
// browser may turn or colour a file otherwise than the models do.
async function refresh(signal) {
  const chosen = image;
  if (chosen) chosen.bytes ??= await readImage(chosen.file);
  await listModels(signal);
  if (!chosen) return;
  chosen.preview ??= await createImageBitmap(await call("preview", signal, chosen.bytes));
  signal.throwIfAborted();
  draw(byId("preview"), chosen.preview).hidden = false;
}

function chooseImage(file) {
  if (!file) return;
  image = {file};
  byId("file").value = ""; // Or else choosing the same file again would go unnoticed.
  byId("preview").hidden = true;
  byId("question").focus();
  act(refresh);
}

function draw(canvas, ...layers) {
  const {width, height} = layers[0], context = Object.assign(canvas, {width, height}).getContext("2d");
  for (const layer of layers) context.drawImage(layer, 0, 0, width, height);
  return canvas;
}

// Draws the image, darkened where the model did not attend to it.
function overlay(attention, preview) {
  const side = attention.length, weights = attention.flat(), highest = Math.max(...weights);
  const shade = Object.assign(element("canvas"), {width: side, height: side});
  const pixels = new ImageData(side, side);
  weights.forEach((weight, n) => { pixels.data[4 * n + 3] = 190 * (1 - Math.sqrt(weight / highest)); });
  shade.getContext("2d").putImageData(pixels, 0, 0);
  const caption = element("figcaption", "", "Attention: bright where it looked");
  return element("figure", "", draw(element("canvas"), preview, shade), caption);
}

function facts(reply) {
  const list = (items, show) => items?.map(show).join(", ");
  const withShare = (text, share) => share === undefined ? text : `${text}\u00a0(${percent(share)})`;
  const rows = {
    Perplexity: list(reply.perplexities, ({choice, perplexity}) => `${choice}\u00a0(${count(+perplexity.toPrecision(3))})`),
    "Free answer": reply.choice !== undefined && withShare(reply.answer, reply.confidence),
    Otherwise: list(reply.alternatives.slice(0, 3), ({answer, confidence}) => withShare(answer, confidence)),
    Explains: reply.explained !== (reply.choice ?? reply.answer) && reply.explained,
    Route: reply.route,
    Checks: reply.extracted_concept,
    Cluster: reply.cluster?.answers.join(", "),
    Concepts: list(reply.concepts, ({concept, probability}) => withShare(concept, probability)),
    Objects: reply.objects?.join(", "),
  };
  const shown = Object.entries(rows).filter(([, value]) => value);
  return element("dl", "", ...shown.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
}

const heading = (name, details) => element("h2", "", name, details && element("small", "", details));

function contents(reply, preview, notes = []) {
  // The confidence is that of the free answer, so it does not stand beside a choice.
  const confidence = reply.choice === undefined && reply.confidence !== undefined && percent(reply.confidence);
  const headline = element("span", "", (reply.choice ?? reply.answer) || "(no answer)");
  return [
    element("p", "answer", headline, confidence && element("small", "", confidence)),
    reply.explanation && element("p", "explanation", reply.explanation),
    ...[...notes, ...reply.notes ?? []].map((note) => element("p", "note", sentence(note))),
    facts(reply),
    reply.attention && overlay(reply.attention, preview),
    ...(reply.members ?? []).map((member) => {
      const title = heading(member.name, `member, seed ${reply.origin.member_seeds[member.name]}`);
      return element("article", "", title, ...contents(member, preview));
    }),
  ];
}

// Returns the question and its choices, or throws if the server would refuse them.
function readQuestion() {
  const question = byId("question").value.trim();
  const choices = byId("choices").value.split("|").map((text) => text.trim()).filter(Boolean);
  if (!question) throw new Error("Type a question first.");
  if ([...question].length > LIMITS.question) {
    throw new Error(`The question is longer than the limit of ${count(LIMITS.question)} characters.`);
  }
  if (choices.length > LIMITS.choices) {
    throw new Error(`There are ${count(choices.length)} choices, and the limit is ${LIMITS.choices}.`);
  }
  return {question, choices};
}

async function ask(signal) {
  if (!image) throw new Error("Choose an image first.");
  byId("replies").append(element("p", "", "Waiting for the server…"));
  await refresh(signal);
  const {file, bytes, preview} = image;
  // A browser refuses to read a file again once it has changed.
  const changed = await file.slice(0, 1).arrayBuffer().then(() => null, () =>
    `The file ${file.name} has changed, and this is about the image shown. Choose it again to use it as it is now`);
  signal.throwIfAborted();
  const names = [...byId("models").querySelectorAll("input:checked")].map((box) => box.value);
  if (!names.length) throw new Error("Tick a model first.");
  const {question, choices} = readQuestion(), body = new FormData();
  body.append("image", bytes);
  body.append("question", question);
  if (choices.length) body.append("choices", JSON.stringify(choices));

  async function fill(card, name) {
    const show = (details, ...parts) =>
      card.replaceChildren(heading(name, details), element("p", "question", question), ...parts.filter(Boolean));
    show(null, element("p", "", "Thinking…"));
    try {
      const reply = await call(`v1/models/${name}/answer`, signal, body);
      const unknown = reply.unknown_words &&
        `This answer may mean little, since no training question had these words: ${reply.unknown_words.join(", ")}`;
      show(describe(reply.origin), ...contents(reply, preview, [changed, unknown].filter(Boolean)));
    } catch (error) {
      if (!error.concernsOneModel) throw error;
      show(null, element("p", "error", error.message));
    }
  }

  const cards = names.map(() => element("article"));
  byId("replies").replaceChildren(...cards);
  byId("replies").scrollIntoView({block: "nearest"});
  await Promise.all(cards.map((card, index) => fill(card, names[index])));
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  act(ask);
});
for (const id of ["question", "choices"]) byId(id).addEventListener("input", () => byId("replies").replaceChildren());
byId("key").addEventListener("change", () => act(refresh));
byId("file").addEventListener("change", (event) => chooseImage(event.target.files[0]));
document.addEventListener("paste", (event) => chooseImage(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") chooseImage(event.dataTransfer.files[0]);
  });
}
act(refresh);
