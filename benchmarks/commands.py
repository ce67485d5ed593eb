"""Time and peak memory of each command, on synthetic files of VQA v2's shape.

The models only count answers, so what is timed is everything but training. Memory is that of the
command's own process, without Ray's.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.data import QUESTIONS, write_dataset

_STUDY = """
data: {format: vqa-v2, path: vqa, resplit: changing-priors}
model: {family: prior}
variants: {prior: {}, inverted: {model.inverted: true}}
"""
_DATA = "--format vqa-v2 --path vqa"
_COMMANDS = {
    "--help": "--help",
    "init": "init examples",
    "data check": f"data check {_DATA} --images vqa/images",
    "data split": f"data split cp {_DATA}",
    "score": f"score results.json {_DATA} --split val",
    "plan, first": "plan study.yaml",
    "plan": "plan study.yaml",
    "run": "run study.yaml",
    "run, unchanged": "run study.yaml",
    "report, redrawn": "report study.yaml --set variants.prior.label=Prior",
    "export": "export study.yaml prior bundle",
    "ask": "ask bundle vqa/images/000000000000.jpg why?",
    "gc": "gc",
}


def measure(size: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_dataset(folder, QUESTIONS[size])
        (folder / "study.yaml").write_text(_STUDY)
        figures = {title: _timed(command, folder) for title, command in _COMMANDS.items()}
        page = folder / "workspace" / "studies" / "study" / "report.html"
        return {
            "questions": QUESTIONS[size],
            "page_mb": round(page.stat().st_size / 1e6, 1),
        } | figures


def _timed(arguments: str, folder: Path) -> dict[str, float]:
    # Through GNU time, since a child forked from here would start with this process's peak.
    command = [
        "/usr/bin/time",
        "--format=%M",
        f"--output={folder}/peak",
        sys.executable,
        "-m",
        "vqalab",
    ]
    started = time.perf_counter()
    subprocess.run(
        [*command, *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True
    )
    seconds = time.perf_counter() - started
    return {"seconds": round(seconds, 2), "peak_mb": int((folder / "peak").read_text()) // 1024}
