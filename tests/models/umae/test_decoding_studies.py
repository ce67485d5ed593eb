"""Studies that decode UMAE: sweeps, grids, searches and test-time ablations."""

import random

import pytest

from benchmarks.stages import run_stages
from tests.lab import computed
from vqalab import InputError
from vqalab.decoding.settings import TASK_TITLES
from vqalab.models.umae.backbones.blip import Blip
from vqalab.store.work_item import ExecutionOptions

SWEEP = "decode.qa-e=[beam, {strategy: [nucleus, typical], p: [0.3, 0.9]}, {strategy: top-k, k: 5}]"


def chosen(results, task="qa-e"):
    """Return the labels of the settings that a task's sweeps chose."""
    return {r["setting"] for r in results.sweeps if r["chosen"] and r["task"] == task}


def test_texts_do_not_depend_on_the_batch(umae):
    texts = []
    for lab, sequences in ((umae, 1), (umae.twin(), 128)):
        plan = lab.plan(SWEEP, "data.scenes=76")
        goals = plan.entries[0].cell.goals
        run_stages(plan.state, goals, options=ExecutionOptions(decode_batch=sequences))
        decoded = (plan.cache.artefact(goal) for goal in goals if goal.title in TASK_TITLES)
        columns = ["id", "answer", "choice", "explanation"]
        texts.append([artefact.table("predictions", columns).sort_by("id") for artefact in decoded])
    assert texts[0] == texts[1]
    ids = max(texts[0], key=len)["id"].to_pylist()
    assert len(set(ids)) == len(ids) >= 101


def test_a_sweep_encodes_each_question_once_and_a_new_setting_runs_alone(umae, monkeypatch):
    umae.compute()
    prompts, encode = [], Blip.encode

    def recording_encode(network, features, image_of, batch):
        prompts.extend(batch)
        return encode(network, features, image_of, batch)

    monkeypatch.setattr(Blip, "encode", recording_encode)
    plan = umae.compute(SWEEP)
    assert computed(plan) == {"qa-e": 12, "score": 12}
    split = plan.entries[0].cell.model.data.split
    assert len(prompts) == split.test.size + split.validation[0].size
    assert computed(umae.compute(SWEEP.replace("k: 5", "k: [5, 6]"))) == {"qa-e": 2, "score": 2}


def test_the_setting_is_chosen_on_validation_and_its_scores_are_the_rows(umae):
    """Shuffling the test explanations changes the test scores, but not the chosen setting."""
    plan = umae.plan()
    table = plan.cache.artefact(
        next(s for s in plan.state.requested.values() if s.name == "shapes")
    )
    rows = table.table("questions", ["id", "question", "answer", "explanations"]).to_pylist()
    for number, row in enumerate(rows):
        split = "train" if number < 120 else "val" if number < 180 else "test"
        row |= {"split": split, "image": f"images/{row['id'][:7]}.png"}
    umae.save_rows(rows)
    overrides = (
        SWEEP,
        "data={format: table, path: data/questions.jsonl}",
        "score.explanations=all",
        "train.epochs=8",
    )
    results = umae.results(*overrides)
    by_setting = {r["setting"]: r for r in results.sweeps if r["split"] == "val"}
    (best,) = chosen(results)
    assert by_setting[best]["metrics"]["cider"] == max(
        r["metrics"]["cider"] for r in by_setting.values()
    )
    assert results.records[1]["metrics"] == by_setting[best]["metrics"]
    assert "chosen by validation CIDEr" in repr(results)

    shuffled = random.Random(0).sample([row["explanations"] for row in rows[180:]], 60)
    umae.save_rows(
        rows[:180] + [r | {"explanations": e} for r, e in zip(rows[180:], shuffled, strict=True)]
    )
    again = umae.results(*overrides)
    assert chosen(again) == {best} and again.records[0]["metrics"] != results.records[0]["metrics"]


def test_joint_decoding_is_chosen_with_its_accuracy_and_answers_before_explanations(umae):
    results = umae.results(SWEEP, "decode.q-a=[greedy, beam]", "decode.q-ae=[greedy, nucleus]")
    rules = {record["task"]: record["chosen_by"] for record in results.sweeps}
    assert rules == {"q-a": ["accuracy"], "qa-e": ["cider"], "q-ae": ["cider", "s_t"]}
    (answering,) = chosen(results, "q-a")
    assert answering.startswith(results.records[0]["decoding"]["q-a"]["strategy"])


