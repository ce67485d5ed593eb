"""A stage whose output changes must change its key, or users would be served the old result.

After raising a version, add its new name to the record with `UPDATE_GOLDEN=1 pytest tests/store`.
"""

import json
import os
import shutil
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pytest
from PIL import Image

from tests.data.test_shards import write_shards
from tests.data.test_vcr import write_vcr
from tests.lab import SAN, STUDY, UMAE_STUDY, Lab, write_regions
from tests.models.test_baselines import MODELS, UPDN, variants
from tests.store import fingerprints
from tests.tiny_backbones import write_detector
from vqalab.metrics.settings import EvaluatorName
from vqalab.models.family import Family
from vqalab.store.stage import Stage

RECORDS = Path(__file__).with_name("golden")
HELPERS = {"vqalab.training.loop:fit", "vqalab.models.classifier.inference:save_predictions"}
# Its output is a server's. tests/models/api fixes what it sends, and how it reads a reply.
HOSTED = {"vqalab.models.api.inference:ask_part"}
# No result depends on it: it only feeds the estimate of memory that `plan` prints.
ESTIMATING = {"vqalab.models.umae.backbones.sizes:measure"}
# It copies one file of the stage `tokens`, which has a record.
COPYING = {"vqalab.data.tokens:save_words"}
# These have no record. tests/study/test_imported_rows.py compares each with an outside truth.
IMPORTING = {
    "vqalab.bundles.testing:answer_part",
    "vqalab.data.seen:count_seen",
    "vqalab.data.seen:save_seen",
    "vqalab.models.imported.files:import_predictions",
}
ANSWERS = ["Red.", "red", " ", "two", "2", "the dog's", "", "yes", "dark red", "red"]


def in_turn(run, rows, start):
    """Predict a few fixed texts in turn, so that their scores can be recorded exactly."""
    ids = rows.read()["id"]
    turns = range(start, start + len(ids))
    answers = [("yes", "Red.", "two", "star", "no")[n % 5] for n in turns]
    reasons = [("the star is red", "there are two circles", "")[n % 3] for n in turns]
    table = pa.table({"id": ids, "answer": answers, "explanation": reasons})
    run.output.save_table("predictions", table)


class InTurn(Family):
    start: int = 0

    def trained_stages(self):
        return ()

    def explains(self):
        return True

    def train(self, setup):
        return {}

    def predict(self, setup, trained, part):
        arguments = {"rows": part.select("id"), "start": self.start}
        return Stage(
            "fixed", in_turn, arguments, in_key=lambda call: call._replace(function="in_turn")
        )


FIXED = f"{{family: '{__name__}:InTurn'}}"


def classifiers(lab):
    baselines = variants(*MODELS).replace("san:", "san-lmh:").partition("\n")[2]
    # MCB's signed root would magnify the rounding in which CPUs differ.
    baselines = baselines.replace("mcb: {", "mcb: {train.optimizer: sgd, train.lr: 1e-3, ")
    return f"""{STUDY}parts: true
variants:
  gvqa: {{}}
  joint: {{model.vcc_loss: false, model.concept_extractor: lstm, model.cluster_predictor: lstm}}
  plain-vcc:
    model.sigmoid_start: even
    model.negatives: cluster
    model.clustering: agglomerative
    model.word_vectors: sentence-transformers/all-MiniLM-L6-v2
  san: {{model: {SAN}, data: {{format: shapes, scenes: 100, resplit: changing-priors}}}}
  groups:
    model: {SAN}
    data: {{format: shapes, scenes: 100, resplit: changing-priors, validation: changing-priors}}
  pooled: {{model: {SAN}, features.grid: 2}}
{baselines}
ensembles:
  fitted: {{members: [nmn, updn], combine: fitted}}
  product: {{members: [nmn, updn]}}
  oracle: {{members: [nmn, updn], combine: oracle}}"""


def training_loop(lab):
    return f"""{STUDY}variants:
  adam: {{model: {SAN}, train.weight_decay: 0.5, train.warmup: 0.3, train.clip_norm: 0.1}}
  sgd: {{model: {SAN}, train.optimizer: sgd, train.schedule: linear, train.clip_value: 0.01}}
  rmsprop: {{model: {SAN}, train.optimizer: rmsprop, train.schedule: constant, train.lr_decay: 0.9}}
  shuffled: {{model: {SAN}, train.questions_per_image: 1, train.batch_size: auto}}"""


def regions(lab):
    write_regions(lab.folder, columns=6)
    return f"{STUDY}variants: {{updn: {{model: {UPDN}, features: {{regions: regions.tsv}}}}}}"


def umae(lab):
    write_detector(lab.folder / "detector")
    listed = "".join(f"images/{number:07}.png,star|red circle\n" for number in range(20))
    (lab.folder / "objects.csv").write_text(f"image,objects\n{listed}")
    return f"""{UMAE_STUDY}data.scenes: 20
train.epochs: 1
variants:
  lora: {{model.finetune: lora, data: {{a: {{format: shapes, scenes: 20, upsample: 2}}}}}}
  joint: {{model.route: joint, model.objects: {{file: objects.csv}}, decode: {{}}}}
  untuned:
    model.finetune: none
    model.objects: {{detector: ./detector, threshold: 0.1}}
    decode.qa-e:
      - {{strategy: beam, beams: 2, max_tokens: 5}}
      - {{strategy: top-k, k: 5, max_tokens: 5}}
      - {{strategy: [nucleus, typical], p: 0.8, max_tokens: 5}}"""


def explanation_scores(lab):
    return f"""data: {{format: shapes, scenes: 24, questions_per_scene: 4}}
model: {FIXED}
same_subset: true
variants: {{first: {{}}, second: {{model.start: 5}}}}"""


