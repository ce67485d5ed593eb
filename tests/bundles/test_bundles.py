"""Tests exporting a bundle, and asking it questions without a server."""

import io
import json
import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import vqalab
from tests import tiny_backbones as tiny
from tests.lab import PAIR, SAN, UMAE_STUDY
from vqalab import InputError
from vqalab.bundles.card import training_data
from vqalab.bundles.feature_cache import FeatureCache
from vqalab.bundles.format import Bundle
from vqalab.bundles.model import Model
from vqalab.bundles.request import AskRequest
from vqalab.models.predictor import SharedModels


def export_and_move(lab, variant, *overrides, **options):
    """Export a bundle, delete all that it was made from, and return it in a new place."""
    folder = lab.folder / "exported"
    vqalab.export(lab.study, variant, folder, set=overrides, workspace=lab.workspace, **options)
    for name in ("workspace", "backbone", "blip", "ofa"):
        shutil.rmtree(lab.folder / name, ignore_errors=True)
    (lab.folder / "vectors.txt").unlink()
    return folder.rename(lab.folder / "moved")


def assert_answers_as_saved(lab, bundle, saved, *columns, **options):
    model, rows = vqalab.load(bundle, **options), {row["id"]: row for row in lab.rows()}
    assert len(saved) >= 50
    for prediction in saved[:50]:
        row = rows[prediction["id"]]
        reply = model.ask(lab.folder / "data" / row["image"], row["question"], row.get("choices"))
        for name in ("answer", *columns):
            expected = prediction[name]
            if name == "confidence":
                expected = pytest.approx(expected, abs=2e-3)
            assert reply.get(name) == expected


@pytest.mark.parametrize(
    ("variant", "overrides", "columns"),
    [
        ("gvqa", (), ("route", "extracted_concept")),
        ("gvqa", ("model.vcc_loss=false", "model.concept_extractor=lstm"), ("route",)),
        ("gvqa", ("model.word_vectors=sentence-transformers/all-MiniLM-L6-v2",), ()),
        ("san", (), ()),
        ("both", (), ()),
        ("both", ("ensembles.both.combine=fitted",), ()),
    ],
)
def test_a_moved_bundle_gives_the_saved_predictions(lab, variant, overrides, columns):
    """The model that is served must be the one that was evaluated."""
    lab.add(PAIR)
    saved = lab.results(*overrides).predictions(variant).to_pylist()
    bundle = export_and_move(lab, variant, *overrides)
    assert_answers_as_saved(lab, bundle, saved, "confidence", *columns)
    assert str(lab.folder) not in (bundle / "bundle.json").read_text()


@pytest.mark.parametrize(
    "overrides",
    [
        ["decode.qa-e=[{strategy: nucleus, p: [0.8, 0.9]}]", "model.finetune=lora"],
        ["model.route=joint", "model.finetune=full", "decode={}"],
        ["model.separate_models=true", "model.test_image=none"],
        ["model={family: umae, backbone: ./ofa, image_size: 32}", "decode.qa-e.max_tokens=4"],
    ],
    ids=["lora and a sweep", "joint", "two blind models", "pickled ofa"],
)
def test_umaes_bundle_gives_the_saved_texts(lab, overrides, monkeypatch):
    monkeypatch.chdir(lab.folder)
    tiny.write_ofa(ofa := lab.folder / "ofa")
    torch.save(load_file(ofa / "model.safetensors"), ofa / "pytorch_model.bin")
    (ofa / "model.safetensors").unlink()
    extra = {"choices": ["red", "yes", "star"], "explanations": ["there is a star"]}
    lab.save_rows([row | extra for row in lab.rows()[260:440]])
    lab.study.write_text(UMAE_STUDY + "decode.q-a: {strategy: greedy, max_tokens: 3}")
    overrides = [*overrides, "data={format: table, path: data/questions.jsonl}"]
    saved = lab.results(*overrides).predictions("umae").to_pylist()
    bundle = export_and_move(lab, "umae", *overrides)
    assert_answers_as_saved(lab, bundle, saved, "explanation", "choice")
    suffixes = {file.suffix for file in bundle.rglob("*.*")}
    assert suffixes <= {".json", ".safetensors", ".txt", ".md", ".npy"}


