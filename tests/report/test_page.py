import csv
import json
import shutil

import pytest

from tests.data.test_vcr import write_vcr
from tests.lab import SAN, STUDY, UMAE_STUDY, Lab, write_regions
from tests.models.test_baselines import UPDN
from tests.report.pages import exported, findings, plot_texts, shown_table
from vqalab import InputError
from vqalab.api import studies

HOSTILE = "</script><img src=x onerror=alert(1)> $^$ =1"
VARIANTS = f"""
variants:
  gvqa: {{label: Q_full}}
  ce: {{label: CE→LSTM, model.concept_extractor: lstm}}
  san: {{label: '{HOSTILE}', model: {SAN}}}
data.resplit: changing-priors
data.name: scenes
seeds: [0, 1]
search.space: {{train.san.lr: {{loguniform: [1e-3, 1e-1]}}, train.san.dropout: [0, 0.5]}}
search.trials: 4
published: {{source: A paper, scores: {{scenes: {{gvqa: {{accuracy: 39.23, accuracy_other: 5}}}}}}}}
"""


@pytest.fixture(scope="module")
def lab_results(fixtures, tmp_path_factory):
    """Return a lab whose study has a search and markup in its texts, with its results."""
    lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("page") / "lab"))
    lab.study.write_text(STUDY + VARIANTS)
    lab.save_rows([row | {"question": f"{row['question']} <b>=x</b>"} for row in lab.rows()])
    lab.compute()
    return lab, studies.report(lab.study, workspace=lab.workspace)


@pytest.fixture
def page(lab_results, open_page):
    return open_page(lab_results[1].report)


def test_the_page_shows_the_table_and_every_plot_with_labels_as_text(lab_results, page):
    _, results = lab_results
    rows = page.locator("#results tbody").first.locator("tr").all()
    assert [row.locator("td").all_text_contents() for row in rows] == results.tables[0].rows
    assert results.tables[0].rows[0][-1] == "39.23" and results.tables[0].rows[2][0] == HOSTILE
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    plots = sorted(results.report.with_name("plots").iterdir())
    names = [plot.stem[3:] for plot in plots]
    assert names == ["effects", "domains", "answers", "learning-score", "learning-loss", "search"]
    assert all(plot.read_bytes().startswith(b"%PDF") for plot in plots)
    assert str(lab_results[0].folder) not in results.report.read_text()
    copied = list(
        csv.reader(page.locator("textarea[aria-label=CSV]").first.input_value().splitlines())
    )
    assert copied[0][:4] == ["Variant", "Seeds", "Accuracy", "Accuracy ±"]
    assert [copied[2][0], " ± ".join(copied[2][2:4])] == results.tables[0].rows[1][:3:2]


def test_the_browser_shows_the_saved_predictions(lab_results, page):
    lab, results = lab_results
    gvqa, san = (
        {row["id"]: row["answer"] for row in results.predictions(variant, seed=0).to_pylist()}
        for variant in ("gvqa", "san")
    )
    page.select_option("[name=second]", "2")
    differing = sum(gvqa[id] != san[id] for id in gvqa)
    assert f"on {differing} of {len(gvqa)} questions" in page.text_content("#summary")
    questions = {row["id"]: row["question"] for row in lab.rows()}
    cards = page.locator(".card").all()
    assert len(cards) == 12
    for card in cards:
        id = card.locator(".question").get_attribute("title")
        assert card.locator(".question").text_content() == questions[id]
        assert [text[2:] for text in card.locator("b").all_text_contents()] == [gvqa[id], san[id]]
        assert card.locator("canvas").count() == 2 and "Concepts" in card.text_content()


def test_errors_are_sorted_and_exported(lab_results, page):
    page.select_option("[name=second]", "")
    page.locator(".card select").nth(1).select_option("visual")
    page.reload()
    page.select_option("[name=second]", "")
    assert "1 visual" in page.text_content("#summary")
    rows = exported(page, "#export-examples")
    assert [row["category"] for row in rows[:3]] == ["", "visual", ""]
    assert all(row["Q_full: answer"] != row["references"] for row in rows)


