"""The official public downloads."""

from dataclasses import dataclass

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
VCR_BY_HAND = (
    "VCR's licence must be accepted by hand. Download vcr1annots.zip and vcr1images.zip from "
    "https://visualcommonsense.com/download/ into one folder, and give that folder as the path; "
    "they need no unpacking."
)


@dataclass(frozen=True)
class Download:
    """One file to download, and the name to save it under."""

    url: str
    name: str
    unpack: tuple[str, ...] = ()
    """The files to extract. Other archives stay whole, since vqalab reads zips in place."""


def _files_at(base: str, *names: str, unpack: tuple[str, ...] = ()) -> list[Download]:
    return [Download(f"{base}/{name}", name, unpack) for name in names]


def _vqa(prefix: str) -> list[Download]:
    kinds = ["Questions_Train", "Questions_Val", "Questions_Test"]
    kinds += ["Annotations_Train", "Annotations_Val"]
    names = (f"{prefix}{kind}_mscoco.zip" for kind in kinds)
    return _files_at("https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa", *names)


def _vqa_cp(version: str) -> list[Download]:
    splits, roles = ("train", "test"), ("questions", "annotations")
    names = (f"vqacp_{version}_{split}_{role}.json" for split in splits for role in roles)
    return _files_at("https://computing.ece.vt.edu/~aish/vqacp", *names)


def _coco(*names: str) -> list[Download]:
    return _files_at("http://images.cocodataset.org/zips", *(f"{name}.zip" for name in names))


_STANFORD = "https://nlp.stanford.edu"
_DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="
_VQA_X_IDS = {
    "train": "1GOncMUfGvwUfmcT3rR02qefezwI9jBSa",
    "val": "1CyA_seP2RUXrKmtb2BuCPUJ71D91AqcH",
    "test": "1LD2hW6Ul4xzz5dFTofW3s5H4IinltJel",
}

CATALOG = {
    "vqa-v1": _vqa(""),
    "vqa-v2": _vqa("v2_"),
    "vqa-cp-v1": _vqa_cp("v1"),
    "vqa-cp-v2": _vqa_cp("v2"),
    "okvqa": _files_at(
        "https://okvqa.allenai.org/static/data",
        *(f"OpenEnded_mscoco_{split}2014_questions.json.zip" for split in ("train", "val")),
        *(f"mscoco_{split}2014_annotations.json.zip" for split in ("train", "val")),
    ),
    "aokvqa": _files_at(
        "https://prior-datasets.s3.us-east-2.amazonaws.com/aokvqa",
        "aokvqa_v1p0.tar.gz",
        unpack=tuple(f"aokvqa_v1p0_{split}.json" for split in ("train", "val", "test")),
    ),
    # This is the release by the authors of NLX-GPT, with answers and explanations joined in.
    "vqa-x": [Download(_DRIVE + id, f"vqaX_{split}.json") for split, id in _VQA_X_IDS.items()],
    # The 2017 train and val images are these same ones, under other names.
    "coco": _coco("train2014", "val2014"),
    "coco-test2015": _coco("test2015"),
    "coco-test2017": _coco("test2017"),
    "glove": _files_at(f"{_STANFORD}/data", "glove.6B.zip", unpack=("glove.6B.300d.txt",)),
    "spice": _files_at(
        f"{_STANFORD}/software", "stanford-corenlp-full-2015-12-09.zip", unpack=CORENLP_JARS
    ),
}
