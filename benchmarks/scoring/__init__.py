"""Time the scoring of thirty sets of explanations for VQA-X test, on every metric.

It reads VQA-X and NLX-GPT's predictions from `VQALAB_TEST_DATA`, and needs SPICE installed.
pycocoevalcap's own SPICE needs Java 14 or older, so put one first on the PATH. Both sides use it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.scoring.inputs import write_inputs
from vqalab.metrics.text import java
from vqalab.store.pretrained import Pretrained

QUESTIONS = {"small": 200, "large": 1968}
SETS = 30
_ENGINE = "jdk.scripting.nashorn"  # Java 15 removed this module.


def measure(size: str) -> dict[str, Any]:
    """Time each side from start to end, as a new process with an empty cache of parses."""
    java_program = java.command()[0]
    if subprocess.run([java_program, "--describe-module", _ENGINE], capture_output=True).returncode:
        sys.exit(f"the baseline's SPICE cannot run on {java_program}; put Java 11 on the PATH")
    java_folder = Path(java_program).parent
    model = Pretrained.resolve("distilbert/distilbert-base-uncased").folder()
    environment = os.environ | {"PATH": f"{java_folder}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files, distinct = write_inputs(folder, QUESTIONS[size], SETS)
        one_file_seconds, _ = _time_vqalab(files[:1], folder, environment)
        seconds, output = _time_vqalab(files, folder, environment)

        # pycocoevalcap writes into its own folder, and looks for CoreNLP there.
        package = shutil.copytree(java.package_file(), folder / "pycocoevalcap")
        _link_corenlp(package / "spice" / "lib")
        script = Path(__file__).with_name("baseline.py")
        command = [script, folder / "vqaX_test.json", model, folder / "baseline.json", *files]
        started = time.time()
        baseline_seconds, _ = _time_python(command, environment | {"PYTHONPATH": name})
        baseline = json.loads((folder / "baseline.json").read_bytes())

    results = [file["explanations"]["all"]["unrounded"] for file in json.loads(output)["files"]]
    gaps = (
        abs(ours[metric] / 100 - value)
        for ours, theirs in zip(results, baseline["scores"], strict=True)
        for metric, value in theirs.items()
    )
    return {
        "ratio": round(baseline_seconds / seconds, 2),
        "seconds": round(seconds, 1),
        "baseline_seconds": round(baseline_seconds, 1),
        "baseline_seconds_by_metric": baseline["seconds"],
        "one_file_seconds": round(one_file_seconds, 1),
        "baseline_one_file_seconds": round(baseline["first_done"] - started, 1),
        "largest_difference": max(gaps),
        "explanations": QUESTIONS[size] * SETS,
        "distinct_explanations": distinct,
    }


def _time_vqalab(files: list[Path], folder: Path, environment: dict[str, str]) -> tuple[float, str]:
    cache = Path(tempfile.mkdtemp(dir=folder))
    _link_corenlp(cache / "spice")
    command = ["-m", "vqalab", "score", *files, "--format", "vqa-x", "--path", folder]
    command += ["--split", "test", "--text", "explanation", "--json"]
    return _time_python(command, environment | {"VQALAB_CACHE": str(cache)})


def _link_corenlp(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for jar in java.corenlp_jars():
        (folder / jar.name).symlink_to(jar)


def _time_python(arguments: list[Any], environment: dict[str, str]) -> tuple[float, str]:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, env=environment, text=True)
    return time.perf_counter() - started, output
