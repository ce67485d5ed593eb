import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from tests.lab import UMAE_STUDY, Lab
from tests.report.pages import shown_table
from vqalab.api import studies
from vqalab.cli.main import app
from vqalab.report.page.writing import with_page
from vqalab.report.ratings.agreement import alpha_interval, ordinal_alpha
from vqalab.report.ratings.scores import Ratings, estimate_rating

HOSTILE = "</script><img src=x onerror=alert(1)>"
FAMILY = """\
import pyarrow as pa

from vqalab import Family, Stage


def recite(run, rows, opening, wrong_every):
    replies = [
        {
            "id": row["id"],
            "answer": row["answer"] if number % wrong_every else "wrong",
            "explanation": f"{opening} {row['explanations'][0]}",
        }
        for number, row in enumerate(rows.read().to_pylist())
    ]
    run.output.save_table("predictions", pa.Table.from_pylist(replies))


class Reciter(Family):
    opening: str
    wrong_every: int = 4

    def trained_stages(self):
        return ()

    def train(self, setup):
        return {}

    def explains(self):
        return True

    def predict(self, setup, trained, part):
        rows = part.select("id", "answer", "explanations")
        return Stage("predict", recite, {"rows": rows, **dict(self)})
"""
STUDY = f"""\
name: secret-study
data: {{format: shapes, scenes: 60, questions_per_scene: 4}}
model: {{family: "reciter:Reciter", opening: surely}}
score: {{metrics: [rouge_l], tokenizer: none}}
variants:
  secret-a: {{label: Secret A}}
  secret-b: {{label: Secret B, model.opening: "not {HOSTILE}", model.wrong_every: 2}}
  prior: {{model: {{family: prior}}}}
"""
_ = np.nan


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("ratings"))
    (lab.folder / "reciter.py").write_text(FAMILY)
    lab.study.write_text(STUDY)
    lab.compute()
    return lab


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    """The finished study in the current folder, with its page left undrawn to save time."""
    monkeypatch.chdir(shutil.copytree(finished.folder, tmp_path / "lab"))
    monkeypatch.setattr(studies, "with_page", lambda results, _: results)
    return Lab(Path.cwd())


def rate(*arguments, code=0):
    outcome = CliRunner().invoke(app, ["rate", "study.yaml", "--json", *map(str, arguments)])
    assert outcome.exit_code == code, (outcome.output, outcome.exception)
    return json.loads(outcome.stdout)


def page_data(*arguments):
    html = Path(rate(*arguments)["page"]).read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', html, re.DOTALL)[1])


def verdict(text):
    return "no" if text.startswith("not") else "weak yes" if text.startswith("surely") else "yes"


def write_ratings(data, rater, judge=verdict, **changes):
    def rating(text):
        return {"justifies": judge(text), "shortcomings": ["image"] if judge(text) == "no" else []}

    responses = {
        q["id"]: {
            "answer": q["right"],
            "ratings": {e["id"]: rating(e["text"]) for e in q["explanations"]},
        }
        for q in data["questions"]
    }
    content = {"format": data["format"], "page": data["page"], "rater": rater}
    (file := Path(f"{rater}.json")).write_text(
        json.dumps(content | {"responses": responses} | changes)
    )
    return file


def test_alpha_is_that_of_krippendorffs_worked_example():
    # "Computing Krippendorff's Alpha-Reliability" (2011): four observers, twelve units.
    observers = [
        [1, 2, 3, 3, 2, 1, 4, 1, 2, _, _, _],
        [1, 2, 3, 3, 2, 2, 4, 1, 2, 5, _, 3],
        [_, 3, 3, 3, 2, 3, 4, 2, 2, 5, 1, _],
        [1, 2, 3, 3, 2, 4, 4, 1, 2, 5, 1, _],
    ]
    ratings = np.transpose(observers) - 1
    assert round(ordinal_alpha(ratings), 3) == 0.815
    low, high = alpha_interval(ratings, list("abcdefghijkl"))
    assert low < 0.815 < high <= 1
    assert ordinal_alpha(ratings[:, :1]) is None and ordinal_alpha(np.ones((5, 2))) is None


def test_where_all_rate_everything_one_source_of_variance_gives_students_t():
    scores = np.array([10.0, 35, 20, 60, 45])
    theirs = stats.ttest_1samp(scores, 0)
    for values in (np.tile(scores, (5, 1)), np.tile(scores, (5, 1)).T):
        ours = estimate_rating(Ratings(values, list("abcde")))
        assert ours.mean + ours.half_width == pytest.approx(theirs.confidence_interval().high)
        assert ours.p == pytest.approx(theirs.pvalue)
    assert estimate_rating(Ratings(scores[:, None], list("abcde"))).p is None