def test_answer_distributions_are_those_of_the_data(lab_results, page):
    part = lab_results[0].plan().entries[0].cell.model.data.split.test
    table = part.select("question_type", "answer").read().to_pylist()
    page.locator(".types select").select_option(index=1)
    name = page.locator(".types select").input_value().rpartition(" (")[0]
    answers = [row["answer"] for row in table if row["question_type"] == name]
    segments = page.locator(".bars:visible .bar").nth(1).locator("i").all()
    shown = {segment.get_attribute("title"): segment.inner_text() for segment in segments}
    share = 100 * answers.count(answers[0]) / len(answers)
    assert shown[f"{answers[0]}: {share:.1f}%"] == f"{share:.0f}"


def test_hiding_attention_keeps_the_cards(page):
    page.select_option("[name=second]", "2")
    page.click("#more")
    page.uncheck("[name=attention]")
    assert page.locator(".card").count() > 12 and page.locator("canvas:visible").count() == 0
    page.check("[name=attention]")
    assert page.locator("canvas:visible").count() > 24


def test_an_unchanged_page_is_kept_and_a_changed_one_keeps_its_images_without_the_data(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    lab.compute()
    page = studies.run(lab.study, workspace=lab.workspace, progress=False).report
    written, images = page.stat().st_mtime_ns, page.read_text().count('"/9j/')
    assert studies.report(lab.study, workspace=lab.workspace).report.stat().st_mtime_ns == written
    shutil.rmtree(lab.folder / "data")
    lab.add("variants.san.label: Renamed")
    text = studies.report(lab.study, workspace=lab.workspace).report.read_text()
    assert "Renamed" in text and text.count('"/9j/') == images > 0


def test_a_page_that_cannot_be_drawn_costs_no_results(lab_results, monkeypatch):
    lab, results = lab_results
    monkeypatch.setattr("vqalab.report.page.effects.plots", lambda _: 1 / 0)
    broken = studies.report(lab.study, set=["name=other"], workspace=lab.workspace)
    assert broken.tables[0].rows == results.tables[0].rows
    assert broken.report.name == "report.md" and "could not be drawn" in broken.notes[-1]


def test_a_sweep_explanations_and_the_same_subset_are_shown(lab, open_page):
    sweep = "[{strategy: greedy}, {strategy: top-k, k: [2, 5]}, {strategy: nucleus, p: [0.3, 0.9]}]"
    variants = f"{{swept: {{decode.qa-e: {sweep}}}, joint: {{model.route: joint, decode: {{}}}}}}"
    lab.study.write_text(f"{UMAE_STUDY}same_subset: true\nvariants: {variants}")
    lab.compute()
    results = studies.report(lab.study, workspace=lab.workspace)
    page = open_page(results.report)
    settings = shown_table(page, "Decoding QA→E in swept")
    best = max(settings, key=lambda row: float(row["Validation"]))
    assert len(settings) == 5 and [row for row in settings if row["Chosen"]] == [best]
    assert {"greedy", "top-k", "nucleus", "k", "p"} <= set(plot_texts(page, "Decoding QA→E"))
    swept, joint = (results.predictions(name).to_pylist() for name in ("swept", "joint"))
    both = sum(bool(a["credit"] and b["credit"]) for a, b in zip(swept, joint, strict=True))
    subset = shown_table(page, "that every row answers rightly")
    assert [row["Questions"] for row in subset] == [str(both)] * 2 and both
    page.select_option("[name=second]", "")
    card = page.locator(".card").first
    (reply,) = (r for r in swept if r["id"] == card.locator(".question").get_attribute("title"))
    assert f"Because {reply['explanation']}" in card.inner_text()
    assert f"Reference explanation {reply['reference_explanations'][0]}" in card.inner_text()
    assert page.is_hidden("#attention-label")


def test_on_vcr_the_choice_is_what_is_marked(lab, open_page):
    vcr = write_vcr(lab.folder / "vcr")
    for name, choice in (("rain", "Rain."), ("eat", "To eat.")):
        replies = [{"id": f"val-{n}", "answer": "Unsure", "choice": choice} for n in range(4)]
        (lab.folder / f"{name}.json").write_text(json.dumps(replies))
    lab.study.write_text(
        f"data: {{format: vcr, path: {vcr}, images: {vcr}}}\n"
        "model: {family: predictions, file: rain.json}\n"
        "variants: {rain: {}, eat: {model.file: eat.json}}\n"
    )
    lab.compute()
    page = open_page(studies.report(lab.study, workspace=lab.workspace).report)
    card = page.locator(".card", has=page.locator("[title=val-2]"))
    assert card.locator("b").all_inner_texts() == ["✓ Rain.", "✗ To eat."]
    assert "Choices Sam's late. | To fix car. | Rain. | To eat." in card.inner_text()
    assert "Said Unsure" in card.inner_text() and card.locator("img").count() == 2
    assert "best" not in findings(page) and page.locator("tr.best").count() == 0


def test_attention_on_boxes_and_each_splits_winner_are_shown(lab, open_page):
    write_regions(lab.folder, columns=6)  # The boxes are the top left and the bottom right.
    lab.add(f"variants: {{updn: {{model: {UPDN}, features: {{regions: regions.tsv}}}}}}")
    lab.add("data.resplit: by-image\nsplit_seeds: [0, 1]\ntrain.epochs: 1")
    lab.add("search: {space: {train.updn.lr: {loguniform: [1e-3, 1e-1]}}, trials: 3}")
    lab.compute()
    results = studies.report(lab.study, workspace=lab.workspace)
    page = open_page(results.report)
    card = page.locator(".card").first
    id, canvas = card.locator(".question").get_attribute("title"), card.locator("canvas")
    (reply,) = (r for r in results.predictions("updn", split_seed=0).to_pylist() if r["id"] == id)
    weights = [*(weight / max(reply["attention"]) for weight in reply["attention"]), 0, 0]
    with_boxes_first = ([0, 0], [13, 13], [0, 13], [13, 0])
    shades = canvas.evaluate(
        "(c, corners) => { const { data } = c.getContext('2d').getImageData(0, 0, 14, 14);"
        "return corners.map(([x, y]) => data[4 * (14 * y + x) + 3]) }",
        with_boxes_first,
    )
    assert shades == pytest.approx([140 * (1 - weight) for weight in weights], abs=2)
    rates = {r["split_seed"]: r["settings"]["train"]["updn"]["lr"] for r in results.records}
    assert rates[0] != rates[1]
    for split_seed, rate in rates.items():
        settings = page.locator("#made details", has_text=f"updn, split seed {split_seed}")
        assert json.loads(settings.locator("pre").text_content())["train"]["updn"]["lr"] == rate
    assert plot_texts(page, "Training loss")[0] == "1"  # One epoch has one tick.


def test_published_scores_stand_only_beside_their_own_dataset_and_variant(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    lab.add("published: {source: A paper, scores: {table: {san: 1}}}")
    assert lab.results().tables[0].rows[0][-1] == "1.00"
    other = lab.results("data.resplit=by-image", "split_seeds=[0, 1]")
    assert "Published" not in other.tables[0].header
    tested = {
        id for seed in (0, 1) for id in other.predictions("san", split_seed=seed)["id"].to_pylist()
    }
    assert (
        f"The 2 test splits together hold {100 * len(tested) / 480:.1f}% of table." in other.notes
    )
    with pytest.raises(InputError, match=r"published\.scores\.table\.SAN: .*did you mean 'san'"):
        lab.plan("published.scores.table.SAN=2")
