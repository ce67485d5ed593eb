"""A study in which no row trains needs no train split, and holds nothing out."""

import pytest

import vqalab
from tests.lab import computed
from vqalab import InputError
from vqalab.api.studies import with_page
from vqalab.study.gather import gather_record

STUDY = """\
name: tiny
data: {format: table, path: data/questions.jsonl}
model: {family: umae, backbone: ./blip, finetune: none, tasks: [q-a]}
train: {precision: float32}
decode: {q-a: {strategy: greedy, max_tokens: 2}}
resources: {gpus: 0}
"""
TABLE = "format: table, path: data/questions.jsonl"


@pytest.fixture
def untuned(lab):
    """Return a lab with an untuned model, and 24 questions on 24 images without splits."""
    lab.study.write_text(STUDY)
    lab.save_rows([{k: v for k, v in row.items() if k != "split"} for row in lab.rows()[:192:8]])
    return lab


def with_splits(lab, *names):
    rows = lab.rows()
    lab.save_rows([row | {"split": names[n % len(names)]} for n, row in enumerate(rows)])


def scored(results):
    return {(r["dataset"], r["split"]): r["counts"]["questions"] for r in results.records}


def test_every_question_of_a_table_without_splits_is_scored(untuned):
    results = with_page(untuned.results(), gather_record(untuned.plan()))
    assert scored(results) == {("table", "test"): 24}
    assert set(results.predictions("umae")["id"].to_pylist()) == {r["id"] for r in untuned.rows()}
    page = results.report.read_text()
    assert not any(word in page for word in ("chosen on", "zero-shot", "train's", "train&#39;s"))


@pytest.mark.parametrize("names", [["test"], ["val"], ["train", "val"], ["train", "val", "test"]])
def test_only_the_last_split_and_its_images_are_needed(untuned, names):
    with_splits(untuned, *names)
    for row in untuned.rows():
        if row["split"] != names[-1]:
            (untuned.folder / "data" / row["image"]).unlink()
    assert scored(untuned.results()) == {("table", "test"): 24 // len(names)}


@pytest.mark.parametrize(
    "change",
    [
        "variants={untuned: {}, prior: {model: {family: prior}, decode: {}}}",
        "model.shots=2",
        "decode.q-a={strategy: [greedy, beam], max_tokens: 2}",
        "search={space: {decode.q-a.max_tokens: {choice: [2, 3]}}, trials: 2}",
        "data.validation=ordinary",
    ],
)
def test_whatever_learns_or_chooses_gets_the_data_divided(untuned, change):
    plan = untuned.plan(change)
    models = [work.model for work in plan.known_work()]
    assert {model.data.split.test.size for model in models} == {8}
    with_splits(untuned, "test")
    with pytest.raises(InputError, match="needs train and val or test"):
        untuned.plan(change)


def test_one_seed_of_a_model_that_no_seed_changes_says_as_much_as_several(untuned):
    with_splits(untuned, "train", "test")
    untuned.add("""variants:
  prior: {model: {family: prior}, decode: {}}
  greedy: {}
  shots: {model.shots: 2}
  sampled: {decode.q-a.strategy: nucleus}
  swapped: {model.test_image: random}
ensembles: {both: {members: [prior, greedy], combine: mean}}""")
    one = {s.row.variant: s for s in untuned.results().summaries}
    has_interval = {name for name in one if one[name].test["accuracy"].half_width is not None}
    assert has_interval == {"prior", "greedy", "both"}
    assert {name for name in one if one[name].decision} == {"greedy", "both"}

    dropped = (f"variants.{name}=null" for name in ("shots", "sampled", "swapped"))
    for summary in untuned.results("seeds=[0, 1]", *dropped).summaries:
        expected = one[summary.row.variant].test["accuracy"].half_width
        assert summary.test["accuracy"].half_width == pytest.approx(expected)


def test_a_study_that_gains_validation_keeps_its_test_predictions(untuned):
    with_splits(untuned, "train", "val", "test")
    untuned.compute()
    assert computed(untuned.compute("data.validation=ordinary"))["q-a"] == 1


def test_a_note_names_only_the_choices_that_were_made(untuned):
    def choices(change):
        return [note for note in untuned.results(change).notes if "chosen on" in note]

    assert not choices("model.shots=2")
    assert choices("decode.q-a={strategy: [greedy, beam], max_tokens: 2}") == [
        "Settings were chosen on only 2 validation questions."
    ]


def test_several_datasets_are_each_tested_whole(untuned):
    data = f"data={{a: {{{TABLE}, use: test}}, b: {{{TABLE}, limit: 5}}}}"
    expected = {("a", "test"): 24, ("b (a sample of 5)", "test"): 5}
    assert scored(untuned.results(data)) == expected


def test_an_unlabelled_test_split_is_answered_for_its_leaderboard(untuned):
    with_splits(untuned, "val", "test")
    untuned.save_rows([r | {"answer": ""} if r["split"] == "test" else r for r in untuned.rows()])
    (cell,) = untuned.compute().cells
    assert [dataset.split.unlabelled.size for dataset in cell.leaderboards] == [12]
    assert not untuned.plan("data.leaderboard=false").cells[0].leaderboards


def test_export_takes_a_named_row_but_never_chooses_on_test(untuned, tmp_path):
    untuned.add("variants: {short: {}, long: {decode.q-a.max_tokens: 3}}")
    untuned.keep()
    with pytest.raises(InputError, match="only tests"):
        vqalab.export(untuned.study, "best", tmp_path / "best", workspace=untuned.workspace)
    vqalab.export(untuned.study, "long", tmp_path / "long", workspace=untuned.workspace)
    assert (tmp_path / "long" / "bundle.json").exists()
