"""Studies that vary the prompts of a tiny chat model."""

import re

import pytest
import torch
import transformers
from PIL import Image

import vqalab
from tests import tiny_backbones as tiny
from tests.lab import computed, trained
from vqalab import InputError
from vqalab.data.text import clean_answer
from vqalab.models.prompting.replies import ONLY_THOUGHT, SPECIAL_TOKENS, THOUGHT
from vqalab.models.umae import generation
from vqalab.models.umae.prompts import Prompter

STUDY = """\
name: tiny
data: {format: table, path: data/questions.jsonl}
model: {family: umae, backbone: ./qwen, image_size: 56, finetune: none, tasks: [q-a]}
train: {precision: float32}
resources: {gpus: 0}
"""
HINTED = 'model.prompts.q-a="{hint} {question}"'


@pytest.fixture
def chat(lab):
    """Return a lab with 8 questions in each split, which have choices and a hint."""
    tiny.write_qwen(lab.folder / "qwen")
    rows = lab.rows()[:8] + lab.rows()[320:328] + lab.rows()[384:392]
    for number, row in enumerate(rows):
        row |= {"choices": ["cake", row["answer"], "tea"], "Hint": f"hint {number}"}
    lab.save_rows(rows)
    lab.study.write_text(STUDY)
    return lab


@pytest.fixture
def asked(monkeypatch):
    """Return a list that gets the text of every prompt."""
    texts, prompt = [], Prompter.prompt

    def recording(prompter, *arguments):
        result = prompt(prompter, *arguments)
        texts.append(prompter._network.detokenize([t for t in result.tokens if t >= 0]))
        return result

    monkeypatch.setattr(Prompter, "prompt", recording)
    return texts


def always_replying(monkeypatch, lab, text):
    """Make the decoder give this text, so that a test can check what becomes of it."""
    tokens = transformers.AutoTokenizer.from_pretrained(lab.folder / "qwen").encode(text)
    decode = generation.decode

    def replaced(*arguments):
        results = decode(*arguments)
        return [[[best._replace(tokens=tokens)] for best, *_ in result] for result in results]

    monkeypatch.setattr(generation, "decode", replaced)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_a_chat_models_defaults_are_generate_with_the_usual_instruction(chat, system):
    saved = chat.results(*[f"model.system={system}"] * bool(system)).predictions("umae").to_pylist()
    processor = transformers.AutoProcessor.from_pretrained(chat.folder / "qwen")
    model = transformers.AutoModelForImageTextToText.from_pretrained(chat.folder / "qwen")
    rows = {row["id"]: row for row in chat.rows()}
    for prediction in saved[:3]:
        row = rows[prediction["id"]]
        text = f"{row['question']}\nAnswer the question using a single word or phrase."
        turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
        if system:
            turns.insert(0, {"role": "system", "content": [{"type": "text", "text": system}]})
        image = Image.open(chat.folder / "data" / row["image"]).resize((56, 56), Image.BICUBIC)
        prompt = processor.apply_chat_template(turns, add_generation_prompt=True)
        inputs = processor(text=prompt, images=image, return_tensors="pt")
        with torch.no_grad():
            output = model.generate(**inputs, max_new_tokens=32, do_sample=False)
        reply = processor.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        assert prediction["answer"] == clean_answer(" ".join(reply.split()))


def test_a_letter_picks_its_choice_after_the_thinking(chat, asked, monkeypatch):
    always_replying(monkeypatch, chat, "<think>A or C?</think> B<|vision_end|>")
    results = chat.results()
    row = chat.rows()[-1]
    assert (
        f"{row['question']}\nA. cake\nB. {row['answer']}\nC. tea\n"
        "Answer with the option's letter from the given choices directly."
    ) in asked
    record = next(record for record in results.records if record["split"] == "test")
    assert record["metrics"]["multiple_choice"] == 100
    assert record["protocol"]["choice_mapping"] == "letter"
    for warning in (THOUGHT, SPECIAL_TOKENS):
        assert any(f"8 of 8 {warning}" in note for note in results.notes)


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ("<think>A or C?", f"8 of 8 {ONLY_THOUGHT}"),
        ("I see a large red star here", "A typical answer has 7 words and a typical reference 1"),
    ],
)
def test_a_reply_without_a_letter_is_wrong_and_the_report_says_why(chat, monkeypatch, reply, note):
    always_replying(monkeypatch, chat, reply)
    results = chat.results()
    assert {record["metrics"]["multiple_choice"] for record in results.records} == {0}
    assert any("8 of 8 named none of the choices" in text for text in results.notes)
    assert any(note in text for text in results.notes)


