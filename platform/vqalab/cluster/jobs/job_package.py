"""Writes and reads a job package, the folder that a job carries to the cluster.

It holds vqalab itself, the study and the user's model code. It never holds data or results.
"""

import json
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import vqalab
from vqalab.settings import LocatedText, absolute
from vqalab.study.study import Study, StudyCall

_JOB_FILE = "job.json"


def write_job_package(study: Study, workspace: str, folder: Path) -> None:
    """Fill `folder` with all that `vqalab job` needs to run the study on another machine."""
    package, installed = Path(vqalab.__file__).parent, metadata.distribution("vqalab")
    shutil.copytree(package, folder / "vqalab", ignore=shutil.ignore_patterns("__pycache__"))
    (dist_info := folder / f"vqalab-{installed.version}.dist-info").mkdir()
    (dist_info / "METADATA").write_text(installed.read_text("METADATA") or "", encoding="utf-8")

    # This maps a user's module, and the folder that it was named in, to its copy in the package.
    code_folders: dict[tuple[str, Path], str] = {}
    for source, code in study.reader.user_code.items():
        code_folders[source] = f"code/{len(code_folders)}"
        for path, content in code.files().items():
            copy = folder / code_folders[source] / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def encode(value: Any) -> Any:
        """Return a study's value as JSON that keeps where each text, or key, was written."""
        if isinstance(value, LocatedText):
            base = str(value.folder)
            if ":" in value:  # A text like `module:Family` must find the copy of its module.
                base = code_folders.get((value.partition(":")[0], value.folder), base)
            return {"text": value, "place": value.place, "folder": base}
        if isinstance(value, dict):
            return {"entries": [[encode(key), encode(item)] for key, item in value.items()]}
        return [encode(item) for item in value] if isinstance(value, list) else value

    # A `~` is left for the cluster to expand, since its home may be a different folder.
    if "://" not in workspace and not workspace.startswith("~"):
        workspace = str(absolute(workspace))
    document = encode(study.document)
    job = {"study": [document, study.reader.source, study.call], "workspace": workspace}
    (folder / _JOB_FILE).write_text(json.dumps(job), encoding="utf-8")


def read_job_package(folder: Path) -> tuple[Study, str]:
    """Return the package's study and the location of its workspace."""

    def decode(value: dict[str, Any]) -> Any:
        if "text" in value:
            return LocatedText.at(value["text"], value["place"], folder / value["folder"])
        return dict(value["entries"]) if "entries" in value else value

    job = json.loads((folder / _JOB_FILE).read_bytes(), object_hook=decode)
    document, source, call = job["study"]
    return Study.of(document, source, StudyCall(*call)), job["workspace"]
