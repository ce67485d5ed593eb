"""A stage that is computed in pieces gives what it would whole, and resumes from its pieces."""

import pytest

from benchmarks.stages import run_stages
from tests.lab import PAIR, STUDY, UMAE_STUDY, computed
from vqalab.devices import model_cache
from vqalab.metrics.text import bertscore
from vqalab.models import classifier_family
from vqalab.models.classifier import inference as classifier_inference
from vqalab.models.umae import inference as umae_inference
from vqalab.models.umae import stages as umae_stages
from vqalab.store.garbage import Garbage
from vqalab.store.pieces import Piece
from vqalab.store.work_item import WorkItem

NEVER = 10**9
SWEEP = "decode.qa-e={strategy: [beam, nucleus], max_tokens: 3}"


@pytest.fixture
def rows_per_piece(monkeypatch):
    """Return a function that sets the size of all pieces."""
    for module in (umae_stages, umae_inference):
        monkeypatch.setattr(module, "ROWS_PER_BLOCK", 8)

    def set_size(rows):
        for module in (umae_stages, classifier_family):
            monkeypatch.setattr(module, "_ROWS_PER_PIECE", rows)

    yield set_size
    model_cache.release_model()


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: calls.append(a) or function(*a))
    return calls


def contents(plan):
    """Return the facts and files of each stage that could be split or reads one that could."""
    found = {}
    for key, stage in plan.state.requested.items():
        if stage.kind != "training" and stage.models:
            artefact = plan.cache.artefact(stage)
            found[key] = artefact.facts
            for file in artefact.manifest["files"]:
                name, _, suffix = file.partition(".")
                is_table = suffix == "parquet"
                found[key, file] = (
                    artefact.table(name).to_pylist() if is_table else (artefact / file).read_bytes()
                )
    return found


def forget_predictions(plan):
    for stage in plan.state.requested.values():
        if stage.kind != "training" and stage.models:
            plan.cache.remove(stage)


def stored_pieces(lab):
    return list(lab.workspace.glob("stages/pieces/*/*/manifest.json"))


def test_classifiers_give_the_same_bits_at_any_size_of_piece(lab, rows_per_piece, monkeypatch):
    lab.study.write_text(f"{STUDY}{PAIR}train.epochs: 1\n")
    data = "data={format: shapes, scenes: 200, questions_per_scene: 20}"
    rows_per_piece(NEVER)
    expected = contents(plan := lab.compute(data))
    assert not plan.state.computed_pieces
    loads, counts = calls_of(monkeypatch, classifier_inference, "load_weights"), []
    for size in (256, 400):
        forget_predictions(plan)
        rows_per_piece(size)
        plan = lab.plan(data)
        run_stages(plan.state, list(plan.state.requested.values()), "cpu")
        assert contents(plan) == expected and not stored_pieces(lab)
        titles = {plan.cache.pieces[key].title for key in plan.state.computed_pieces}
        assert titles == {"predict", "vcc-outputs", "acp-outputs"}
        counts.append(len(plan.state.computed_pieces))
    assert counts[0] > counts[1]
    assert len(loads) == 4  # SAN, for validation and for test, at each size


def test_decoding_gives_the_same_bits_at_any_size_of_piece(lab, rows_per_piece, monkeypatch):
    lab.study.write_text(UMAE_STUDY)
    rows_per_piece(NEVER)
    expected = contents(plan := lab.compute(SWEEP))
    assert any(found.get("notes") for key, found in expected.items() if isinstance(key, str))
    loads, counts = calls_of(monkeypatch, umae_inference, "load_network"), []
    for size in (8, 20):
        forget_predictions(plan)
        model_cache.release_model()
        rows_per_piece(size)
        plan = lab.compute(SWEEP)
        assert contents(plan) == expected and not stored_pieces(lab)
        counts.append(len(plan.state.computed_pieces))
    assert counts[0] > counts[1] > 0
    assert len(loads) == 2


def test_an_interrupted_stage_resumes_from_its_pieces_which_gc_keeps(
    lab, rows_per_piece, monkeypatch
):
    lab.study.write_text(UMAE_STUDY)
    rows_per_piece(8)
    expected = contents(whole := lab.twin().compute())
    run = WorkItem.run

    def run_until_two_pieces_are_stored(item):
        if len(stored_pieces(lab)) == 2:
            raise KeyboardInterrupt
        run(item)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(WorkItem, "run", run_until_two_pieces_are_stored)
        lab.keep()
    Garbage.find(lab.plan().workspace).remove()
    plan = lab.compute()
    assert len(plan.state.computed_pieces) == len(whole.state.computed_pieces) - 2
    assert contents(plan) == expected and not computed(lab.compute())


def test_pieces_of_lost_weights_are_not_joined_with_those_of_new_ones(lab, rows_per_piece):
    """On a GPU, training again under the same key gives other weights."""
    lab.study.write_text(UMAE_STUDY)
    rows_per_piece(8)
    forget_predictions(plan := lab.compute())
    plan = lab.plan()
    cell = plan.entries[0].cell
    piece = next(s for s in plan.cache.missing(cell.goals).values() if isinstance(s, Piece))
    WorkItem.of(piece, workspace=plan.workspace).run()
    assert piece.key not in lab.plan().cache.missing(cell.goals)
    manifest = plan.cache.artefact(cell.model.trained["umae"]).folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"checksums": {', '"checksums": {"x": "0", '))
    assert piece.key in lab.compute().state.computed_pieces


def test_bertscore_has_a_device_and_the_rest_of_the_score_has_none(lab, monkeypatch):
    lab.study.write_text(UMAE_STUDY)
    lab.add_bertscore()
    kinds, run = [], WorkItem.run
    embedded = calls_of(monkeypatch, bertscore, "bertscore")

    def recording_run(item):
        before = len(embedded)
        run(item)
        if item.name.endswith("score"):
            kinds.append((item.kind, len(embedded) > before))

    monkeypatch.setattr(WorkItem, "run", recording_run)
    metrics = lab.results().records[0]["metrics"]
    assert set(kinds) == {("network", True), ("light", False)}
    assert metrics["bertscore"] > 0 and "rouge_l" in metrics
