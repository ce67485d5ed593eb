"""What a job carries: vqalab, the study and the user's model code. Never data or results."""

import json
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import vqalab
from vqalab.settings import Written, absolute
from vqalab.store.user_code import is_builtin, source_files
from vqalab.study.study import Study

_JOB = "job.json"


def pack(study: Study, workspace: str, folder: Path) -> None:
    package, installed = Path(vqalab.__file__).parent, metadata.distribution("vqalab")
    shutil.copytree(package, folder / "vqalab", ignore=shutil.ignore_patterns("__pycache__"))
    (info := folder / f"vqalab-{installed.version}.dist-info").mkdir()
    (info / "METADATA").write_text(installed.read_text("METADATA") or "", encoding="utf-8")

    carried: dict[tuple[str, Path], str] = {}
    for name, source in study.reader.families:
        module, colon, _ = name.partition(":")
        if colon and not is_builtin(module):
            carried[name, source] = f"code/{len(carried)}"
            for path, file in source_files(module).items():
                copy = folder / carried[name, source] / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def packed(value: Any) -> Any:
        if isinstance(value, Written):
            where = carried.get((value, value.folder), str(value.folder))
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
    return Study.of(*job["study"]), job["workspace"]
