"""Prints the commands' results for people. Most functions take what `--json` would print."""

import json
import math
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal

from vqalab.bundles.card import format_card
from vqalab.report.formats import terminal
from vqalab.report.table import ABSENT, METRIC_TITLES, Table, duration, group_by, number, on_split

if TYPE_CHECKING:
    from vqalab.report.results import Results

_WIDTH_IN_FILES = 160
_CELL_STATES = {
    "cached": "cached",
    "missing": "to run",
    "search": "after the search",
    "members": "after its members",
}


def show_tables(tables: Sequence[Table], notes: Sequence[str]) -> None:
    """Print the tables that have any rows, and then the notes."""
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_FILES)
    console.print(terminal([table for table in tables if table.rows], ()))
    for note in notes:  # Notes are not wrapped, so that a command in one can be copied.
        console.print(note, style="dim", markup=False, highlight=False, soft_wrap=True)


def show_results(results: "Results", as_json: bool = False) -> None:
    """Print a study's results, and then its failed runs on standard error, grouped by cause."""
    if as_json:
        print(json.dumps(results.as_json()))
    else:
        show_tables(results.tables, results.notes)
        counts = ", ".join(f"{count} {state}" for state, count in results.stages.items())
        print(f"\nStages: {counts}")
        print(f"Report: {results.report} (with table.tex, table.csv and plots/ beside it)")
        if results.leaderboard:
            print(f"Leaderboard files: {results.report.with_name('leaderboard')}")
    for error, runs in group_by(results.failures, "error").items():
        names = (
            f"{run['label']} (seed {run['seed']}{on_split(run['split_seed'])})" for run in runs
        )
        print(f"failed: {', '.join(names)}\n  {error}", file=sys.stderr)


def show_plan(preview: dict[str, Any]) -> None:
    """Print a study's cells and stages, with an estimate of what is left to run."""
    cells, stages = preview["cells"], preview["stages"]
    title = f"{preview['name']}: {_counted(len(cells), 'cell')}"
    cell_header = ["Variant", "Seeds", "Split seeds", "Cells"]
    stage_header = ["Stage", "Cached", "To run", "Disk", "Worker time"]
    tables = [
        Table(title, cell_header, _cell_rows(cells), text_columns=4),
        Table("Stages", stage_header, [_stage_row(stage) for stage in stages]),
    ]
    notes = [*preview["notes"], f"Automatic precision is {preview['precision']}."]
    if memory := preview["gpu_memory"]:
        header = ["Variant", "Training", "Decoding", "At least"]
        tables.append(Table("GPU memory, estimated", header, list(map(_memory_row, memory))))
        notes.append("On a card with less memory, batches are split until they fit.")
    for search in preview["searches"]:
        if search["done"] < search["trials"]:
            split = "" if search["split_seed"] is None else f" on split seed {search['split_seed']}"
            notes.append(
                f"The search for {search['label']}{split} has finished {search['done']} of "
                f"{search['trials']} trials; only its next rung is listed."
            )
    if preview["open_sweeps"]:
        notes.append("Stages that need a sweep's chosen setting are listed once it is chosen.")
    if count := preview["open_comparisons"]:
        notes.append(f"Undecided comparisons, which may add seeds to those listed: {count}.")
    missing = [stage for stage in stages if stage["missing"]]
    show_tables(tables, [*notes, _total_cost(missing) if missing else "Nothing to run."])


def show_job(status: dict[str, Any]) -> None:
    print(f"{status['job']}  {status['state']}  {status['stages'] or ''}".rstrip())
    for line in status.get("running", ()):
        print(f"  {line}")
    if status["error"]:
        print(textwrap.indent(status["error"], "  "))


def show_jobs(listing: dict[str, Any]) -> None:
    for status in listing["jobs"]:
        show_job(status)
    if not listing["jobs"]:
        print("No jobs.")


def show_garbage(garbage: dict[str, Any]) -> None:
    """Print what `gc` found, with the largest kind first."""
    kinds = sorted(garbage["spare"].items(), key=lambda pair: -pair[1]["bytes"])
    rows = [[kind, f"{total['count']:,}", decimal(total["bytes"])] for kind, total in kinds]
    size, kept = decimal(garbage["bytes"]), decimal(garbage["kept_bytes"])
    outcome = f"Freed {size}" if garbage["deleted"] else f"`gc --delete` would free {size}"
    tables = [Table("Needed by no study", ["What", "Count", "Size"], rows)]
    summary = f"{outcome if rows else 'Nothing to free'}; {kept} are kept."
    show_tables(tables, [*garbage["notes"], summary])


def show_export(export: dict[str, Any]) -> None:
    if "bundle" in export:
        show_tables(*format_card(export["card"]))
        print(f"\nBundle: {export['bundle']}")
    else:
        show_tables(
            *format_card(export["card"], "README.md has the prompts, and code to use them.")
        )
        print(f"\nFolder: {export['folder']}")


