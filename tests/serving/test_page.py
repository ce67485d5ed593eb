"""Tests the served page in a browser, and the errors that it shows. No Ray is started."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect

import vqalab
from tests.serving.loopback import LoopbackServer, load_app
from vqalab.serving.guard import Guard, key_digest

QUESTION = "What color is the star?"
KEY = "a key of enough length"
RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def app(bundles):
    return load_app({name: bundles / name for name in ("both", "umae")})


@pytest.fixture
def server(app):
    yield (server := LoopbackServer(app))
    server.stop()


@pytest.fixture
def page(server, browser):
    with browser.new_page(viewport={"width": 390, "height": 600}, color_scheme="dark") as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.get_by_label("umae").wait_for()
        yield page
        assert not errors


def choose(page, file):
    page.locator("#file").set_input_files(file)


def ask(page, question=QUESTION, choices=""):
    page.locator("#question").fill(question)
    page.locator("#choices").fill(choices)
    page.get_by_role("button", name="Ask").click()


def card(page, index=0):
    return page.locator("#replies > article").nth(index)


def headlines(page):
    return page.locator("#replies > article > .answer > span")


def pixels(canvas):
    expect(canvas).to_be_visible()
    png = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


def assert_preview(page, color):
    assert np.abs(pixels(page.locator("#preview")) - color).max() < 8


def test_cards_lead_with_the_choice_and_say_what_was_asked_of_whom(page, bundles, scene):
    both, umae = (
        vqalab.load(bundles / name).ask(scene, QUESTION, ["Red!", "BLUE"])
        for name in ("both", "umae")
    )
    choose(page, scene)
    ask(page, choices="Red! | BLUE")
    expect(headlines(page)).to_have_text([both["choice"], umae["choice"]])
    expect(card(page, 0).locator("h2")).to_have_text(
        ["bothboth, seed 0; trained on table", "gvqamember, seed 0", "sanmember, seed 0"]
    )
    expect(card(page, 1)).to_contain_text("trained on shapes (synthetic)")
    expect(card(page, 1).locator(".explanation")).to_have_text(umae["explanation"])
    expect(card(page, 1)).to_contain_text(re.compile(r"PerplexityRed!\s\(.*BLUE\s\(.*Free answer"))
    expect(page.locator(".question")).to_have_text([QUESTION] * 2)
    expect(headlines(page).first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.locator("#question").fill("Blorf the star?")
    expect(page.locator("#replies")).to_be_empty()
    page.keyboard.press("Enter")
    expect(card(page).locator(".note")).to_contain_text("had these words: blorf.")


def test_an_answer_stands_under_the_run_that_gave_it(page, server, bundles, scene, tmp_path):
    index = shutil.copytree(bundles / "san", tmp_path / "new") / "bundle.json"
    content = json.loads(index.read_text())
    content["content"]["card"]["seed"] = 7
    index.write_text(json.dumps(content))
    updated = load_app({"both": index.parent})

    def update_first(route):  # This comes after the page has listed the old models.
        server.app = updated
        route.continue_()

    page.route("**/answer", update_first)
    choose(page, scene)
    ask(page)
    expect(card(page, 0).locator("h2")).to_contain_text("san, seed 7")
    expect(card(page, 1)).to_contain_text("No model is called 'umae'")
    ask(page)
    expect(page.locator("#models label")).to_have_text([re.compile("san, seed 7")])


def test_the_image_follows_the_files_content_and_not_its_name(page, tmp_path):
    Image.new("RGB", (30, 30), RED).save(file := tmp_path / "a.png")
    choose(page, file)
    assert_preview(page, RED)
    assert page.locator("#file").input_value() == ""  # A browser ignores a repeated choice.
    Image.new("RGB", (300, 300), BLUE).save(file)
    ask(page)
    expect(card(page).locator(".note")).to_contain_text("file a.png has changed")
    assert_preview(page, RED)
    choose(page, file)
    expect(page.locator("#replies")).to_be_empty()
    assert_preview(page, BLUE)


def test_the_image_is_shown_as_the_models_read_it(page, tmp_path):
    tall = Image.new("RGB", (40, 400), RED)
    tall.paste(BLUE, (0, 200, 40, 400))
    exif = Image.Exif()
    exif[0x0112] = 6  # This orientation undoes the rotation below.
    tall.rotate(90, expand=True).save(tmp_path / "turned.webp", exif=exif, lossless=True)
    tall.save(tmp_path / "tall.tiff")
    Image.new("RGBA", (30, 30)).save(tmp_path / "clear.png")
    choose(page, tmp_path / "clear.png")
    assert_preview(page, WHITE)
    for name in ("tall.tiff", "turned.webp"):
        choose(page, tmp_path / name)
        assert_preview(page, np.asarray(tall))
    ask(page)
    shaded = pixels(card(page).locator("canvas").first)
    assert shaded.shape == (400, 40, 3)
    assert shaded[100, 20].argmax() == 0 and shaded[300, 20].argmax() == 2


def test_what_is_over_a_limit_gets_one_message_and_is_not_uploaded(page, scene, tmp_path):
    (tmp_path / "paper.png").write_bytes(b"%PDF-1.7")
    (tmp_path / "heavy.png").write_bytes(bytes(21 * 2**20))
    Image.new("1", (9000, 9000)).save(tmp_path / "wide.png")
    posted, problem = [], page.get_by_role("alert")
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url))
    for name, message in [
        ("paper.png", "is not a JPEG, PNG, WebP, AVIF, BMP, GIF or TIFF image."),
        ("heavy.png", "has 21 MiB, and the limit is 20 MiB."),
        ("wide.png", "has 81,000,000 pixels, and the limit is 80,000,000."),
    ]:
        choose(page, tmp_path / name)
        expect(problem).to_have_text(f"{name} {message}")
    assert not posted
    choose(page, scene)
    ask(page, choices="a|" * 101)
    expect(problem).to_have_text("There are 101 choices, and the limit is 100.")
    assert all(url.endswith("/preview") for url in posted)
    ask(page, "?")  # Only the server refuses this, and it does so for each model.
    expect(problem).to_have_text("Question: it has no words.")
    expect(page.locator("#replies")).to_be_empty()


def test_a_wrong_key_is_called_wrong(page, server, app, scene):
    server.app = Guard(app, key_digest(KEY))
    choose(page, scene)
    expect(page.get_by_role("alert")).to_have_text("Enter this server's API key.")
    for key in ("wrong", "ключ"):
        page.get_by_label("API key").fill(key)
        ask(page)
        expect(page.get_by_role("alert")).to_have_text("The API key is wrong.")
    page.get_by_label("API key").fill(KEY)
    ask(page)
    expect(headlines(page)).to_have_count(2)
    error = requests.get(f"{server.url}/v1/models").json()["error"]
    assert "Bearer KEY" in error["message"] and error["code"] == "invalid_api_key"


def test_a_server_that_hangs_or_has_stopped_cannot_be_reached(page, server, scene):
    choose(page, scene)
    expect(page.locator("#preview")).to_be_visible()
    page.clock.install()
    page.route("**/answer", lambda route: None)
    ask(page)
    expect(card(page)).to_contain_text("Thinking…")
    page.clock.fast_forward("05:01")
    expect(page.get_by_role("alert")).to_contain_text("reached: it gave no reply in 300 seconds")
    expect(page.locator("#replies")).to_be_empty()
    server.stop()
    ask(page)
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached. Check")


def test_errors_of_the_api_have_a_named_code_and_plain_words(server):
    def error(path, **options):
        body = requests.post(server.url + path, timeout=60, **options).json()["error"]
        return f"{body['code']}: {body['message']}"

    assert error("/v1/models/bot/answer").startswith("model_not_found: no model is called 'bot'")
    assert error("/answer").startswith("unknown_url: there is no route POST /answer")
    two_files = {"image": b"x", "question": b"x"}
    assert "send one file as `image`" in error("/v1/models/both/answer", files=two_files)
    chat = {"model": "both", "messages": [{"role": "user", "content": [{"type": "audio"}]}]}
    assert error("/v1/chat/completions", json=chat) == (
        "invalid_value: messages.0.content.0.type: expected 'text' or 'image_url'"
    )
