"""How the results were made: on which data, with what, and at what cost."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from vqalab.data.parts import Part
from vqalab.report.summary import RowSummary
from vqalab.report.table import Table, duration, on_split
from vqalab.settings import without_folders
from vqalab.store.stage import with_dependencies
from vqalab.study.plan import Plan

_MOST_SPLITS = 50


def how_it_was_made(
    plan: Plan, summaries: Sequence[RowSummary], detailed: Sequence[RowSummary]
) -> dict[str, Any]:
    found = {
        key: own for key, stage in plan.state.requested.items() if (own := plan.cache.find(stage))
    }
    manifests = {key: artefact.manifest for key, artefact in found.items()}
    settings = {
        own.row.label: json.dumps(
            without_folders(own.cells[0].model.settings()), indent=2, ensure_ascii=False
        )
        for own in detailed
    }
    tables = [_data(summaries), _compute(plan, manifests), _versions(list(manifests.values()))]
    return {"tables": tables, "settings": settings}


def _data(summaries: Sequence[RowSummary]) -> Table:
    cells = (cell for summary in summaries for cell in summary.cells)
    splits = {
        (m.settings.label, c.model.split_seed, m.split): None
        for c in cells
        for m in c.model.data.datasets
    }
    rows = [
        [
            label + on_split(seed),
            name,
            part.select("id", "image", "question", "answers").key[:12],
            f"{part.size:,}",
            f"{facts['images']:,}",
        ]
        for label, seed, split in list(splits)[:_MOST_SPLITS]
        for name, facts in split.artefact.facts["parts"].items()
        for part in [Part(split.artefact, name)]
    ]
    return Table(
        "Data", ["Dataset", "Part", "Content hash", "Questions", "Images"], rows, text_columns=3
    )


def _compute(plan: Plan, manifests: dict[str, Any]) -> Table:
    uses = Counter(
        key for cell in plan.single_model_work() for key in with_dependencies(cell.goals)
    )
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for key, manifest in manifests.items():
        seconds = manifest["seconds"] * manifest["facts"].get("workers", 1)
        for name in (plan.state.requested[key].title, ""):
            for column, value in enumerate((1, seconds, seconds * max(uses[key] - 1, 0))):
                totals[name][column] += value
    ranked = sorted(totals.items(), key=lambda pair: (not pair[0], -pair[1][1]))
    return Table(
        "Worker time of the kept stages, each since it last resumed; and the time saved by sharing",
        ["Stage", "Count", "Spent", "Saved"],
        [[name or "All", f"{count:,}", *map(duration, times)] for name, (count, *times) in ranked],
    )


def _versions(manifests: Sequence[dict[str, Any]]) -> Table:
    seen = defaultdict(set)
    for manifest in manifests:
        seen["device"].add(manifest["device"])
        for name, version in manifest["libraries"].items():
            seen[name].add(version)
    rows = [[name, ", ".join(sorted(own))] for name, own in seen.items()]
    if days := sorted(manifest["finished"][:10] for manifest in manifests):
        rows.append(["computed", " to ".join(dict.fromkeys([days[0], days[-1]]))])
    return Table("Versions and devices", ["What", "Which"], rows, text_columns=2)