def test_a_column_reaches_the_prompt_and_only_its_rows_depend_on_it(chat, asked):
    chat.add('variants: {plain: {}, hinted: {model.prompts.q-a: "{hint} {question}"}}')
    chat.add("ensembles: {both: {members: [plain, hinted], combine: mean}}")
    results, rows = chat.results(), chat.rows()
    assert f"hint 23 {rows[23]['question']}" in asked
    assert len(results.predictions("both")) == 8
    chat.save_rows([*rows[:23], rows[23] | {"Hint": "another"}])
    assert computed(chat.compute())["q-a"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (['model.prompts.q-a="{hnit} {question}"'], "{hnit}, which is no column; .*hint"),
        (['model.prompts.q-a="{gold} {question}"'], "tell the model about the answer"),
        ([HINTED, "data={format: shapes, scenes: 60}"], "only a table has further columns"),
        (["model.backbone=./blip", "model.system=Hello"], "has no chat template"),
        (["model.shots=9"], "train has only 8 questions"),
    ],
)
def test_a_prompt_that_cannot_be_filled_in_is_refused_by_the_plan(chat, overrides, message):
    chat.save_rows([row | {"gold": row["answer"]} for row in chat.rows()])
    with pytest.raises(InputError, match=message):
        chat.plan(*overrides)


def test_shots_come_from_train_by_the_seed(chat, asked):
    chat.save_rows([row | {"question": f"What is {n}?"} for n, row in enumerate(chat.rows())])
    chat.compute("model.shots=2", "seeds=[0, 1, 2]", "decode={q-a: {max_tokens: 1}}")
    shown = {tuple(map(int, re.findall(r"Question: What is (\d+)", text))) for text in asked}
    assert len(shown) == 3 and all(len(pair) == 2 and max(pair) < 8 for pair in shown)


def test_a_finetuned_model_learns_to_choose_by_letter(chat):
    tuned = ("model.finetune=full", "model.choice=letter", "train={epochs: 15, lr: 1e-2}")
    plan = chat.compute(*tuned, "train.precision=float32")
    assert trained(plan, "umae").facts["instances"] == 8 + 8
    records = chat.results(*tuned, "train.precision=float32").records
    assert min(record["metrics"]["multiple_choice"] for record in records) > 70


def test_a_served_model_takes_its_columns_from_the_request(chat):
    overrides = (HINTED, "model.system=Be brief.", "model.shots=1")
    saved = chat.results(*overrides).predictions("umae").to_pylist()[0]
    bundle = chat.folder / "bundle"
    vqalab.export(chat.study, "umae", bundle, set=overrides, workspace=chat.workspace)
    model, row = vqalab.load(bundle), next(row for row in chat.rows() if row["id"] == saved["id"])
    question = chat.folder / "data" / row["image"], row["question"]
    reply = model.ask(*question, row["choices"], columns={"Hint": row["Hint"]})
    assert (reply["answer"], reply.get("choice")) == (saved["answer"], saved["choice"])
    assert "gave no 'hint'" in model.ask(*question)["notes"][0]


def test_a_bundle_gets_a_tables_choices_and_columns(chat, asked):
    overrides = (HINTED, 'model.prompts.letter="{hint} {question}\\n{choices}"')
    saved = chat.results(*overrides).predictions("umae")
    bundle, table = chat.folder / "bundle", chat.folder / "data" / "questions.jsonl"
    vqalab.export(chat.study, "umae", bundle, set=overrides, workspace=chat.workspace)
    asked.clear()
    answers = vqalab.predict(bundle, table, split="test", progress=False).sort_by("id")
    assert answers["answer"] == saved["answer"]
    assert answers["choice"] == saved["choice"].fill_null("")
    assert any("hint 23" in text and "A. cake" in text for text in asked)
    as_row = chat.results(f"model={{family: bundle, path: {bundle}}}", "train=null")
    assert as_row.predictions("bundle")["answer"] == saved["answer"]
    chat.save_rows([{"image": row["image"], "question": "Why?"} for row in chat.rows()])
    with pytest.raises(InputError, match=r"a prompt holds \{hint\}, which is no column"):
        vqalab.predict(bundle, table)
