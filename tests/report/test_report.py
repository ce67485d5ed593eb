import ast
import csv
import json
from pathlib import Path

import numpy as np
import pytest

import vqalab
from tests.lab import SAN, accuracies
from vqalab.report.results import Results
from vqalab.study.gather import gather_record

LABEL = "=[b]CE→LSTM_1 & <i>50%|"


def test_the_report_imports_none_of_the_objects_that_plan_or_run_a_study():
    live = {"Plan", "TableEntry", "Cell", "CellModel", "ScoredPart", "Search", "Stage"}
    live |= {"StageCache", "RunState", "gather_record", "with_dependencies"}
    package = Path(vqalab.__file__).parent
    for file in [*package.glob("report/**/*.py"), package / "study" / "records.py"]:
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        imported = {node.name for node in nodes if isinstance(node, ast.alias)}
        assert not imported & live, file


def test_every_format_shows_the_same_numbers_and_keeps_labels_as_text(lab):
    lab.add(f"variants: {{gvqa: {{}}, san: {{label: '{LABEL}', model: {SAN}}}}}\nseeds: [0, 1, 2]")
    results = lab.results()
    scores = accuracies(results)
    san, gvqa = (np.mean([scores[name, seed] for seed in range(3)]) for name in (LABEL, "gvqa"))
    folder = results.report.parent
    with (folder / "table.csv").open(encoding="utf-8") as file:
        line = next(line for line in csv.DictReader(file) if line["variant"] == "san")
    assert line["label"] == f"'{LABEL}"
    assert float(line["mean"]) == pytest.approx(san, abs=0.01)
    assert float(line["difference"]) == pytest.approx(san - gvqa, abs=0.01)
    shown = {
        repr(results): LABEL,
        results.report.with_suffix(".md").read_text(): r"=\[b\]CE→LSTM\_1 \& \<i\>50%\|",
        (folder / "table.tex").read_text(): r"CE{\textrightarrow}LSTM\_1 \&",
        results._repr_html_(): "&amp; &lt;i&gt;",
    }
    for text, label in shown.items():
        assert label in text and f"{float(line['mean']):.2f}" in text


def test_one_seed_has_no_interval_and_no_test(lab):
    lab.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}")
    results = lab.results()
    assert not {"±", "*"} & set(str([table.rows for table in results.tables]))
    assert results.notes[0].startswith("With one seed")


def test_split_seeds_give_the_mean_gain_and_its_standard_error(lab):
    lab.add(f"variants: {{san: {{model: {SAN}}}, gvqa: {{}}}}\nsplit_seeds: [0, 1, 2]")
    results = lab.results("data.resplit=changing-priors")
    tested = [r["metrics"]["accuracy"] for r in results.records if r["split"] == "test"]
    gains = np.subtract(tested[3:], tested[:3])
    differences = results.tables[1]
    shown = dict(zip(differences.header, differences.rows[0], strict=True))
    assert float(shown["Δ"].split()[0].replace("−", "-")) == pytest.approx(gains.mean(), abs=0.02)
    assert float(shown["s.e. of splits"]) == pytest.approx(gains.std(ddof=1) / 3**0.5, abs=0.02)
    assert {r["split"] for r in results.records} == {"test", "val"}


def test_rows_on_other_test_questions_are_not_compared(lab):
    lab.add("variants: {given: {}, other: {data.resplit: by-image}, twin: {}}")
    results = lab.results()
    assert [row[-1] for row in results.tables[0].rows] == ["", "–", "+0.00"]
    assert any("other has no run on the baseline's test" in note for note in results.notes)
    assert any("twin is the same computation as given" in note for note in results.notes)


def test_an_unfinished_study_and_mixed_devices_are_noted(lab):
    plan = lab.compute()
    manifest = plan.cache.artefact(plan.entries[0].cell.model.trained["vcc"]) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"device": "NVIDIA H100"}))
    results = Results.write(gather_record(lab.plan("seeds=[0, 1]")))
    assert results.tables[0].rows[0][1] == "1/2"
    assert "These results come from different kinds of device: NVIDIA H100, cpu." in results.notes
    assert results.notes[-1] == "1 of 2 runs have not finished."


def test_a_row_lacks_a_metric_that_one_of_its_runs_lacks(lab):
    changes = ("model={family: san}", "train.epochs=1", "train.lr=1e-6")
    first = lab.results(*changes, "seeds=[0]").predictions("san").to_pylist()
    answers = {row["id"]: row["answer"] for row in first}
    rows = [
        row | {"choices": list({row["answer"], answers.get(row["id"], "neither")})}
        for row in lab.rows()
    ]
    lab.save_rows(rows)
    results = lab.results(*changes, "seeds=[0, 1]")
    tested = [record["metrics"] for record in results.records if record["split"] == "test"]
    assert ["multiple_choice" in metrics for metrics in tested] == [True, False]
    assert "multiple_choice" not in (results.report.parent / "table.csv").read_text()
    assert any("score.word_vectors" in note for note in results.notes)


def test_test_questions_that_train_has_too_are_counted(lab):
    rows = lab.rows()
    copies = [
        row | {"id": f"copy-{n}", "question": row["question"].upper(), "split": "train"}
        for n, row in enumerate(rows[-7:])
    ]
    lab.save_rows(rows + copies)
    notes = lab.results("model={family: prior}").notes
    assert any(" 7 test questions are also in train" in note for note in notes)


def test_a_row_that_has_not_learned_is_noted(lab):
    lab.add(f"variants: {{idle: {{model: {SAN}, train.lr: 1e-9}}}}")
    lab.add("variants.prior: {model: {family: prior}}")
    results = lab.results()
    prior = accuracies(results, "val")["prior", 0]
    (note,) = (note for note in results.notes if "does no better in domain" in note)
    assert note.startswith("idle ") and f"against {prior:.2f}" in note


def test_a_stage_whose_first_epoch_was_its_best_is_noted(lab):
    plan = lab.compute(f"model={SAN}")
    manifest = plan.cache.artefact(plan.entries[0].cell.model.trained["san"]) / "manifest.json"
    stored = json.loads(manifest.read_text())
    for best in (1, 2):
        stored["facts"]["best_epoch"] = best
        manifest.write_text(json.dumps(stored))
        notes = lab.results(f"model={SAN}").notes
        assert any("first epoch was its best" in note for note in notes) == (best == 1)