def show_reply(reply: dict[str, Any], indent: str = "") -> None:
    """Print a model's reply. The replies of an ensemble's members follow it, indented."""

    def format_list(key: str, label: str, value: str, spec: str) -> str:
        return ", ".join(f"{item[label]} ({item[value]:{spec}})" for item in reply.get(key, ()))

    prefix = f"{indent}{reply['name']}: " if indent else ""
    confidence = f" ({reply['confidence']:.1%})" if "confidence" in reply else ""
    answer = f"{reply['answer']}{confidence}"
    print(f"{prefix}{reply.get('choice', answer)}")
    details = {
        "without choices": answer if "choice" in reply else None,
        "because": reply.get("explanation"),
        "perplexities": format_list("perplexities", "choice", "perplexity", ".3g"),
        "otherwise": format_list("alternatives", "answer", "confidence", ".1%"),
        "route": reply.get("route"),
        "checks": reply.get("extracted_concept"),
        "cluster": ", ".join(reply.get("cluster", {}).get("answers", ())),
        "concepts": format_list("concepts", "concept", "probability", ".1%"),
        "objects": ", ".join(reply.get("objects", ())),
        "words not seen in training": "" if indent else ", ".join(reply.get("unknown_words", ())),
        "note": "; ".join(reply.get("notes", ())),
    }
    for name, text in details.items():
        if text:
            print(f"{indent}  {name}: {text}")
    for member in reply.get("members", ()):
        show_reply(member, "  ")


def show_check(report: dict[str, Any]) -> None:
    """Print what `data check` found: counts, slices, overlaps between splits, and odd records."""
    splits, notes = report["splits"], list(report["notes"])
    keys = ("questions", "images", "labelled", "with_choices", "with_explanations")
    header = ["Dataset", "Split", "Questions", "Images", "Labelled", "Choices", "Explained"]
    rows = [[s["dataset"], s["split"], *(f"{s[key]:,}" for key in keys)] for s in splits]
    slices = [
        [split["split"], column, value, f"{count:,}"]
        for split in splits
        for column, counts in split["slices"].items()
        for value, count in counts.items()
    ]
    overlaps = [
        [overlap["first"], overlap["second"], f"{overlap['images']:,}", f"{overlap['questions']:,}"]
        for overlap in report["overlaps"]
    ]
    tables = [
        Table("Counts", header, rows, text_columns=2),
        Table("Slices", ["Split", "Column", "Value", "Questions"], slices, 3),
        Table("Shared", ["Between", "And", "Images", "Questions"], overlaps, 2),
    ]
    if len(splits) > 1 and not overlaps:
        notes.append("No two splits share an image.")
    if not all(split["images_checked"] for split in splits):
        notes.append("COCO photos were not checked; give their folder with --images.")
    places_by_quirk = defaultdict(list)
    for place, _, quirk in (line.rpartition(": ") for line in report["quirks"]):
        places_by_quirk[quirk].append(place)
    for quirk, places in places_by_quirk.items():
        if len(places) > 1:
            notes.append(f"In {len(places):,} records {quirk}; the first is {places[0]}.")
        else:
            notes.append(f"In {places[0]}, {quirk}.")
    show_tables(tables, [*notes, f"Bad records: {len(report['problems']):,}."])


def show_agreement(scores: dict[str, dict[str, float]]) -> None:
    """Print the annotators' agreement, given by metric and then by which answer was picked."""
    header = ["Reference", *(METRIC_TITLES[metric] for metric in scores)]
    rows = [
        [pick.replace("_", " ").capitalize(), *(number(scores[metric][pick]) for metric in scores)]
        for pick in scores["accuracy"]
    ]
    show_tables([Table("One annotator's answer against the rest", header, rows)], ())


def _cell_rows(cells: list[dict[str, Any]]) -> list[list[str]]:
    """Return a line for each row of the study's table, with its seeds and its cells' states."""
    rows = []
    for (_, label), group in group_by(cells, "variant", "label").items():
        seeds = _join_distinct(cell["seed"] for cell in group)
        split_seeds = _join_distinct(cell["split_seed"] for cell in group)
        counts = Counter(cell["state"] for cell in group)
        states = ", ".join(f"{count} {_CELL_STATES[state]}" for state, count in counts.items())
        rows.append([label, seeds, split_seeds, states])
    return rows


def _join_distinct(values: Iterable[int | None]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values) if value is not None) or ABSENT


def _stage_row(stage: dict[str, Any]) -> list[str]:
    """Return a stage's counts, and the disk and time that its missing runs are likely to take."""
    disk = time = ""
    if stage["missing"]:
        disk = "unknown" if stage["bytes"] is None else decimal(int(stage["bytes"]))
        time = "unknown" if stage["seconds"] is None else duration(stage["seconds"])
    return [stage["name"], str(stage["cached"]), str(stage["missing"]), disk, time]


def _memory_row(memory: dict[str, Any]) -> list[str]:
    sizes = (memory[name] for name in ("training", "decoding", "least"))
    return [memory["label"], *(decimal(size) if size else "" for size in sizes)]


def _total_cost(stages: list[dict[str, Any]]) -> str:
    """Return a sentence that estimates the disk and time that these stages still need."""
    costs = []
    for key, name, write in (("bytes", "disk", decimal), ("seconds", "worker time", duration)):
        known = [stage[key] for stage in stages if stage[key] is not None]
        amount = "unknown" if not known else f"about {write(math.ceil(sum(known)))}"
        if known and len(known) < len(stages):
            amount = amount.replace("about", "more than")
        costs.append(f"{name} {amount}")
    missing = _counted(sum(stage["missing"] for stage in stages), "stage")
    return f"{missing} to run: {', '.join(costs)}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