def formats(lab):
    """Write each official layout, with the blank and oddly written answers of real files."""
    (folder := lab.folder / "official").mkdir()
    write_vcr(folder / "vcr")
    files, okvqa = {}, folder / "okvqa"
    for offset, split in ((0, "train"), (20, "val"), (40, "test")):
        ids = range(offset, offset + 20)
        text = "What color is it?"
        questions = [{"question_id": n, "image_id": n, "question": text} for n in ids]
        answers = {n: (ANSWERS * 2)[n % 10 :][:10] for n in ids}
        labels = [{"question_id": n, "answers": [{"answer": a} for a in answers[n]]} for n in ids]
        raw = [{"answer": a, "raw_answer": f"{a}s"} for a in ANSWERS]
        choices = {
            "choices": ["red", "two", "no"],
            "correct_choice_idx": 0,
            "rationales": ["a", " "],
        }
        files |= {
            folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json": questions,
            folder / f"v2_mscoco_{split}2014_annotations.json": labels,
            folder / f"vqacp_v2_{split}_questions.json": questions,
            folder / f"vqacp_v2_{split}_annotations.json": labels,
            okvqa / f"OpenEnded_mscoco_{split}2014_questions.json": questions,
            okvqa / f"mscoco_{split}2014_annotations.json": [a | {"answers": raw} for a in labels],
            folder / f"aokvqa_v1p0_{split}.json": [
                q | choices | ({} if split == "test" else {"direct_answers": answers[n]})
                for n, q in zip(ids, questions, strict=True)
            ],
            folder / f"vqaX_{split}.json": {
                n: q | a | {"explanation": ["It is red.", ""]}
                for n, q, a in zip(ids, questions, labels, strict=True)
            },
        }
        for n in ids:
            Image.new("RGB", (8, 8), (n, 0, 0)).save(folder / f"{n:012}.jpg")
    okvqa.mkdir()
    for file, content in files.items():
        file.write_text(json.dumps(content))
    rows = (f'{n:012}.jpg;Is it red?;"{"|".join(ANSWERS[n % 7 :])}"' for n in range(60))
    (folder / "table.csv").write_text("\n".join(["Image;Question;Answers", *rows]))
    paths = dict.fromkeys(("vqa-v2", "vqa-cp-v2", "aokvqa", "vqa-x"), "official")
    paths |= {"okvqa": "official/okvqa, images: official", "vcr": "official/vcr"}
    paths |= {"table": "official/table.csv"}
    write_shards(lab)
    paths |= {"hub": "./shards, limit: 40, train_share: 0.5, slices: [answer]"}
    turns = [
        {"from": "human", "value": "<image>Which?\nA. Red.\nB. two"},
        {"from": "gpt", "value": "A"},
    ]
    conversations = [{"image": f"{n:012}.jpg", "conversations": turns} for n in range(30)]
    (folder / "talks.json").write_text(json.dumps(conversations))
    paths |= {"llava": "official/talks.json"}
    lines = (
        f"  {name}: {{data: {{format: {name}, path: {path}}}}}" for name, path in paths.items()
    )
    head = f"model: {FIXED}\nscore: {{metrics: [], word_vectors: vectors.txt}}\nvariants:"
    mix = "a: {format: shapes, scenes: 20}, b: {format: aokvqa, path: official, use: test}"
    table = "data: {format: table, path: official/table.csv}"
    by_evaluator = (
        f"  by-{name}: {{{table}, score.evaluator: {name}}}" for name in get_args(EvaluatorName)
    )
    return "\n".join([head, *lines, *by_evaluator, f"  zero-shot: {{data: {{{mix}}}}}"])


CASES = [classifiers, training_loop, regions, umae, explanation_scores, formats]


@pytest.fixture(scope="module")
def context_of(fixtures, tmp_path_factory):
    contexts = {}

    def context_of(case):
        if case not in contexts:
            lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("golden") / "lab"))
            lab.study.write_text(case(lab))
            contexts[case] = lab.compute().context
        return contexts[case]

    return context_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_no_stage_changes_its_output_under_the_same_key(context_of, case, request):
    if case is explanation_scores:
        request.getfixturevalue("with_spice")
    context, now = context_of(case), {}
    assert context.state.counts()["failed"] == 0
    for stage in context.state.requested.values():
        name = fingerprints.name_of(stage)
        while name in now:  # It differs from another stage only in the bytes of a file.
            name += "'"
        now[name] = fingerprints.of(stage, context.cache.artefact(stage))
    update = bool(os.environ.get("UPDATE_GOLDEN"))
    fingerprints.compare(now, RECORDS / f"{case.__name__}.json", update=update)


def test_every_stage_is_in_some_case(context_of, with_spice):
    stages = (stage for case in CASES for stage in context_of(case).state.requested.values())
    covered = set(map(fingerprints.function_of, stages))
    exempt = HELPERS | HOSTED | ESTIMATING | COPYING | IMPORTING
    assert set(fingerprints.stage_functions()) - covered == exempt


@pytest.mark.parametrize("change", [{"hash": 2}, {"sizes": [1.01]}])
def test_a_changed_output_is_recorded_only_under_a_new_name(tmp_path, change):
    file, output = tmp_path / "record.json", {"sizes": [1.0], "hash": 1}
    fingerprints.compare({"read 1": output}, file, update=True)
    with pytest.raises(AssertionError, match="Raise the version"):
        fingerprints.compare({"read 1": output | change}, file, update=True)
    assert json.loads(file.read_text()) == {"read 1": output}
    fingerprints.compare({"read 2": output | change}, file, update=True)
    assert json.loads(file.read_text()) == {"read 2": output | change}
