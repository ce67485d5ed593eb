"""A small study in a temporary folder: a table of scenes, a tiny backbone and word vectors."""

import base64
import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
import transformers
from safetensors.torch import load_file

import vqalab
from benchmarks.stages import execute_here
from tests.tiny_backbones import write_blip
from vqalab.api.studies import finished_plan, leased_workspace, load_plan
from vqalab.data.dataset import Dataset
from vqalab.data.settings import DataSettings
from vqalab.data.text import words
from vqalab.report.results import Results
from vqalab.store.planning import PlanContext
from vqalab.store.workspace import Workspace
from vqalab.study.gather import gather_record
from vqalab.study.retention import Retention

STUDY = """\
name: tiny
data: {format: table, path: data/questions.jsonl}
features: {backbone: ./backbone, size: 48, layer: 3, precision: float32}
model:
  family: gvqa
  word_vectors: vectors.txt
  sizes: {embedding: 8, classifier: 8, acp: 8, vcc: 16, vcc_head: 16, ap: 8, ce: 8, vv: 8}
train: {epochs: 2, batch_size: 32, lr: 1e-2, dropout: 0.2, precision: float32}
resources: {gpus: 0}
"""
UMAE_STUDY = """\
name: tiny
data: {format: shapes, scenes: 60, questions_per_scene: 4}
model: {family: umae, backbone: ./blip, finetune: frozen-vision}
train: {epochs: 2, batch_size: 12, lr: 3e-3, precision: float32}
decode: {qa-e: {strategy: greedy}}
score: {metrics: [rouge_l, cider], tokenizer: none}
resources: {gpus: 0}
"""
UNTUNED_STUDY = """\
name: tiny
data: {format: shapes, scenes: 90, questions_per_scene: 20}
model: {family: umae, backbone: ./blip, finetune: none, tasks: [q-a]}
train: {precision: float32}
decode: {q-a: {strategy: greedy, max_tokens: 2}}
resources: {gpus: 0}
"""
SAN = "{family: san, sizes: {embedding: 8, hidden: 16}}"
PAIR = f"""\
variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}
ensembles: {{both: {{members: [gvqa, san], combine: product}}}}
"""


def read_dataset(folder, **settings):
    """The dataset, and a function from a seed to its split."""
    context, data = PlanContext(Workspace.open(folder / "workspace")), DataSettings(**settings)
    dataset = Dataset.read(data, context)
    return context.cache.artefact(dataset.questions), lambda seed=0: dataset.split(
        data, seed, context
    )


def write_backbone(folder, seed=0):
    model = timm.create_model("test_resnet", num_classes=0)
    rng = np.random.default_rng(seed)
    for weight in model.parameters():
        if weight.dim() > 1:
            values = rng.normal(0, (2 / weight[0].numel()) ** 0.5, weight.shape)
            weight.data = torch.from_numpy(values).float()
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)


def write_regions(folder, columns, leave_out=0):
    """Each image's features are its number, in the first of two regions."""
    lines = []
    for number in range(59, leave_out - 1, -1):
        arrays = (
            np.array([[0, 0, 50, 20], [50, 20, 100, 40]]),
            np.array([[number, 1, 1], [0, 0, 1]]),
        )
        boxes, features = (base64.b64encode(a.astype("<f4").tobytes()).decode() for a in arrays)
        size = ["100", "40"] if columns == 6 else ["40", "100", *"abcd"]
        lines.append("\t".join([f"{number:07}.png", *size, "2", boxes, features]))
    (folder / "regions.tsv").write_text("\r\n".join([*lines, "", ""]))


def write_fixtures(folder):
    shapes, _ = read_dataset(folder, format="shapes", scenes=60)
    (folder / "data").mkdir()
    (shapes / "images").rename(folder / "data" / "images")
    rows = shapes.table("questions", ["id", "image", "question", "answer"]).to_pylist()
    for number, row in enumerate(rows):
        row["split"] = "train" if number < 320 else "val" if number < 384 else "test"
    Lab(folder).save_rows(rows)
    shutil.rmtree(folder / "workspace")
    vocabulary = sorted({w for row in rows for w in words(f"{row['question']} {row['answer']}")})
    vectors = np.random.default_rng(0).normal(size=(len(vocabulary), 12)).round(4)
    lines = (
        " ".join([word, *map(str, row)]) for word, row in zip(vocabulary, vectors, strict=True)
    )
    (folder / "vectors.txt").write_text("\n".join(lines))
    write_backbone(folder / "backbone")
    write_blip(folder / "blip", [*vocabulary, "and", "answer", "objects"])
    (folder / "study.yaml").write_text(STUDY)


