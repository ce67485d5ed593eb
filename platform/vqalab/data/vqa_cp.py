"""`vqalab data split`: writing a changing-priors split of VQA in VQA-CP's official layout."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from vqalab.data.changing_priors import coverage, hold_out_test
from vqalab.data.formats.layouts import LAYOUTS
from vqalab.data.formats.typed import read_record_list
from vqalab.data.parts import TEST, TRAIN, VAL
from vqalab.data.source import Source
from vqalab.errors import InputError
from vqalab.store.keys import derive_seed
from vqalab.store.paths import replacing


def write_vqa_cp(source: Source, folder: Path, seed: int, test_share: float) -> dict[str, Any]:
    """Pool train and val, and split them as a study with this split seed does.

    The files go into `folder`. Return their names, the parts' sizes and the coverage figures.
    """
    if source.format not in ("vqa-v1", "vqa-v2"):
        raise InputError(
            f"VQA-CP files are made from vqa-v1 or vqa-v2; split {source.format} in a study, "
            "with data.resplit"
        )
    format = source.format.replace("-", "-cp-")
    targets = {
        (split, role): folder / name
        for split, by_role in LAYOUTS[format].names.items()
        for role, name in by_role.items()
    }
    InputError.raise_for([f"{file}: already exists" for file in targets.values() if file.exists()])
    source.require(TRAIN, VAL)
    pooled = {split: source.files[split] for split in (TRAIN, VAL)}
    questions = replace(source, files=pooled).read()
    in_test = hold_out_test(questions, test_share, derive_seed(seed, TEST))
    test_ids = set(questions["id"].filter(in_test).to_pylist())

    for role in ("questions", "annotations"):
        sides: dict[str, list[msgspec.Raw]] = {TRAIN: [], TEST: []}
        for split, files in pooled.items():
            for raw in read_record_list(files[role], role):
                record = msgspec.json.decode(raw) | {"coco_split": f"{split}2014"}
                side = TEST if str(record["question_id"]) in test_ids else TRAIN
                sides[side].append(msgspec.Raw(msgspec.json.encode(record)))
        for side, records in sides.items():
            with replacing(targets[side, role]) as partial:
                partial.write_bytes(msgspec.json.encode(records))
    train, test = questions.filter(~in_test), questions.filter(in_test)
    return {
        "format": format,
        "files": [str(file) for file in targets.values()],
        "counts": {TRAIN: train.num_rows, TEST: test.num_rows},
        "coverage": coverage(train, test),
    }