def test_a_grid_crosses_only_the_strategies_that_read_an_axis(umae):
    umae.add("grid: {decode.qa-e.p: [0.2, 0.8], decode.qa-e.strategy: [greedy, nucleus]}")
    plan = umae.compute()
    assert len(plan.entries) == 3 and computed(plan)["umae"] == 1


def test_a_search_over_decoding_trains_once_and_never_decodes_test_with_a_loser(umae):
    umae.add("search: {space: {decode.qa-e.p: {uniform: [0.1, 0.9]}}, trials: 5}")
    plan = umae.compute("decode.qa-e={strategy: nucleus}")
    assert (computed(plan)["umae"], computed(plan)["qa-e"]) == (1, 6)
    (search,) = plan.searches
    assert plan.entries[0].cell.model.decoding["qa-e"].p == search.winner.values["decode.qa-e.p"]


def test_a_search_tunes_a_row_that_trains_and_not_the_untuned_one(umae):
    umae.add("variants: {untuned: {model.finetune: none}, tuned: {}}")
    (search,) = umae.plan("search={space: {train.lr: [1e-3, 1e-2]}}").searches
    assert [row.variant for row in search.rows] == ["tuned"]


def test_cached_vision_features_give_the_same_texts(umae):
    kept, live = (umae.results(f"model.cache_vision={flag}") for flag in ("true", "false"))
    assert kept.predictions("umae")["explanation"] == live.predictions("umae")["explanation"]


def test_test_time_ablations_retrain_nothing(umae):
    names = (f"images/{number:07}.png" for number in range(60))
    (umae.folder / "o.csv").write_text("image,objects\n" + "".join(f"{n},star\n" for n in names))
    umae.add("model.objects: {file: o.csv}")
    umae.add("grid: {model.test_image: [own, none, random], model.test_objects: [true, false]}")
    plan = umae.compute()
    assert computed(plan)["umae"] == 1
    stages = [entry.cell.scored[0].predictions for entry in plan.entries]
    tables = [plan.cache.artefact(stage).table("predictions").sort_by("id") for stage in stages]
    assert len({tuple(table["confidence"].to_pylist()) for table in tables}) == 6
    original, swapped = (stages[n].arguments["inputs"]["pictures"].ids for n in (0, 4))
    assert all(first != second for first, second in zip(original, swapped, strict=True))


def test_qa_e_explains_the_models_own_answer_unless_gold_is_asked_for(umae):
    predicted = umae.results().predictions("umae").sort_by("id")
    results = umae.results("model.explain=gold")
    labels = umae.plan().entries[0].cell.model.data.split.test.select("answer").read()
    assert predicted["explained"] == predicted["answer"] != labels["answer"]
    assert results.predictions("umae").sort_by("id")["explained"] == labels["answer"]
    assert "given the right answer" in " ".join(results.notes)


def test_the_same_subset_is_what_vqalab_score_calls_common(umae):
    umae.add("same_subset: true\nvariants: {a: {}, b: {model.route: joint}}")
    results = umae.results("train.epochs=8")
    test = umae.plan().entries[0].cell.model.data.split.test
    truth = test.select("answer").read()["answer"].to_pylist()
    answers = [results.predictions(name).sort_by("id")["answer"].to_pylist() for name in "ab"]
    both = sum(a == b == right for a, b, right in zip(*answers, truth, strict=True))
    assert [record["questions"] for record in results.same_subset] == [both, both] and both


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("decode.qa-e={strategy: nucleus, k: 5}", "'k' has no effect with strategy nucleus"),
        ("decode.qa-e={temperature: 0.5}", "'temperature' has no effect with strategy beam"),
        ("decode.qa-e={strategy: nucleus, p: 1}", "less than 1"),
        ("decode.qa-e={strategy: top-k, k: 9000}", "keeps every token"),
        ("decode.qa-e=[beam, {beams: 5}]", "twice"),
        ("decode.qa-e={strategy: nucleus, top_p: 0.5}", "unknown key"),
        ("decode.qae=beam", "did you mean 'qa-e'|did you mean 'q-ae'"),
        ("model.tasks=[q-a]", "no model here decodes this task"),
        ("model={family: san}", "no model here decodes this task"),
        ("model.lora.rank=4", "model.lora.rank: has no effect"),
        ("search={space: {decode.qa-e.max_tokens: [5, 9]}, metric: accuracy}", "cannot change"),
        ("model.tasks=[qa-e]", "something must answer"),
        ("model.backbone=./backbone", "not an image-text-to-text model"),
        ("model.prompts={qa-e: '{question}'}", "must hold {question} and {answer}"),
    ],
)
def test_a_setting_without_effect_is_refused(umae, override, message):
    with pytest.raises(InputError, match=message):
        umae.plan(override)
