"use strict";
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const CANVAS_WIDTH = 480;
let imageFile = null;

// Text only ever becomes a text node, so nothing that a user or a model says is markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

async function call(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, {...options, headers: key ? {Authorization: `Bearer ${key}`} : {}});
  if (response.ok) return response.json();
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Error("Enter this server's API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server is busy or restarting (${response.status}).`);
}

async function listModels() {
  try {
    const {data} = await call("v1/models");
    const boxes = data.map(({id, label, seed}) => {
      const box = Object.assign(element("input"), {type: "checkbox", value: id, checked: true});
      box.dataset.title = `${id} · ${label}, seed ${seed}`;
      return element("label", "", box, ` ${id}`);
    });
    byId("models").replaceChildren(element("legend", "", "Models"), ...boxes);
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error.message;
  }
}

function chooseImage(file) {
  if (!file) return;
  imageFile = file;
  const preview = byId("preview");
  URL.revokeObjectURL(preview.src);
  Object.assign(preview, {src: URL.createObjectURL(file), hidden: false});
  byId("hint").hidden = true;
  byId("problem").textContent = "";
  byId("replies").replaceChildren();
  byId("question").focus();
}

// Draws the image, darkened where the model did not attend to it.
function overlay(attention, image) {
  const side = attention.length, weights = attention.flat(), highest = Math.max(...weights);
  const shade = Object.assign(element("canvas"), {width: side, height: side});
  const pixels = new ImageData(side, side);
  weights.forEach((weight, n) => { pixels.data[4 * n + 3] = 190 * (1 - Math.sqrt(weight / highest)); });
  shade.getContext("2d").putImageData(pixels, 0, 0);
  const height = Math.min(CANVAS_WIDTH * image.height / image.width, 2 * CANVAS_WIDTH);
  const canvas = Object.assign(element("canvas"), {width: CANVAS_WIDTH, height});
  for (const layer of [image, shade]) canvas.getContext("2d").drawImage(layer, 0, 0, CANVAS_WIDTH, height);
  return element("figure", "", canvas, element("figcaption", "", "Attention: bright where it looked"));
}

function facts(reply) {
  const formatList = (items, show) => items?.map(show).join(", ");
  const rows = {
    Choice: reply.choice,
    Perplexity: formatList(reply.perplexities, ({choice, perplexity}) => `${choice} (${perplexity.toPrecision(3)})`),
    Otherwise: formatList(reply.alternatives.slice(0, 3), ({answer, confidence}) => `${answer} (${percent(confidence)})`),
    Route: reply.route,
    Checks: reply.extracted_concept,
    Cluster: reply.cluster?.answers.join(", "),
    Concepts: formatList(reply.concepts, ({concept, probability}) => `${concept} (${percent(probability)})`),
    Objects: reply.objects?.join(", "),
    Note: reply.notes?.join("; "),
  };
  const shown = Object.entries(rows).filter(([, value]) => value);
  return element("dl", "", ...shown.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
}

function contents(title, reply, image) {
  const confidence = reply.confidence === undefined ? null : element("small", "", percent(reply.confidence));
  return [
    element("h2", "", title),
    element("p", "answer", element("span", "", reply.answer), confidence),
    reply.explanation && element("p", "explanation", reply.explanation),
    facts(reply),
    reply.attention && image && overlay(reply.attention, image),
    ...(reply.members ?? []).map((member) => element("article", "", ...contents(member.name, member, image))),
  ].filter(Boolean);
}

async function ask(event) {
  event.preventDefault();
  if (!byId("models").querySelector("input")) await listModels();
  const boxes = [...byId("models").querySelectorAll("input:checked")];
  const problem = !imageFile ? "Choose a picture first." : boxes.length ? "" : "Tick a model.";
  if (byId("models").querySelector("input")) byId("problem").textContent = problem;
  if (problem) return;
  const body = new FormData();
  body.append("image", imageFile);
  body.append("question", byId("question").value);
  const choices = byId("choices").value.split("|").map((text) => text.trim()).filter(Boolean);
  if (choices.length) body.append("choices", JSON.stringify(choices));
  // The server reads formats that a browser may not.
  const bitmap = createImageBitmap(imageFile).catch(() => null);
  byId("replies").replaceChildren(...boxes.map(({value, dataset: {title}}) => {
    const card = element("article", "", element("h2", "", title), element("p", "", "Thinking…"));
    call(`v1/models/${value}/answer`, {method: "POST", body})
      .then(async (reply) => card.replaceChildren(...contents(title, reply, await bitmap)))
      .catch((error) => card.replaceChildren(element("h2", "", title), element("p", "error", error.message)));
    return card;
  }));
}

byId("form").addEventListener("submit", ask);
byId("key").addEventListener("change", listModels);
byId("file").addEventListener("change", (event) => chooseImage(event.target.files[0]));
document.addEventListener("paste", (event) => chooseImage(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") chooseImage(event.dataTransfer.files[0]);
  });
}
listModels();