@pytest.mark.parametrize("taste", [0, 10])
def test_intervals_hold_the_truth_with_biased_raters_who_leave_gaps(taste):
    rng, covered = np.random.default_rng(0), []
    for _trial in range(400):
        ease, leniency, rows = rng.normal(0, 15, 40), rng.normal(0, 10, 3), []
        for quality in (60, 50):
            images = rng.choice(40, 60)
            values = quality + ease[images, None] + leniency + rng.normal(0, taste, 3)
            values += rng.normal(0, 20, (60, 1)) + rng.normal(0, 15, (60, 3))
            values[rng.random(60) < 0.5, 2] = np.nan
            rows.append(Ratings(values, images))
        estimates = {60: estimate_rating(rows[0]), 10: estimate_rating(*rows)}
        covered.append([abs(e.mean - truth) <= e.half_width for truth, e in estimates.items()])
    print(f"covered: {np.mean(covered, axis=0)}")
    assert np.mean(covered, axis=0).min() >= 0.94


def test_the_page_is_a_seeded_blind_sample_of_right_answers(study):
    made = rate("--questions", 20)
    assert [(row["variant"], row["questions"]) for row in made["rows"]] == [
        ("secret-a", 20),
        ("secret-b", 20),
    ]
    html = Path(made["page"]).read_text()
    assert not re.search(rf"secret|reciter|{study.folder}", html, re.IGNORECASE)
    assert Path(rate("--questions", 20, "--out", "again.html")["page"]).read_text() == html
    data = page_data("--questions", 20)
    assert data["page"] != page_data("--questions", 20, "--seed", 1)["page"]
    for question in data["questions"]:
        assert len(set(question["options"])) >= 2
        answers = {explanation["answer"] for explanation in question["explanations"]}
        assert answers == {question["options"][question["right"]]}
    orders = {tuple(verdict(e["text"]) for e in q["explanations"]) for q in data["questions"]}
    assert {order[0] for order in orders} == {"no", "weak yes", "yes"}
    assert [row["variant"] for row in rate("--variant", "secret-b")["rows"]] == ["secret-b"]


def test_ratings_reach_their_rows_and_lapse_when_the_explanations_change(study):
    data = page_data("--questions", 20)
    mild = write_ratings(data, "Bo", lambda text: verdict(text).replace("no", "weak no"))
    output = rate("--import", write_ratings(data, "Ann"), write_ratings(data, "Cy"), mild)
    (ratings,) = output["ratings"]
    first, second = ratings["rows"]
    assert [first["rating"], second["rating"]] == pytest.approx([200 / 3, 100 / 9])
    accuracy = output["results"][0]["metrics"]["accuracy"]
    assert first["s_o"] == pytest.approx(accuracy * 2 / 3, abs=0.01)
    assert second["shortcomings"] == pytest.approx(
        {"image": 200 / 3, "justification": 0, "sentence": 0}
    )
    gaps = stats.ttest_1samp([-200 / 3, -200 / 3, -100 / 3], 0)
    assert (second["baseline"], second["p"]) == ("Secret A", pytest.approx(gaps.pvalue))
    assert (ratings["raters"], ratings["references"]["rating"]) == (3, 100)
    assert 0.9 < ratings["alpha"] < 1
    assert not any("Ann" in file.read_text() for file in study.workspace.glob("studies/**/*.json"))

    again = rate("--import", write_ratings(data, "bo"))
    assert again["imported"][0]["replaced"] and again["ratings"][0]["alpha"] == 1

    study.add("variants.secret-a.model.opening: perhaps\nvariants.secret-b.label: Renamed")
    results = study.results()
    assert [(row["label"], row["rating"]) for row in results.ratings[0]["rows"]] == [("Renamed", 0)]
    assert any(note.startswith("No ratings for Secret A") for note in results.notes)


def test_the_reports_page_shows_the_ratings(study, open_page, monkeypatch):
    data = page_data("--questions", 5)
    monkeypatch.setattr(studies, "with_page", with_page)
    report = rate("--import", write_ratings(data, "Ann"), write_ratings(data, "Bo"))["report"]
    page = open_page(Path(report))
    rows = shown_table(page, "People's ratings")
    assert [row["Rating"].split()[0] for row in rows] == ["66.67", "0.00", "100.00"]
    assert "100.00" in shown_table(page, "Shortcomings")[1].values()
    assert "Krippendorff's ordinal α = 1.00" in page.inner_text("#results")


