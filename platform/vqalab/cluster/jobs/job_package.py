"""What a job carries: vqalab, the study and the user's model code. Never data or results."""

import json
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import vqalab
from vqalab.settings import Written, absolute
from vqalab.study.study import Study, StudyCall

_JOB = "job.json"


def pack(study: Study, workspace: str, folder: Path) -> None:
    package, installed = Path(vqalab.__file__).parent, metadata.distribution("vqalab")
    shutil.copytree(package, folder / "vqalab", ignore=shutil.ignore_patterns("__pycache__"))
    (info := folder / f"vqalab-{installed.version}.dist-info").mkdir()
    (info / "METADATA").write_text(installed.read_text("METADATA") or "", encoding="utf-8")

    carried: dict[tuple[str, Path], str] = {}
    for source, code in study.reader.user_code.items():
        carried[source] = f"code/{len(carried)}"
        for path, content in code.files().items():
            copy = folder / carried[source] / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def packed(value: Any) -> Any:
        if isinstance(value, Written):
            module, colon, _ = value.partition(":")
            where = (colon and carried.get((module, value.folder))) or str(value.folder)
            return {"text": value, "place": value.place, "folder": where}
        if isinstance(value, dict):
            return {"entries": [[packed(key), packed(item)] for key, item in value.items()]}
        return [packed(item) for item in value] if isinstance(value, list) else value

    # A `~` is left for the cluster, whose home may be another.
    is_portable = "://" in workspace or workspace.startswith("~")
    job = {
        "study": [packed(study.document), study.reader.source, study.call],
        "workspace": workspace if is_portable else str(absolute(workspace)),
    }
    (folder / _JOB).write_text(json.dumps(job), encoding="utf-8")


def unpack(folder: Path) -> tuple[Study, str]:
    """The study, and where its workspace is."""

    def unpacked(value: dict[str, Any]) -> Any:
        if "text" in value:
            return Written.at(value["text"], value["place"], folder / value["folder"])
        return dict(value["entries"]) if "entries" in value else value

    job = json.loads((folder / _JOB).read_bytes(), object_hook=unpacked)
    document, source, call = job["study"]
    return Study.of(document, source, StudyCall(*call)), job["workspace"]
