"""The page of a study whose scores are known beforehand, and whose labels are awkward."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.lab import Lab
from tests.report.pages import exported, findings, plot_texts, shown_table
from vqalab.api import studies
from vqalab.report.findings import findings as findings_of
from vqalab.report.formats import csv_text
from vqalab.report.page.drawing import Plot, add_legend

FAMILY = """\
import pyarrow as pa

from vqalab import Family, Stage


def answer(run, rows, eighths, guess):
    replies = [
        {"id": row["id"], "answer": row["answer"] if number % 8 < eighths else guess[number % 2]}
        for number, row in enumerate(rows.read().to_pylist())
    ]
    run.output.save_table("predictions", pa.Table.from_pylist(replies))


class Knower(Family):
    val: int = 1
    test: int = 2
    guess: tuple[str, str] = ("-5", "-5")

    def trained_stages(self):
        return ()

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        eighths = self.test if part.name == "test" else self.val
        arguments = {"rows": part.select("id", "answer"), "eighths": eighths, "guess": self.guess}
        return Stage("predict", answer, arguments, seed=setup.seed)
"""
LONG = "A network with a very long label, which goes on and on until it has 84 characters:"
DATA = """\
data: {format: table, path: data/questions.jsonl, name: scenes, slices: [parity]}
model: {family: "knower:Knower"}
seeds: [0, 1]
"""
STUDY = f"""{DATA}variants:
  base: {{label: Base ✓, model.test: 2, model.guess: [rare, "-5"]}}
  chosen: {{label: "{LONG} 1", model.val: 6, model.test: 4, model.guess: [x, y]}}
  lucky: {{label: "{LONG} 2", model.val: 2, model.test: 8, model.guess: [x, y]}}
  grid: {{label: "{"unbroken_" * 9}"}}
