"""What a model behind an API is asked, and how its replies are read and kept."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.lab import accuracies
from tests.models.api.conftest import QUESTIONS
from tests.models.api.stand_in import completion
from vqalab import InputError
from vqalab.api.studies import gc
from vqalab.data.image_decoding import decode_image, image_id
from vqalab.data.image_refs import ImageRef
from vqalab.models.api import reply_store
from vqalab.models.api.messages import data_url
from vqalab.store.files import File


def predictions(plan):
    tested = next(part for part in plan.cells[0].scored if part.name == "test")
    return plan.cache.artefact(tested.predictions).table("predictions").to_pylist()


def test_each_question_is_asked_once_with_its_image_whatever_the_seeds(lab, server):
    results = lab.results("seeds=[0, 1]", "model.system=Be brief.")
    assert list(accuracies(results).values()) == [100, 100] and len(server.asked) == QUESTIONS
    asked = server.asked[0]
    image = {"url": f"data:image/png;base64,{base64.b64encode(asked.image).decode()}"}
    text = f"{asked.question}\nAnswer the question using a single word or phrase."
    content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": text}]
    assert asked.body == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": content},
        ],
        "max_completion_tokens": 2048,
        "temperature": 0,
    }
    assert asked.path == "/v1/chat/completions" and "Authorization" not in asked.headers
    assert any("the replies are those of 'm-2027' on 20" in note for note in results.notes)


def test_a_sweep_leaves_room_for_thinking_unless_it_names_a_limit(lab, server):
    sweep = "[{strategy: temperature}, {strategy: greedy, max_tokens: 7}]"
    results = lab.results(f"decode.q-a={sweep}")
    limits = {(a.body["temperature"], a.body["max_completion_tokens"]) for a in server.asked}
    assert limits == {(1, 2048), (0, 7)}
    assert {row["setting"] for row in results.sweeps} == {"temperature=1", "greedy max_tokens=7"}


def test_only_a_request_that_differs_is_sent(lab, server, monkeypatch):
    monkeypatch.setattr(reply_store, "_REPLIES_PER_FILE", 3)
    lab.keep("data.limit=4")
    assert 0 < len(server.asked) < QUESTIONS
    lab.keep()
    assert len(server.asked) == QUESTIONS
    for stage in lab.workspace.glob("stages/q-a/*/manifest.json"):
        stage.unlink()
    gc(lab.workspace, delete=True)
    changes = ["model.concurrency=2", "model.timeout=9", "model.key_variable=UNSET_KEY"]
    assert list(accuracies(lab.results(*changes)).values()) == [100]
    assert len(server.asked) == QUESTIONS
    for count, change in enumerate(["revision=2", "name=n", "request={verbosity: low}"], 2):
        lab.compute(f"model.{change}")
        assert len(server.asked) == count * QUESTIONS


def test_a_damaged_file_of_replies_is_named(lab, server):
    lab.compute("data.limit=4")
    (file := next(lab.workspace.glob("replies/*/*.json"))).write_bytes(b"{\xff")
    with pytest.raises(InputError, match=f"{file.name}: damaged"):
        lab.compute()


def test_choices_are_asked_for_by_letter_and_explanations_by_the_models_answer(lab, server, truth):
    extra = {"explanations": ["it is so"]}
    lab.save_rows(row | extra | {"choices": ["neither", row["answer"]]} for row in lab.rows())
    lab.add("score: {metrics: [rouge_l], tokenizer: none, explanations: all}")

    def respond(asked):
        if f"A. neither\nB. {truth(asked)['answer']}\n" in asked.text:
            return completion("B" if truth(asked)["split"] == "test" else "Hard to say.")
        return completion("it is\nso" if "The answer is: wrong\n" in asked.text else "wrong")

    server.respond = respond
    records = lab.results("model.tasks=[q-a, qa-e]").records
    scores = {r["split"]: r["metrics"] for r in records}
    assert [scores["test"][name] for name in ("multiple_choice", "rouge_l")] == [100, 100]
    assert scores["val"]["multiple_choice"] == 0 and len(server.asked) == 3 * QUESTIONS

    server.respond = lambda asked: completion("Red, because it is so")
    row = predictions(lab.compute("model.tasks=q-ae"))[0]
    assert (row["answer"], row["explanation"]) == ("red", "it is so") and row["choice"]
    assert len(server.asked) == 4 * QUESTIONS  # The letters were kept.


@pytest.mark.parametrize(
    ("reply", "answer", "note"),
    [
        (completion("<think>Hm.</think> Red"), "red", "began with thinking"),
        (completion("Red", reasoning="Hm."), "red", "began with thinking"),
        (completion([{"type": "thinking"}, {"type": "text", "text": "Red"}]), "red", "began with"),
        (completion("<|begin_of_box|>Red<|end_of_box|>"), "red", "held special tokens"),
        (completion("Red and", "length"), "red and", "reached the decoder's max_tokens"),
        (completion(None, "length"), "", "ended while the model was still thinking"),
        (completion(None, refusal="I cannot."), "", "were refused by the model"),
    ],
)
def test_what_is_taken_off_a_reply_is_counted(lab, server, reply, answer, note):
    server.respond = lambda _: reply
    assert any(f"16 of 16 {note}" in line for line in lab.results().notes)
    assert {row["answer"] for row in predictions(lab.plan())} == {answer}


def test_sampling_has_a_seed_for_each_question_and_the_users_fields_come_last(lab, server):
    lab.add("seeds: [0, 1]\ndecode: {q-a: {strategy: nucleus, p: 0.8, temperature: 0.5}}")
    lab.compute("model.request={max_completion_tokens: null, max_tokens: 5}")
    assert len({asked.body.pop("seed") for asked in server.asked}) == 2 * QUESTIONS
    fields = {k: v for k, v in server.asked[0].body.items() if k not in ("model", "messages")}
    assert fields == {"temperature": 0.5, "top_p": 0.8, "max_tokens": 5}


def test_a_blind_model_gets_no_image_but_its_shots_and_columns(lab, server):
    lab.save_rows(row | {"hint": f"see {row['id']}"} for row in lab.rows())
    server.respond = lambda _: completion("yes")
    lab.compute("model.test_image=none", "model.shots=2", "model.prompts.q-a='{question} {hint}'")
    assert len(server.asked) == QUESTIONS
    for asked in server.asked:
        assert asked.image is None and asked.text.count("Answer: ") == 2 and " see " in asked.text


@pytest.mark.parametrize(
    ("mode", "name", "orientation", "longest_side", "is_as_it_is"),
    [
        ("RGB", "a.jpg", 1, None, True),
        ("L", "a.png", 1, 40, True),
        ("RGB", "a.png", 6, None, False),
        ("RGBA", "a.png", 1, None, False),
        ("I;16", "a.png", 1, None, False),
        ("RGB", "a.tiff", 1, None, False),
        ("RGB", "a.png", 1, 20, False),
    ],
)
def test_a_server_gets_the_pixels_that_local_models_do(
    tmp_path, mode, name, orientation, longest_side, is_as_it_is
):
    (exif := Image.Exif())[0x0112] = orientation
    noise = Image.frombytes(mode, (40, 20), np.random.default_rng(0).bytes(40 * 20 * 4))
    noise.save(path := tmp_path / name, exif=exif)
    image = ImageRef(File(str(path)), image_id(path.read_bytes(), name))
    heading, content = data_url(image, longest_side).split(",")
    sent = Image.open(io.BytesIO(content := base64.b64decode(content)))
    assert heading == f"data:{sent.get_format_mimetype()};base64"
    assert (content == path.read_bytes()) == is_as_it_is and sent.getexif().get(0x0112, 1) == 1
    if longest_side == 20:
        assert sent.size == (20, 10)
    else:
        assert np.array_equal(sent.convert("RGB"), decode_image(path.read_bytes(), name))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.url=localhost:8000", "model.url: expected an address such as"),
        ("model.url=http://127.0.0.1:port/v1", "model.url: expected an address such as"),
        ("model.url=http://me:sk-secret@127.0.0.1/v1", "cannot hold @"),
        ("model.url=http://127.0.0.1/v1?key=sk-secret", "cannot hold @"),
        ("model.key_variable=sk-secret", "expected a name in capitals"),
        ("model.api_key=sk-secret", "unknown key"),
        ("model.request.api_key=sk-secret", "cannot hold 'api_key'"),
        ("model.request.stream=true", "'stream' is set by vqalab"),
        ("model.tasks=qa-e", "expected q-a, "),
        ("decode.q-a=beam", "cannot be asked for strategy beam"),
        ("train.lr=0.1", "has no effect"),
    ],
)
def test_wrong_settings_are_refused_without_a_request_or_a_quoted_key(lab, server, change, message):
    lab.add(change.replace("=", ": ", 1))
    with pytest.raises(InputError, match=message) as raised:
        lab.plan()
    assert "sk-secret" not in str(raised.value) and not server.asked


def test_a_hosted_model_is_marked_on_public_questions_as_a_local_one_is(lab, server):
    model = lab.plan().cells[0].model
    assert "m may have been trained" in model.caveat("aokvqa") and not model.caveat("table")