def test_best_is_by_validation_and_never_the_oracle(lab):
    """Test scores never choose, and the card has the scores that the table shows."""
    lab.add(PAIR + "ensembles.top: {members: [gvqa, san], combine: oracle}\nseeds: [0, 1]")
    results = lab.results()
    runs = [r for r in results.records if r["split"] == "val" and r["variant"] != "top"]
    totals = {r["variant"]: 0 for r in runs}
    for run in runs:
        totals[run["variant"]] += run["metrics"]["accuracy"]
    variant = max(totals, key=totals.get)
    best = max((r for r in runs if r["variant"] == variant), key=lambda r: r["metrics"]["accuracy"])
    with pytest.raises(InputError, match="oracle"):
        vqalab.export(lab.study, "top", lab.folder / "top", workspace=lab.workspace)
    bundle = Bundle.open(export_and_move(lab, "best"))
    assert (bundle.name, bundle.card["seed"]) == (variant, best["seed"])
    assert bundle.card["scores"][1]["metrics"] == best["metrics"]


def test_export_refuses_what_is_unfinished_and_overwrites_nothing(lab):
    lab.compute()
    arguments = {"workspace": lab.workspace}
    with pytest.raises(InputError, match="1 of the 2 runs"):
        vqalab.export(lab.study, "gvqa", lab.folder / "new", set=["seeds=[0, 1]"], **arguments)
    with pytest.raises(InputError, match="no run with seed 7 to choose; its seeds are 0"):
        vqalab.export(lab.study, "gvqa", lab.folder / "new", seed=7, **arguments)
    with pytest.raises(InputError, match="already exists"):
        vqalab.export(lab.study, "gvqa", lab.folder / "data", **arguments)
    with pytest.raises(InputError, match="did you mean 'gvqa'"):
        vqalab.export(lab.study, "GVQA", lab.folder / "new", **arguments)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2', 1), "upgrade vqalab"),
        (lambda text: text.replace('"$part": "', '"$part": "../'), "damaged"),
        (lambda text: text.replace('"classifier"', '"os:system"'), "cannot run"),
        (lambda text: text.replace('safetensors": ', 'safetensors": 1'), "missing or cut short"),
    ],
)
def test_a_damaged_bundle_is_refused(bundles, tmp_path, damage, message):
    index = shutil.copytree(bundles / "san", tmp_path / "copy") / "bundle.json"
    index.write_text(damage(index.read_text()))
    with pytest.raises(InputError, match=message):
        vqalab.load(index.parent)


def encode(image, format, **options):
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def test_rotated_transparent_and_other_images_are_read_as_upright_rgb(bundles, scene):
    model, original = vqalab.load(bundles / "san"), Image.open(scene)
    exif = Image.Exif()
    exif[0x0112] = 6  # This orientation, as a phone writes it, undoes the rotation below.
    turned = encode(original.rotate(90), "PNG", exif=exif)
    white = original.point(lambda value: 255 if value == 235 else value)
    clear = white.convert("RGBA")
    clear.putdata([(0, 0, 0, 0) if p[:3] == (255,) * 3 else p for p in clear.get_flattened_data()])

    def attention(image):
        return model.ask(image, "What color is the star?")["attention"]

    for same in (turned, Image.open(io.BytesIO(turned)), encode(original, "WEBP", lossless=True)):
        assert attention(same) == attention(scene)
    assert attention(encode(original.convert("CMYK"), "TIFF")) == attention(scene)
    assert attention(encode(clear, "PNG")) == attention(white)
    assert attention(encode(original.convert("L"), "PNG")) == attention(
        original.convert("L").convert("RGB")
    )
    Image.new("RGB", (9, 9), "red").save(keyed := io.BytesIO(), "PNG", transparency=(255, 0, 0))
    assert attention(Image.open(keyed)) == attention(Image.new("RGB", (9, 9), "white"))
    assert attention(original.rotate(90)) != attention(scene)