grid: {{model.test: [0, 1], model.guess: [[a, b], [c, d]]}}
"""


@pytest.fixture(scope="module")
def finished(fixtures, tmp_path_factory):
    lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("layout") / "lab"))
    (lab.folder / "knower.py").write_text(FAMILY)
    lab.study.write_text(STUDY)
    rows = lab.rows()
    for number, row in enumerate(rows):
        row |= {"answers": [row.pop("answer")] * 9 + ["rare"], "parity": str(number % 2)}
    lab.save_rows(rows)
    lab.compute()
    return lab, studies.report(lab.study, workspace=lab.workspace)


@pytest.fixture
def page(finished, open_page):
    return open_page(finished[1].report)


def test_the_page_opens_with_the_verdicts_and_highlights_the_best_on_validation(page):
    rows = shown_table(page, "test accuracy on scenes")
    assert [row["Verdict"] for row in rows] == ["", "better", "better", *["worse"] * 4]
    assert [row["Accuracy"].split()[0] for row in rows[:3]] == ["36.25", "50.00", "100.00"]
    assert page.locator("tr.best td:first-child").all_inner_texts() == [f"{LONG} 1"]
    assert findings(page) == (
        f"On scenes, {LONG} 1 is best on validation, and has a test accuracy of 50.00 ± 0.00. On "
        "test, 2 rows are better than Base ✓, by 13.75 to 63.75 points; and 4 rows are worse than "
        f"Base ✓, by 23.75 to 36.25 points. The only significant effect of the grid is that of "
        f"test 0 → 1 in {'unbroken_' * 9}, at +12.50 ± 0.00 points."
    )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ([], "On scenes, test accuracy runs from 25.00 ± 0.00 for a to 50.00 ± 0.00 for b. On "),
        (["variants={a: {}}"], "On scenes, a has a test accuracy of 25.00 ± 0.00."),
        (["seeds=[0]"], "50.00 for b. There are too few runs to tell b from a."),
        (["variants.b.model.test=2"], "The difference from a is undecided for b."),
        (
            ["variants.b.model.test=2", "seeds={least: 3, most: 3, margin: 2}"],
            "b is equivalent to a, to within 2 points.",
        ),
        (["variants.b.model.val=3", "variants.c={model.val: 3}"], "b and c tie for best on val"),
        (
            ["variants.b.model.val=3", "ensembles={o: {members: [a, b], combine: oracle}}"],
            "b is best on validation among the rows that can be chosen there,",
        ),
        (["variants.b={model.val: 3, data.resplit: by-image}"], "On scenes"),
    ],
)
def test_findings_claim_no_more_than_the_runs_allow(finished, tmp_path, changes, said):
    lab = Lab(shutil.copytree(finished[0].folder, tmp_path / "lab"))
    lab.study.write_text(DATA + "variants: {a: {}, b: {model: {test: 4, family: 'knower:Knower'}}}")
    results = lab.results(*changes)
    (text,) = findings_of(lab.plan(*changes).study, results.summaries, results.effects)
    assert said in text and ("best" in text) == ("best" in said)
    assert bool(results.tables[0].highlighted) == ("best" in said)


def test_slices_and_the_grids_effects_are_shown(page):
    slices = {(r["Value"], r["Variant"]): r for r in shown_table(page, "Test accuracy by parity")}
    assert [slices[value, "Base ✓"]["Accuracy"][:5] for value in "01"] == ["47.50", "25.00"]
    effects = [row["Effect"] for row in shown_table(page, "Effects of the grid")]
    assert sorted(effects) == ["+0.00 ± 0.00", "+0.00 ± 0.00", "+12.50 ± 0.00*"]
    assert {"0.00", "12.50", "model.test"} <= set(plot_texts(page, "The colours span"))
    labels = " ".join(plot_texts(page, "Paired differences from"))
    assert f"{LONG} 1" in labels and f"{LONG} 2" in labels


def test_any_label_fits_a_phone_a_wide_screen_and_paper(page):
    def overhang(selector):
        edges = "all => all.map(e => e.getBoundingClientRect().right - innerWidth)"
        return max(page.eval_on_selector_all(selector, edges))

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert overhang("tr.best td:nth-child(3), .bar") <= 0
    page.set_viewport_size({"width": 1280, "height": 700})
    assert page.eval_on_selector_all(
        ".scroll", "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 640, "height": 700})  # A4, less margins of 2 cm
    assert overhang("td, .bar") <= 0
    style = page.locator(".bar i").first.evaluate("e => ({...getComputedStyle(e)})")
    assert style["printColorAdjust"] == "exact"
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(0, 0, 0)"


def test_a_legend_names_every_line_inside_its_figure():
    labels = [f"{LONG} {number} \U0010fffd" for number in range(16)]
    with (plot := Plot("lines", "")).draw(2) as figure:
        axes = figure.subplots()
        add_legend(figure, [axes.plot([0, 1])[0] for _ in labels], labels)
        (legend,) = figure.legends
        box = legend.get_window_extent()
    assert [text.get_text().replace("\n", " ") for text in legend.texts] == labels
    assert 0 < box.x0 < box.x1 < figure.bbox.x1 and 0 < box.y0 < box.y1 < figure.bbox.y1
    assert axes.bbox.height > figure.dpi and plot.missing_characters == "\U0010fffd"


def test_a_partly_right_answer_is_marked_so(page):
    card = page.locator(".card", has_text="◐ rare").first
    assert "×9; rare ×1" in card.inner_text() and "Partly right: credit 0.3" in card.inner_text()
    assert set(page.locator(".card b.right").all_inner_texts()).isdisjoint({"✓ rare", "✓ -5"})


def test_menus_and_content_agree_after_going_back(page):
    def view():
        menus = [
            menu.input_value() for menu in page.locator(".types select, #controls select").all()
        ]
        return menus, page.inner_text(".bars:visible"), page.inner_text("#summary")

    views = [view()]
    page.locator(".types select").select_option(index=1)
    page.select_option("[name=first]", "2")
    views.append(view())
    page.goto("about:blank")
    page.go_back()
    assert view() in views


def test_a_page_passed_on_alone_has_its_pdfs_and_sources(finished, open_page, tmp_path):
    page = open_page(shutil.copy(finished[1].report, tmp_path / "alone.html"))
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF").first.click()
    saved = finished[1].report.parent / "plots" / download.value.suggested_filename
    assert download.value.path().read_bytes() == saved.read_bytes()
    page.clock.install()
    page.locator("#priors summary", has_text="CSV").first.click()
    assert page.input_value("#priors textarea:visible").startswith("Question type,Questions,")
    (button := page.locator(".copy:visible")).click()
    expect(button).not_to_have_text("Copy")
    page.clock.run_for(3000)
    expect(button).to_have_text("Copy")


def test_sorted_errors_follow_the_run_and_not_its_names(finished, page, open_page, monkeypatch):
    def sort_first_error(row, category):
        page.select_option("[name=first]", row)
        page.select_option("[name=second]", "")
        page.locator(".card select").first.select_option(category)

    def changed(variants):
        changes = [f"variants={variants}", "grid={}"]
        lab.compute(*changes)
        return open_page(studies.report(lab.study, set=changes, workspace=lab.workspace).report)

    lab = finished[0]
    sort_first_error("0", "visual")
    sort_first_error("1", "metric")
    page.reload()
    errors = exported(page, "#export-sorted")
    assert [(e["label"], e["category"]) for e in errors] == [
        ("Base ✓", "visual"),
        (f"{LONG} 1", "metric"),
    ]
    assert errors[0]["answer"] == "-5"
    monkeypatch.setattr("vqalab.report.page.examples._MAX_ERRORS", 0)  # It is no longer sampled.
    renamed = changed("{new: {model.test: 1}, renamed: {model.guess: [rare, '-5']}}")
    assert exported(renamed, "#export-sorted") == [errors[0] | {"label": "renamed"}]
    monkeypatch.undo()
    other = changed("{base: {label: Base ✓, model.test: 3, model.guess: [rare, '-5']}}")
    assert other.is_hidden("#export-sorted") and "Sorted" not in other.inner_text("#summary")


def test_sorting_goes_on_in_a_browser_that_refuses_storage(page):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page.reload()
    page.select_option("[name=second]", "")
    page.locator(".card select").first.select_option("visual")
    assert page.is_visible("#unstored") and len(exported(page, "#export-sorted")) == 1


def test_a_csv_guards_formulas_and_leaves_signed_numbers_alone():
    assert csv_text(["-5", "+.5"], [["-5+1", "=1"]]) == "-5,+.5\n'-5+1,'=1\n"
