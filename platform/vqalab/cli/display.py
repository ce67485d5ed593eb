"""What the commands print."""

import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal

from vqalab.report.formats import terminal
from vqalab.report.table import ABSENT, METRIC_TITLES, Table, duration, number, on_split

if TYPE_CHECKING:
    from vqalab.report.results import Results

_WIDTH_IN_FILES = 160
_STATES = {
    "cached": "cached",
    "missing": "to run",
    "search": "after the search",
    "members": "after its members",
}


def show(tables: Sequence[Table], notes: Sequence[str]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_FILES)
    console.print(terminal(tables, ()))
    for note in notes:  # unwrapped, so that a command in one can be copied
        console.print(note, style="dim", markup=False, highlight=False, soft_wrap=True)


def show_results(results: "Results") -> None:
    show(results.tables, results.notes)
    print("\nStages: " + ", ".join(f"{count} {state}" for state, count in results.stages.items()))
    print(f"Report: {results.report} (with table.tex, table.csv and plots/ beside it)")
    if results.leaderboard:
        print(f"Leaderboard files: {results.report.with_name('leaderboard')}")


def show_failures(results: "Results") -> None:
    runs = defaultdict(list)
    for failure in results.failures:
        split = on_split(failure["split_seed"])
        runs[failure["error"]].append(f"{failure['label']} (seed {failure['seed']}{split})")
    for error, names in runs.items():
        print(f"failed: {', '.join(names)}\n  {error}", file=sys.stderr)


def show_plan(preview: dict[str, Any]) -> None:
    stages = preview["stages"]
    left = [stage for stage in stages if stage["missing"]]
    tables = [
        Table(
            f"{preview['name']}: {len(preview['cells'])} cells",
            ["Variant", "Seeds", "Split seeds", "Cells"],
            _cell_rows(preview["cells"]),
            text_columns=4,
        ),
        Table(
            "Stages",
            ["Stage", "Cached", "To run", "Disk", "Worker time"],
            [[s["name"], str(s["cached"]), str(s["missing"]), *_cost(s)] for s in stages],
        ),
    ]
    notes = [*preview["notes"], f"Automatic precision is {preview['precision']}."]
    for search in preview["searches"]:
        if search["done"] < search["trials"]:
            split = "" if search["split_seed"] is None else f" on split seed {search['split_seed']}"
            notes.append(
                f"The search for {search['label']}{split} has finished {search['done']} of "
                f"{search['trials']} trials; only its next rung is listed."
            )
    if preview["open_sweeps"]:
        notes.append("Stages that need a sweep's chosen setting are listed once it is chosen.")
    notes.append(_total(left) if left else "Nothing to run.")
    show(tables, notes)


def show_jobs(jobs: Sequence[dict[str, Any]]) -> None:
    for job in jobs:
        print(f"{job['job']}  {job['state']}  {job['stages'] or ''}".rstrip())
        if job["error"]:
            print(textwrap.indent(job["error"], "  "))
    if not jobs:
        print("No jobs.")


def show_garbage(found: dict[str, Any]) -> None:
    kinds = sorted(found["spare"].items(), key=lambda pair: -pair[1]["bytes"])
    rows = [[kind, f"{own['count']:,}", decimal(own["bytes"])] for kind, own in kinds]
    size, kept = decimal(found["bytes"]), decimal(found["kept_bytes"])
    outcome = f"Freed {size}" if found["deleted"] else f"`gc --delete` would free {size}"
    tables = [Table("Needed by no study", ["What", "Count", "Size"], rows)] if rows else []
    show(tables, [*found["notes"], f"{outcome if rows else 'Nothing to free'}; {kept} are kept."])


