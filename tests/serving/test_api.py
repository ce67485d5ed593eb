"""Tests the HTTP API and the page of one running server."""

import base64
import io
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import vqalab
from vqalab.serving.guard import MAX_BODY_BYTES
from vqalab.serving.openapi import Answer

QUESTION = "What color is the star?"


def to_base64(content):
    return base64.b64encode(content).decode()


def parse_rounded(text):
    """Parse JSON to three decimals, since another process may differ in the last digit."""
    return json.loads(text, parse_float=lambda number: round(float(number), 3))


def ask(url, model="both", **body):
    return requests.post(f"{url}/v1/models/{model}/answer", json=body, timeout=60)


@pytest.fixture
def image(scene):
    return to_base64(scene.read_bytes())


@pytest.mark.parametrize("name", ["both", "umae"])
def test_json_and_forms_get_the_reply_of_the_bundle_itself(url, bundles, scene, image, name):
    choices = ["red", "blue"]
    reply = ask(url, name, image=image, question=QUESTION, choices=choices)
    expected = {"model": name, "origin": reply.json()["origin"]}
    expected |= vqalab.load(bundles / name).ask(scene, QUESTION, choices)
    assert parse_rounded(reply.text) == parse_rounded(json.dumps(expected))
    for form_choices in (choices, json.dumps(choices)):
        fields = {"question": QUESTION, "choices": form_choices}
        files = {"image": scene.read_bytes()}
        form_reply = requests.post(f"{url}/v1/models/{name}/answer", fields, files=files)
        assert form_reply.text == reply.text
    assert Answer(**expected).model_dump(exclude_none=True) == expected
    bare = ask(url, name, image=f"data:image/png;base64,{image}", question=QUESTION, explain=False)
    assert bare.json()["answer"] == expected["answer"]
    assert "attention" not in bare.text and "explanation" not in bare.text


def test_a_bad_request_spoils_nothing_in_its_batch(url, bundles, scene, image):
    """Good requests are mixed with null questions, cut images and clients that disconnect."""
    files, model = sorted(scene.parent.iterdir())[:12], vqalab.load(bundles / "both")
    good = [{"image": to_base64(file.read_bytes()), "question": QUESTION} for file in files]
    cut = {"image": to_base64(scene.read_bytes()[:300]), "question": QUESTION}

    def send(body):
        if body != "leave":
            return ask(url, **body)
        whole, address = json.dumps(good[0]).encode(), urlsplit(url)
        for sent in (whole, whole[:50]):
            with socket.create_connection((address.hostname, address.port)) as client:
                head = f"POST /v1/models/both/answer HTTP/1.1\r\nHost: {address.netloc}\r\n"
                client.sendall(f"{head}Content-Length: {len(whole)}\r\n\r\n".encode() + sent)
        return None

    bad = [{"image": image, "question": None}, cut, "leave"]
    bodies = [body for good_body in good for body in (good_body, *bad)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(send, bodies))
    for file, reply in zip(files, replies[::4], strict=True):
        expected = model.ask(file, QUESTION)
        assert reply.json()["answer"] == expected["answer"]
        assert reply.json()["confidence"] == pytest.approx(expected["confidence"], abs=2e-3)
    assert {reply.status_code for reply in (*replies[1::4], *replies[2::4])} == {422}


