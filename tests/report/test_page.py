import csv
import shutil
import subprocess

import pytest

from tests.conftest import unavailable
from tests.lab import SAN, STUDY, UMAE_STUDY, Lab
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
def page(lab_results, browser):
    """Open the report, and fail if it logs, opens a dialog or makes a request to the outside."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("console", problems.append)

    def note_outside_request(request):
        if not request.url.startswith(("file:", "data:")):
            problems.append(request)

    page.on("request", note_outside_request)
    page.goto(lab_results[1].report.as_uri())
    yield page
    page.close()
    assert not problems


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
    with page.expect_download() as download:
        page.click("#export")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["category"] for row in rows[:3]] == ["", "visual", ""]
    assert all(row["Q_full: answer"] != row["references"] for row in rows)


def test_answer_distributions_are_those_of_the_data(lab_results, page):
    part = lab_results[0].plan().entries[0].cell.model.data.split.test
    table = part.select("question_type", "answer").read().to_pylist()
    page.locator(".types select").select_option(index=1)
    name = page.locator(".types select").input_value().rpartition(" (")[0]
    answers = [row["answer"] for row in table if row["question_type"] == name]
    segments = page.locator(".bars:visible .bar").nth(1).locator("i").all()
    titles = [segment.get_attribute("title") for segment in segments]
    assert f"{answers[0]}: {100 * answers.count(answers[0]) / len(answers):.1f}%" in titles


def test_the_latex_compiles(lab_results, tmp_path):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not installed")
    tables = lab_results[1].report.with_name("table.tex").read_text()
    preamble = r"\documentclass{article}\usepackage{booktabs}\usepackage[T1]{fontenc}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stdout
    assert r"Q{\_}full" in tables or r"Q\_full" in tables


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


def test_a_sweep_is_plotted_and_explanations_are_shown(lab):
    sweep = "[{strategy: greedy}, {strategy: top-k, k: [2, 5]}, {strategy: nucleus, p: [0.3, 0.9]}]"
    lab.study.write_text(f"{UMAE_STUDY}decode.qa-e: {sweep}")
    lab.compute()
    page = studies.report(lab.study, workspace=lab.workspace).report
    assert list(page.parent.glob("plots/*-decoding.pdf")) and '"explanation"' in page.read_text()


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