def show_reply(reply: dict[str, Any], indent: str = "") -> None:
    def listed(name: str, text: str, value: str, form: str) -> str:
        return ", ".join(f"{own[text]} ({own[value]:{form}})" for own in reply.get(name, ()))

    sure = f" ({reply['confidence']:.1%})" if "confidence" in reply else ""
    print(f"{indent}{reply['name'] + ': ' if indent else ''}{reply['answer']}{sure}")
    lines = {
        "because": reply.get("explanation"),
        "choice": reply.get("choice"),
        "perplexities": listed("perplexities", "choice", "perplexity", ".3g"),
        "otherwise": listed("alternatives", "answer", "confidence", ".1%"),
        "route": reply.get("route"),
        "checks": reply.get("extracted_concept"),
        "cluster": ", ".join(reply.get("cluster", {}).get("answers", ())),
        "concepts": listed("concepts", "concept", "probability", ".1%"),
        "objects": ", ".join(reply.get("objects", ())),
        "note": "; ".join(reply.get("notes", ())),
    }
    for name, text in lines.items():
        if text:
            print(f"{indent}  {name}: {text}")
    for member in reply.get("members", ()):
        show_reply(member, "  ")


def show_check(report: dict[str, Any]) -> None:
    counted = ("questions", "images", "labelled", "with_choices", "with_explanations")
    splits = [
        [s["dataset"], s["split"], *(f"{s[key]:,}" for key in counted)] for s in report["splits"]
    ]
    header = ["Dataset", "Split", "Questions", "Images", "Labelled", "Choices", "Explained"]
    tables = [Table("Counts", header, splits, text_columns=2)]
    slices = [
        [split["split"], column, value, f"{count:,}"]
        for split in report["splits"]
        for column, counts in split["slices"].items()
        for value, count in counts.items()
    ]
    if slices:
        tables.append(Table("Slices", ["Split", "Column", "Value", "Questions"], slices, 3))
    notes = list(report["notes"])
    if overlaps := report["overlaps"]:
        rows = [
            [o["first"], o["second"], f"{o['images']:,}", f"{o['questions']:,}"] for o in overlaps
        ]
        tables.append(
            Table("Shared", ["Between", "And", "Images", "Questions"], rows, text_columns=2)
        )
    elif len(splits) > 1:
        notes.append("No two splits share an image.")
    if not all(split["images_checked"] for split in report["splits"]):
        notes.append("COCO photos were not checked; give their folder with --images.")
    quirks = defaultdict(list)
    for place, _, quirk in (line.rpartition(": ") for line in report["quirks"]):
        quirks[quirk].append(place)
    notes += [
        f"In {len(own):,} records {quirk}; the first is {own[0]}."
        if len(own) > 1
        else f"In {own[0]}, {quirk}."
        for quirk, own in quirks.items()
    ]
    show(tables, [*notes, f"Bad records: {len(report['problems']):,}."])


def show_agreement(table: dict[str, dict[str, float]]) -> None:
    header = ["Reference", *(METRIC_TITLES[metric] for metric in table)]
    rows = [
        [pick.replace("_", " ").capitalize(), *(number(own[pick]) for own in table.values())]
        for pick in table["accuracy"]
    ]
    show([Table("One annotator's answer against the rest", header, rows)], ())


def _cell_rows(cells: list[dict[str, Any]]) -> list[list[str]]:
    by_label = defaultdict(list)
    for cell in cells:
        by_label[cell["variant"], cell["label"]].append(cell)

    def listed(own: list[dict[str, Any]], key: str) -> str:
        values = dict.fromkeys(str(cell[key]) for cell in own if cell[key] is not None)
        return ", ".join(values) or ABSENT

    def states(own: list[dict[str, Any]]) -> str:
        counts = Counter(cell["state"] for cell in own)
        return ", ".join(f"{count} {_STATES[state]}" for state, count in counts.items())

    return [
        [label, listed(own, "seed"), listed(own, "split_seed"), states(own)]
        for (_, label), own in by_label.items()
    ]


def _cost(stage: dict[str, Any]) -> list[str]:
    if not stage["missing"]:
        return ["", ""]
    size, seconds = stage["bytes"], stage["seconds"]
    return [
        "?" if size is None else decimal(int(size)),
        "?" if seconds is None else duration(seconds),
    ]


def _total(stages: list[dict[str, Any]]) -> str:
    size = decimal(int(sum(stage["bytes"] or 0 for stage in stages)))
    count = sum(stage["missing"] for stage in stages)
    if any(stage["seconds"] is None for stage in stages):
        return (
            f"{count} stages to run, needing roughly {size}. ? marks stages unlike any run so far."
        )
    seconds = duration(sum(stage["seconds"] for stage in stages))
    return f"{count} stages to run, needing about {size} and {seconds} of worker time."