@dataclass
class Lab:
    folder: Path
    workspace_name: str = "workspace"

    @property
    def study(self):
        return self.folder / "study.yaml"

    @property
    def workspace(self):
        return self.folder / self.workspace_name

    def twin(self):
        """The same study with an empty workspace."""
        return Lab(self.folder, "twin")

    def add(self, text):
        self.study.write_text(self.study.read_text() + text + "\n")

    def write_manuals_film(self):
        """The module and the study of the manual, on this lab's data and backbone."""
        manual = (Path(__file__).parents[1] / "docs" / "own-family.md").read_text("utf-8")
        for name, kind in (("film.py", "python"), ("film.yaml", "yaml")):
            (self.folder / name).write_text(manual.split(f"```{kind}")[1].split("```")[0])
        kept = [line for line in STUDY.splitlines() if line.startswith(("name", "data", "feat"))]
        self.study.write_text("\n".join(["extends: film.yaml", "seeds: [0]", *kept, ""]))

    def add_bertscore(self):
        """Score all explanations with BERTScore, on a tiny random model."""
        folder = self.folder / "distilbert-base-uncased"  # Its name tells which layer to read.
        lines = (self.folder / "vectors.txt").read_text().splitlines()
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(s.split()[0] for s in lines)]
        sizes = {"vocab_size": len(tokens), "dim": 32, "n_heads": 2, "hidden_dim": 32}
        transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).save_pretrained(folder)
        vocabulary = {token: number for number, token in enumerate(tokens)}
        transformers.BertTokenizer(vocabulary, model_max_length=512).save_pretrained(folder)
        self.add(f"score.metrics: [bertscore, rouge_l]\nscore.bertscore_model: ./{folder.name}")
        self.add("score.explanations: all")

    def rows(self):
        lines = (self.folder / "data" / "questions.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def save_rows(self, rows):
        (self.folder / "data" / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def plan(self, *overrides):
        with chdir(self.folder):
            return load_plan(self.study, overrides, self.workspace)

    def compute(self, *overrides):
        """Run the study in this process. Every stage is kept, and no record is written."""
        return execute_here(self.plan(*overrides))

    def keep(self, *overrides, after_step=lambda plan: None):
        """As `run` does, with its records and its pruning, but in this process."""
        with chdir(self.folder), leased_workspace(self.workspace) as workspace:
            plan = finished_plan(self.study, overrides, workspace)
            execute_here(plan, retention := Retention(plan), after_step)
            retention.conclude()
            return Results.write(gather_record(plan))

    def results(self, *overrides):
        return Results.write(gather_record(self.compute(*overrides)))

    def run(self, *overrides):
        """On Ray, without the seconds that drawing the page takes."""
        with patch("vqalab.api.studies.with_page", lambda results, _: results):
            return vqalab.run(self.study, set=overrides, workspace=self.workspace, progress=False)

    def command(self, *arguments, python=()):
        command = [sys.executable, *python, "-m", "vqalab", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=600)


def finished_at(lab):
    """When each stage of the workspace was written."""
    manifests = lab.workspace.glob("stages/**/manifest.json")
    return {str(manifest): manifest.stat().st_mtime_ns for manifest in manifests}


def training_claims(lab, *overrides):
    """Return a function that lists the running commands' claims on the first cell's training."""
    (stage,) = lab.plan(*overrides).entries[0].cell.model.trained.values()
    return lambda: list(lab.workspace.glob(f"claims/{stage.checkpoint_key}.*"))


def computed(plan):
    return Counter(plan.state.requested[key].title for key in plan.state.computed)


def trained(plan, name, cell=0):
    return plan.cache.artefact(plan.entries[cell].cell.model.trained[name])


def weights(artefact):
    return load_file(artefact / "weights.safetensors")


def accuracies(results, split="test"):
    chosen = [record for record in results.records if record["split"] == split]
    return {(record["label"], record["seed"]): record["metrics"]["accuracy"] for record in chosen}