def test_bad_files_and_options_are_refused_and_nothing_is_imported(study):
    data = page_data("--questions", 3)
    good, question = write_ratings(data, "good"), data["questions"][0]
    Path("cut.json").write_text(good.read_text()[:-9])
    Path("list.json").write_text("[]")
    Path("twin.json").write_text(good.read_text())
    unrated = {question["id"]: {"answer": question["right"], "ratings": {}}}
    files = {
        "absent.json": "No such file",
        "workspace": "Is a directory",
        "cut.json": "not JSON",
        "list.json": "not a file of ratings",
        "twin.json": "is by 'good' too",
        write_ratings(data, "scale", lambda _: "maybe"): "'weak yes' or 'yes'",
        write_ratings(data, "other", page="0" * 12): "was not made for this study",
        write_ratings(data, "path", page="../.."): "'page'",
        write_ratings(data, " "): "'rater'",
        write_ratings(data, "idle", responses={}): "has not finished any",
        write_ratings(data, "edited", responses=unrated): "does not match",
    }
    lines = rate("--import", good, *files, code=2)["error"].splitlines()
    for line, (file, cause) in zip(lines, files.items(), strict=False):
        assert line.startswith(f"{file}: ") and cause in line
    assert lines[len(files) :] == ["Nothing was imported."] and not study.results().ratings
    for arguments, cause in [
        (["--import"], "--import FILE"),
        ([good], "--import FILE"),
        (["--import", good, "--seed", 1], "do not go with"),
        (["--variant", "prior"], "no finished explanations"),
        (["--out", "study.yaml"], "already exists"),
        (["--set", "model.opening=other", "--set", "variants={a: {}}"], "has finished"),
        (
            ["--set", "variants={prior: {model: {family: prior}}}", "--set", "model={}"],
            "wrote expl",
        ),
    ]:
        assert cause in rate(*arguments, code=2)["error"]


def test_a_person_rates_in_the_browser_and_the_saved_file_is_imported(study, browser):
    questions = page_data("--questions", 4, "--out", "page.html")["questions"]
    page, problems = browser.new_page(), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda problem: problems.append(problem))

    def start():
        page.goto(Path("page.html").resolve().as_uri())
        page.fill("[name=rater]", "Zoë")
        page.click("#start button")

    start()
    for number, question in enumerate(questions):
        assert page.locator(".rating").count() == 0 and page.is_disabled("#next")
        wrong = int(question["right"] == 0)
        page.locator("[name=answer]").nth(question["right"] if number else wrong).check()
        page.click("#answer button")
        texts = page.locator(".explanation").all_text_contents()
        assert texts == ([e["text"] for e in question["explanations"]] if number else [])
        for box, text in zip(page.locator(".rating").all(), texts, strict=True):
            box.locator(f"[value='{verdict(text)}']").check()
            if verdict(text) == "no":
                assert HOSTILE in text and page.is_disabled("#next")
                box.locator("[value=sentence]").check()
        if number == 1:
            start()  # A reload goes on where the rater stopped.
        elif number < len(questions) - 1:
            page.click("#next")
    assert page.evaluate("document.images.length === 1 && document.images[0].naturalWidth > 0")
    with page.expect_download() as download:
        page.click("#save")
    output = rate("--import", download.value.path())
    page.close()
    assert not problems
    assert [output["imported"][0][key] for key in ("rater", "questions", "wrong")] == [
        "Zoë",
        len(questions),
        1,
    ]
    rows = output["ratings"][0]["rows"]
    assert [row["rating"] for row in rows] == pytest.approx([200 / 3, 0]) and rows[1]["p"] is None
    assert any(note.startswith("With one rater") for note in output["notes"])


def test_a_file_of_explanations_alone_is_rated_against_the_right_answers(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr(studies, "with_page", lambda results, _: results)
    lab.save_rows([row | {"explanation": "one sees it"} for row in lab.rows()])
    tested = [row for row in lab.rows() if row["split"] == "test"]
    said = [{"question_id": row["id"], "explanation": "surely so"} for row in tested]
    Path("said.json").write_text(json.dumps(said))
    lab.study.write_text(
        "data: {format: table, path: data/questions.jsonl}\n"
        "model: {family: predictions, file: said.json}\n"
        "score: {metrics: [rouge_l], tokenizer: none, explanations: all}\n"
    )
    lab.compute()
    assert "data.images" in rate(code=2)["error"]
    lab.add("data.images: data")
    lab.compute()
    (row,) = rate("--import", write_ratings(page_data(), "Ann"))["ratings"][0]["rows"]
    assert (row["questions"], row["s_o"]) == (len(tested), None)


def test_a_generators_explanations_are_shown_with_the_answers_that_they_explain(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    lab.study.write_text(UMAE_STUDY)
    replies = lab.results().predictions("umae").to_pylist()
    said = {(reply["explained"], reply["explanation"]) for reply in replies}
    for question in page_data()["questions"]:
        assert said & {(e["answer"], e["text"]) for e in question["explanations"]}
