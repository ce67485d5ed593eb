"""UMAE on samples of the real datasets, some of it with real pretrained weights."""

import json

import pytest

from tests.lab import computed


def test_untuned_blip_chooses_far_above_chance_on_real_questions(umae, real_data):
    for split, count in (("train", 8), ("val", 40)):
        name = f"aokvqa_v1p0_{split}.json"
        records = json.loads((real_data / "mini" / "aokvqa" / name).read_text())
        (umae.folder / name).write_text(json.dumps(records[:count]))
    results = umae.results(
        f"data={{format: aokvqa, path: {umae.folder}, images: {real_data / 'mini' / 'coco'}}}",
        "model={family: umae, image_size: 224, finetune: none, tasks: [q-a]}",
        "decode={q-a: greedy}",
        "train.precision=auto",
    )
    record = results.records[0]
    assert record["protocol"]["choice_mapping"] == "perplexity"
    assert record["metrics"]["multiple_choice"] >= 50 and record["metrics"]["accuracy"] >= 30


def test_detr_finds_what_vqa_xs_explanations_mention(umae, real_data):
    records = json.loads((real_data / "mini" / "vqax" / "vqaX_test.json").read_text())
    rows = []
    for animal in ("giraffe", "elephant", "zebra"):
        record = next(
            r for r in records.values() if all(animal in e.lower() for e in r["explanation"])
        )
        image = next((real_data / "mini" / "coco").glob(f"*/*{int(record['image_id']):012}.jpg"))
        rows.append({"image": str(image), "question": "What?", "answer": animal})
    umae.save_rows([r | {"split": s} for r, s in zip(rows, ("train", "val", "test"), strict=True)])
    plan = umae.compute(
        "data={format: table, path: data/questions.jsonl}", "model.objects={size: 320}", "decode={}"
    )
    cell = plan.entries[0].cell
    training = cell.model.trained["umae"].arguments
    all_inputs = (
        training["train"],
        *training["validation"],
        cell.scored[0].predictions.arguments["inputs"],
    )
    for row, inputs in zip(rows, all_inputs, strict=True):
        reader = inputs["objects"].open(plan.workspace)
        assert row["answer"] in reader.of(inputs["rows"].read()["image"].to_pylist())[0]


@pytest.mark.parametrize("overlap", ["drop", "keep"])
def test_a_mix_drops_the_images_that_other_datasets_test_on(umae, real_data, overlap):
    mini = real_data / "mini"
    umae.add(
        f"""variants.mix.data:
  aokvqa: {{format: aokvqa, path: {mini}/aokvqa, images: {mini}/coco, overlap: {overlap}}}
  okvqa: {{format: okvqa, path: {mini}/okvqa, images: {mini}/coco}}
  vqa-x: {{format: vqa-x, path: {mini}/vqax, images: {mini}/coco, use: test}}"""
    )
    data = umae.plan().entries[0].cell.model.data

    def image_ids(file, key=lambda content: content):
        return [int(r["image_id"]) for r in key(json.loads((mini / file).read_text()))]

    tested = {
        *image_ids("okvqa/OpenEnded_mscoco_val2014_questions.json", lambda file: file["questions"]),
        *image_ids("vqax/vqaX_test.json", dict.values),
    }
    leaked = sum(image in tested for image in image_ids("aokvqa/aokvqa_v1p0_train.json"))
    assert data.datasets[0].overlap >= leaked > 300
    trained_on = set(data.split.train.select("image").read()["image"].to_pylist())
    held_out = {
        image
        for dataset in data.datasets
        for part in (dataset.split.test, *dataset.validation.values())
        for image in part.select("image").read()["image"].to_pylist()
    }
    assert bool(trained_on & held_out) == (overlap == "keep")


def test_the_report_marks_rows_whose_backbone_saw_their_test_questions(umae, real_data):
    records = json.loads((real_data / "mini" / "vqax" / "vqaX_test.json").read_text())
    (umae.folder / "vqaX_test.json").write_text(json.dumps(dict(list(records.items())[:6])))
    mix = (
        "data={shapes: {format: shapes, scenes: 60, questions_per_scene: 4}, "
        f"vqa-x: {{format: vqa-x, path: {umae.folder}, images: {real_data}/mini/coco, use: test}}}}"
    )
    sweep = "decode.qa-e=[greedy, nucleus, typical]"
    # The trained dataset's two parts get all settings, and the zero-shot one only the chosen.
    assert computed(umae.compute(mix, sweep))["qa-e"] == 3 + 3 + 1
    results = umae.results(mix, sweep)
    labels = {table.title: table.rows[0][0] for table in results.tables}
    assert labels["tiny: test accuracy on vqa-x"] == "umae (zero-shot) †"
    assert labels["tiny: test accuracy on shapes (synthetic)"] == "umae"
    assert any(note.startswith("†") and "VQA v2" in note for note in results.notes)
