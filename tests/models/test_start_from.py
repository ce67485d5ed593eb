"""Tests continuing a training from a bundle."""

import shutil

import pytest
import torch

import vqalab
from tests.lab import SAN, UMAE_STUDY, Lab, computed, trained, weights, write_backbone
from vqalab import InputError
from vqalab.store.artefact import Artefact

STILL = ("train.epochs=1", "train.lr=1e-12", "seeds=[7]")


def bundle_part(bundle, name):
    (file,) = bundle.glob(f"parts/*/{name}")
    return Artefact.in_folder(file.parent)


def test_a_classifier_keeps_each_known_words_and_answers_weights(lab, bundles):
    rows = [row for row in lab.rows() if row["answer"] != "red"]
    for row in rows[:40]:
        row |= {"question": f"Aardvark, {row['question']}", "answer": "aardvark"}
    lab.save_rows(rows)
    plan = lab.compute(f"model={SAN}", f"model.start_from={bundles / 'san'}", *STILL)
    stage = plan.entries[0].cell.model.trained["san"]
    new, old = weights(trained(plan, "san")), weights(bundle_part(bundles / "san", "weights.*"))
    for layer, kind, argument in (
        ("embed", "words", "vocabulary"),
        ("classify", "answers", "answers"),
    ):
        ours = plan.cache.artefact(stage.arguments[argument]).json(kind)
        theirs = bundle_part(bundles / "san", f"{kind}.json").json(kind)
        assert "aardvark" in ours and "aardvark" not in theirs
        shared = sorted({*ours} & {*theirs})
        rows = [[names.index(name) for name in shared] for names in (ours, theirs)]
        assert rows[0] != rows[1]
        for name in [name for name in new if name.startswith(f"{layer}.")]:
            torch.testing.assert_close(new.pop(name)[rows[0]], old.pop(name)[rows[1]])
    torch.testing.assert_close(new, old)


def test_the_bundle_counts_by_its_weights_and_hands_on_what_it_has_seen(lab, bundles):
    source, start = Lab(bundles / "lab"), (f"model={SAN}", *STILL)
    lab.compute(*start, f"model.start_from={bundles / 'san'}")
    shutil.copytree(bundles / "san", lab.folder / "moved")
    index = lab.folder / "moved" / "bundle.json"
    index.write_text(index.read_text().replace('"exported": "2', '"exported": "3'))
    assert not computed(lab.compute(*start, "model.start_from=moved"))
    assert "san" in computed(lab.compute(*start))

    rows = source.rows()
    lab.save_rows(rows[16:])
    further = [*start, f"model.start_from={lab.folder / 'moved'}"]
    lab.compute(*further)
    vqalab.export(lab.study, "san", lab.folder / "child", set=further, workspace=lab.workspace)
    lab.save_rows([row | {"split": "test"} for row in rows[:16]] + rows[16:])
    notes = lab.results(*start, "model.start_from=child").notes
    assert any("child learned from 16 of the 112 test questions" in note for note in notes)


def test_umae_starts_with_the_bundles_weights(lab, bundles):
    lab.study.write_text(UMAE_STUDY)
    plan = lab.compute(f"model.start_from={bundles / 'umae'}", "data.scenes=20", *STILL)
    old = weights(bundle_part(bundles / "umae", "weights.*"))
    torch.testing.assert_close(weights(trained(plan, "umae")), old)
    for override, message in (("full", "has model.finetune: frozen-vision"), ("none", "needs")):
        with pytest.raises(InputError, match=message):
            lab.plan(f"model.start_from={bundles / 'umae'}", f"model.finetune={override}")


@pytest.mark.parametrize(
    ("bundle", "override", "message"),
    [
        ("both", "seeds=[0]", "is an ensemble"),
        ("umae", "seeds=[0]", "is of the family umae"),
        ("san", "model.sizes.hidden=32", "has model.sizes: .*hidden: 16"),
        ("san", "features.layer=2", "has features.layer: 3"),
        ("san", "features.backbone=./other", "whose files are not those of"),
        ("lab", "seeds=[0]", "not a bundle"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused_while_planning(
    lab, bundles, bundle, override, message
):
    write_backbone(lab.folder / "other", seed=1)
    with pytest.raises(InputError, match=message):
        lab.plan(f"model={SAN}", f"model.start_from={bundles / bundle}", override)
