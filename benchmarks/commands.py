"""Measures each command's and Python call's time and peak memory, on files shaped like VQA v2.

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
_CALLS = {
    "read": "read('vqa-v2', 'vqa')",
    "score": "score('results.json', 'vqa-v2', 'vqa', 'val')",
    "plan": "plan('study.yaml')",
    "run, a new seed": "run('study.yaml', set={'seeds': [1]})",
    "run, unchanged": "run('study.yaml', set={'seeds': [1]}).predictions('prior')",
    "export": "export('study.yaml', 'inverted', 'other')",
    "load and ask": "load('other').ask('vqa/images/000000000000.jpg', 'why?')",
}


def measure(size: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_dataset(folder, QUESTIONS[size])
        (folder / "study.yaml").write_text(_STUDY)
        runs = {title: ["-m", "vqalab", *line.split()] for title, line in _COMMANDS.items()}
        for title, call in _CALLS.items():
            runs[f"vqalab.{title}"] = ["-c", f"import vqalab; vqalab.{call}"]
        figures = {title: _time_python(arguments, folder) for title, arguments in runs.items()}
        page = folder / "workspace" / "studies" / "study" / "report.html"
        return {
            "questions": QUESTIONS[size],
            "page_mb": round(page.stat().st_size / 1e6, 1),
        } | figures


def _time_python(arguments: list[str], folder: Path) -> dict[str, float]:
    # GNU time measures the memory, since a child forked from here would inherit this peak.
    command = ["/usr/bin/time", "--format=%M", f"--output={folder}/peak", sys.executable]
    started = time.perf_counter()
    subprocess.run([*command, *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - started
    return {"seconds": round(seconds, 2), "peak_mb": int((folder / "peak").read_text()) // 1024}