def test_models_encode_an_image_once_and_the_cache_is_bounded(bundles, scene):
    shared, cache = SharedModels("cpu"), FeatureCache(capacity=20_000)
    models = [Model(Bundle.open(bundles / name), shared, cache) for name in ("both", "san")]
    for model in models:
        model.ask(scene, "Is there a star?")
    assert cache.counts == {"miss": 1, "hit": 1}
    files = sorted(scene.parent.iterdir())
    replies = models[0].answer(
        [AskRequest.parse(f.read_bytes(), {"question": "What?"}) for f in files]
    )
    assert len(replies) == 60 and 0 < cache.size <= 20_000 < 60 * cache.size / len(cache._entries)


def test_a_classifier_picks_its_likeliest_choice(bundles, scene):
    model = vqalab.load(bundles / "san")
    alternatives = model.ask(scene, "What?")["alternatives"]
    second, third = (alternative["answer"] for alternative in alternatives[:2])
    assert model.ask(scene, "What?", [third, "zebra", second.upper()])["choice"] == second.upper()
    assert "none of the choices" in model.ask(scene, "What?", ["zebra"])["notes"][0]


def test_a_bundle_holds_the_words_of_train_but_not_its_questions(bundles):
    (file,) = (bundles / "san").glob("parts/*/words.json")
    assert {path.name for path in file.parent.iterdir()} == {"words.json", "manifest.json"}
    assert "color" in json.loads(file.read_text())


def test_words_that_train_never_had_are_named(bundles):
    """GVQA reads pretrained vectors and SAN its own embeddings, and both know train's words."""
    model, image = vqalab.load(bundles / "both"), Image.new("RGB", (9, 9))
    reply = model.ask(image, "Is the Zebra a star, or is the zebra blorf?")
    for each in (reply, *reply["members"]):
        assert each["unknown_words"] == ["zebra", "or", "blorf"]
    assert "unknown_words" not in model.ask(image, "What color is the star?")


def test_wrong_arguments_get_plain_messages(bundles, scene):
    model = vqalab.load(bundles / "san")
    for arguments, message in [
        (([scene], "What?"), "image: expected a file's path, .* but got list. `ask` takes one"),
        ((torch.zeros(9, 9), "What?"), "Image.fromarray"),
        (("http://127.0.0.1/a.png", "What?"), "opens no web address"),
        ((scene.read_bytes()[:300], "What?"), "image: the image is damaged or cut short"),
        ((scene, ["What?"]), "question: expected text"),
        ((scene, "What?", "red"), "choices: expected a list"),
        ((scene, "What?", ["red"] * 101), "choices: there may be at most 100"),
    ]:
        with pytest.raises(InputError, match=message):
            model.ask(*arguments)
    with pytest.raises(InputError, match="device: torch cannot use 'gpu'"):
        vqalab.load(bundles / "san", "gpu")


def test_ask_answers_without_ray(lab, bundles, scene):
    done = lab.command(
        "ask", bundles / "both", scene, "Is it red?", "--json", python=["-X", "importtime"]
    )
    assert [member["name"] for member in json.loads(done.stdout)["members"]] == ["gvqa", "san"]
    assert " torch\n" in done.stderr and " ray\n" not in done.stderr


def test_a_zero_shot_studys_best_is_chosen_on_its_training_sets_validation(lab):
    table = f"{{format: table, path: {lab.folder}/data/questions.jsonl, use: train}}"
    lab.add("variants: {idle: {train.lr: 1e-9}, learning: {}}")
    mix = f"data={{a: {table}, b: {{format: shapes, scenes: 90, use: test}}}}"
    overrides = (mix, f"model={SAN}")
    records = lab.results(*overrides).records
    scores = {r["variant"]: r["metrics"]["accuracy"] for r in records if r["split"] == "val"}
    assert scores["learning"] > scores["idle"]
    bundle = Bundle.open(export_and_move(lab, "best", *overrides))
    assert bundle.name == "learning" and training_data(bundle.card) == ["a"]


def test_a_large_image_in_memory_is_answered(bundles):
    model = vqalab.load(bundles / "san")
    large, small = (Image.new("RGB", size, "red") for size in ((4000, 3000), (40, 30)))
    assert model.ask(large, "What?") == model.ask(small, "What?")
