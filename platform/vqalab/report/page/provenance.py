"""How the results were made: on which data, with what, and at what cost."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from vqalab.data.parts import Part
from vqalab.report.summary import RowSummary
from vqalab.report.table import Table, duration, on_split
from vqalab.settings import without_folders
from vqalab.study.records import JsonDict, StudyRecord

_MAX_SPLITS = 50


def provenance_tables(record: StudyRecord, summaries: Sequence[RowSummary]) -> list[Table]:
    return [_data_table(summaries), _time_table(record), _version_table(record)]


def list_settings(summary: RowSummary) -> Iterator[tuple[str, str]]:
    """Yield a title and a row's settings as JSON, without the folders of whoever ran it.

    A search has a winner for each split seed, so those that differ are listed apart.
    """
    by_split: dict[int | None, JsonDict] = {}
    for cell in summary.cells:
        by_split.setdefault(cell.split_seed, without_folders(cell.settings))
    texts = {seed: json.dumps(s, indent=2, ensure_ascii=False) for seed, s in by_split.items()}
    are_alike = len(set(texts.values())) == 1
    for split_seed, text in texts.items():
        yield summary.row.label + on_split(None if are_alike else split_seed), text


def _data_table(summaries: Sequence[RowSummary]) -> Table:
    cells = (cell for summary in summaries for cell in summary.cells)
    splits = dict.fromkeys(
        (dataset.settings.label + on_split(cell.split_seed), dataset.split.artefact)
        for cell in cells
        for dataset in cell.data.datasets
    )
    rows = []
    for label, split in list(splits)[:_MAX_SPLITS]:
        for name, facts in split.facts["parts"].items():
            part = Part(split, name)
            key = part.select("id", "image", "question", "answers").key
            rows.append([label, name, key[:12], f"{part.size:,}", f"{facts['images']:,}"])
    header = ["Dataset", "Part", "Content hash", "Questions", "Images"]
    return Table("Data", header, rows, text_columns=3)


def _time_table(record: StudyRecord) -> Table:
    uses = record.stage_uses()
    times = defaultdict(list)  # each stage adds the seconds that it spent and that it saved
    for key, stage in record.stages.items():
        spent = stage.artefact.manifest["seconds"] * stage.artefact.facts.get("workers", 1)
        for title in (stage.title, ""):  # the empty title collects all stages
            times[title].append((spent, spent * max(uses.get(key, 0) - 1, 0)))
    totals = {title: list(map(sum, zip(*pairs, strict=True))) for title, pairs in times.items()}
    titles = sorted(totals, key=lambda title: (not title, -totals[title][0]))
    return Table(
        "Worker time of the kept stages, each since it last resumed; and the time saved by sharing",
        ["Stage", "Count", "Spent", "Saved"],
        [[t or "All", f"{len(times[t]):,}", *map(duration, totals[t])] for t in titles],
    )


def _version_table(record: StudyRecord) -> Table:
    manifests = [stage.artefact.manifest for stage in record.stages.values()]
    versions = defaultdict(set)
    for manifest in manifests:
        versions["device"].add(manifest["device"])
        for name, version in manifest["libraries"].items():
            versions[name].add(version)
    rows = [[name, ", ".join(sorted(values))] for name, values in versions.items()]
    if days := sorted(manifest["finished"][:10] for manifest in manifests):
        rows.append(["computed", " to ".join(dict.fromkeys([days[0], days[-1]]))])
    return Table("Versions and devices", ["What", "Which"], rows, text_columns=2)