def oversized_image():
    Image.new("1", (9000, 9000)).save(stream := io.BytesIO(), "PNG")
    return to_base64(stream.getvalue())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": "a" * 2001}, "question: .*2,000"),
        ({"question": " ?"}, "question: it has no words"),
        ({"choices": ["a"] * 101}, "choices: .*100"),
        ({"choice": ["a"]}, "choice: there is no such field; did you mean 'choices'"),
        ({"image": None}, "image: expected"),
        ({"image": "photo.png"}, "no address or path is opened"),
        ({"image": to_base64(b"<svg/>")}, "not a readable JPEG"),
        ({"image": oversized_image()}, "more than 80,000,000 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_fields_are_named(url, image, change, message):
    reply = ask(url, **{"image": image, "question": QUESTION} | change)
    assert reply.status_code == 422
    assert re.search(message, reply.json()["error"]["message"])


def test_bad_bodies_get_4xx(url):
    def status(path="/v1/models/san/answer", **options):
        return requests.post(url + path, timeout=60, **options).status_code

    for body in (b"", b"[]", b"{", b"\xff", b"[" * 10**5, b'{"question": "\\ud800"}'):
        assert status(data=body) == 400
    assert status(data=b"x", headers={"Content-Type": "multipart/form-data; boundary=a"}) == 400
    assert status(files={"question": b"file", "image": b"x"}) == 400
    assert status(data=bytes(MAX_BODY_BYTES + 1)) == 413
    assert status(data=iter([bytes(2**20)] * 33)) == 413
    assert status("/v1/models/sam/answer", json={}) == 404


def test_other_sites_cannot_use_an_open_server(url):
    for headers in ({"Host": "rebound.example"}, {"Origin": "https://other.example"}):
        assert requests.get(f"{url}/v1/models", headers=headers).status_code == 403


def test_the_openai_client_works(url, image):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    assert [model.id for model in client.models.list()] == ["both", "san", "umae"]

    def chat(address=f"data:image/png;base64,{image}", model="umae", **options):
        parts = [
            {"type": "text", "text": QUESTION},
            {"type": "image_url", "image_url": {"url": address}},
        ]
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
        return client.chat.completions.create(model=model, messages=messages, **options)

    expected = ask(url, "umae", image=image, question=QUESTION).json()
    completion = chat(max_tokens=9, temperature=0, extra_body={"explain": True})
    assert completion.choices[0].message.content == expected["answer"]
    assert completion.vqalab == expected
    streamed = "".join(chunk.choices[0].delta.content for chunk in chat(stream=True))
    assert streamed == expected["answer"]
    with pytest.raises(openai.NotFoundError, match="no model is called 'gpt'"):
        chat(model="gpt")
    with socket.create_server(("127.0.0.1", 0)) as bait:
        with pytest.raises(openai.UnprocessableEntityError, match="no address"):
            chat(f"http://127.0.0.1:{bait.getsockname()[1]}/a.png")
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_the_server_describes_itself_and_counts_its_work(url, image):
    def count_requests():
        families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == "vqalab_requests_total")

    before = count_requests()
    ask(url, image=image, question=QUESTION)
    assert count_requests() == before + 1
    assert requests.get(f"{url}/health").json() == {"status": "ok"}
    assert requests.get(f"{url}/v1/models/both").json()["card"]["combine"] == "product"
    operation = requests.get(f"{url}/openapi.json").json()["paths"]["/v1/models/{name}/answer"]
    schema = operation["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert set(schema["required"]) == {"image", "question"}


def test_a_study_that_asks_the_server_gets_the_answers_of_the_bundle(url, bundles, lab):
    lab.study.write_text(
        "data: {format: table, path: data/questions.jsonl}\n"
        f"model: {{family: api, url: '{url}/v1', name: san, prompts: {{q-a: '{{question}}'}}}}\n"
    )
    plan, model = lab.compute(), vqalab.load(bundles / "san", "cpu")
    (tested,) = (part for part in plan.cells[0].scored if part.name == "test")
    predictions = plan.cache.artefact(tested.predictions).table("predictions").to_pylist()
    assert {row["id"]: row["answer"] for row in predictions} == {
        row["id"]: model.ask(lab.folder / "data" / row["image"], row["question"])["answer"]
        for row in lab.rows()
        if row["split"] == "test"
    }
    with pytest.raises(vqalab.InputError, match=r"HTTP 404: .*did you mean 'san'"):
        lab.compute("model.name=sam")


# This comes last, since the browser keeps an event loop running in this thread.
def test_the_page_compares_models_and_keeps_text_as_text(url, scene, image, browser):
    markup, requested, errors = "<img src=x onerror=alert(1)>", [], []
    with browser.new_page() as page:
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(url)
        page.get_by_label("umae").wait_for()
        page.locator("#file").set_input_files(scene)
        page.get_by_label("Question").fill(QUESTION)
        page.get_by_label("Choices").fill(f"red | {markup}")
        page.get_by_role("button", name="Ask").click()
        names = ("both", "san", "umae")
        fields = {"image": image, "question": QUESTION, "choices": ["red", markup]}
        answers = [ask(url, name, **fields).json()["choice"] for name in names]
        expect(page.locator("#replies > article > .answer > span")).to_have_text(answers)
        expect(page.locator("#replies canvas")).to_have_count(3)
        expect(page.locator("#replies")).to_contain_text(markup)
        expect(page.locator("#replies img")).to_have_count(0)
    assert not errors
    assert all(address.removeprefix("blob:").startswith(url) for address in requested)
