const { format, page, scale, shortcomings, questions, images } = data;
let rater, responses, position;

const option = (text, properties) => make("label", {}, make("input", properties), make("bdi", {}, text));
const storageKey = () => `vqalab ratings ${page} ${rater.toLowerCase()}`;

const lacksReason = (rating) => rating?.justifies?.endsWith("no") && !rating.shortcomings.length;

function isFinished(question) {
  const response = responses[question.id];
  if (!response) return false;
  const ratings = question.explanations.map(({ id }) => response.ratings[id]);
  return response.answer !== question.right || ratings.every((rating) => rating?.justifies && !lacksReason(rating));
}

function update() {
  withStorage((storage) => storage.setItem(storageKey(), JSON.stringify(responses)));
  const finished = questions.filter(isFinished).length;
  element("back").disabled = position === 0;
  element("next").disabled = position === questions.length - 1 || !isFinished(questions[position]);
  element("save").disabled = finished === 0;
  element("progress").textContent =
    `Question ${position + 1} of ${questions.length}. ` +
    (finished === questions.length ? "All are done; please save your ratings." : `${finished} done.`);
}

function answerBox(question, response) {
  const options = question.options.map((text, n) =>
    option(text, { type: "radio", name: "answer", value: n, checked: response?.answer === n, disabled: !!response }),
  );
  const box = make("fieldset", { id: "answer" }, make("legend", {}, "What is the right answer?"), ...options);
  if (!response) {
    const confirm = make("button", { type: "button", disabled: true }, "Confirm");
    box.onchange = () => (confirm.disabled = false);
    confirm.onclick = () => {
      responses[question.id] = { answer: Number(box.querySelector(":checked").value), ratings: {} };
      show();
      (element("question").querySelector(".rating input") ?? element("next")).focus({ preventScroll: true });
    };
    box.append(confirm);
  }
  return box;
}

function ratingBox({ id, answer, text }, ratings) {
  const hint = make("p", { className: "warning", hidden: !lacksReason(ratings[id]) }, "Please mark what is wrong with it.");
  const verdicts = scale.map((value) =>
    option(value[0].toUpperCase() + value.slice(1), { type: "radio", name: id, value, checked: ratings[id]?.justifies === value }),
  );
  const faults = shortcomings.map(([value, title]) =>
    option(title, { type: "checkbox", value, checked: !!ratings[id]?.shortcomings.includes(value) }),
  );
  const box = make(
    "fieldset", { className: "rating" },
    make("legend", {}, "Does this justify the answer “", make("bdi", {}, answer), "”?"),
    make("p", { className: "explanation", dir: "auto" }, text || "(No explanation was given.)"),
    make("p", {}, ...verdicts),
    make("p", { className: "shortcomings" }, ...faults),
    hint,
  );
  box.onchange = () => {
    const checked = (type) => [...box.querySelectorAll(`[type=${type}]:checked`)].map((input) => input.value);
    ratings[id] = { justifies: checked("radio")[0], shortcomings: checked("checkbox") };
    hint.hidden = !lacksReason(ratings[id]);
    update();
  };
  return box;
}

function show() {
  const question = questions[position];
  const response = responses[question.id];
  const side = make("div", {}, make("h2", { dir: "auto" }, question.text), answerBox(question, response));
  if (response?.answer === question.right) {
    side.append(...question.explanations.map((explanation) => ratingBox(explanation, response.ratings)));
  } else if (response) {
    const right = question.options[question.right];
    side.append(make("p", { className: "warning" }, `The dataset's answer is “${right}”, so this question is skipped.`));
  }
  const image = make("img", { src: `data:image/jpeg;base64,${images[question.image]}`, alt: "The question's image" });
  element("question").replaceChildren(image, side);
  update();
}

function go(to) {
  position = to;
  show();
  scrollTo(0, 0);
}

element("start").onsubmit = (event) => {
  event.preventDefault();
  rater = event.target.elements.rater.value.trim();
  responses = withStorage((storage) => JSON.parse(storage.getItem(storageKey()))) ?? {};
  event.target.hidden = true;
  element("instructions").open = false;
  element("work").hidden = false;
  const open = questions.findIndex((question) => !isFinished(question));
  go(open < 0 ? questions.length - 1 : open);
};
element("back").onclick = () => go(position - 1);
element("next").onclick = () => go(position + 1);
element("save").onclick = () => {
  const finished = questions.filter(isFinished).map(({ id }) => [id, responses[id]]);
  const text = JSON.stringify({ format, page, rater, responses: Object.fromEntries(finished) }, null, 1);
  download(`ratings-${rater.replace(/[^\p{L}\p{N}]+/gu, "-")}.json`, text, "application/json");
};
