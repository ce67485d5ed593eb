"""Putting the page together, unless nothing that it shows has changed."""

import base64
import hashlib
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vqalab.report import formats
from vqalab.report.results import PAGE, Results
from vqalab.report.summary import RowSummary
from vqalab.store.integrity import DamagedError
from vqalab.store.keys import key_of
from vqalab.store.paths import RemotePath, StoragePath, write_with_copy
from vqalab.study.plan import Plan

_FILES = Path(__file__).parent
_MOST_ROWS_IN_DETAIL = 16
_MOST_TEST_SETS, _MOST_TABLES = 4, 100
_PLOTS = "plots"


def with_page(results: Results, plan: Plan) -> Results:
    """If it cannot be drawn, the results say so and point to the Markdown instead."""
    folder = plan.folder.report
    try:
        _write_page(plan, results, folder)
        return results
    except (OSError, DamagedError):
        raise
    except Exception as error:  # a user's family can save anything, and its numbers still count
        (folder / PAGE).remove()
        (folder / PAGE).local.unlink(missing_ok=True)
        log = plan.workspace.failure_log("page", key_of(plan.study.name))
        log.write_text("".join(traceback.format_exception(error)))
        notes = [*results.notes, f"The HTML report could not be drawn; see {log}"]
        return replace(results, report=results.report.with_suffix(".md"), notes=notes)


def _write_page(plan: Plan, results: Results, folder: StoragePath) -> None:
    """Drawing takes seconds, which a rerun that computed nothing should not."""
    content, record = _content_key(plan, results), folder / "page.json"
    written = record.read_json({})
    files = [folder / name for name in written.get("files", ())]
    if written.get("content") == content and all(file.exists() for file in files):
        for file in files:
            if isinstance(file, RemotePath):
                file.local.parent.mkdir(parents=True, exist_ok=True)
                file.download(file.local)
        return
    record.remove()
    made, has_all_photos = _rendered(plan, results)
    (folder / _PLOTS).remove()
    shutil.rmtree((folder / _PLOTS).local, ignore_errors=True)
    for name, data in made.items():
        write_with_copy(folder / name, data)
    if has_all_photos:
        record.write_json({"content": content, "files": list(made)})


def _content_key(plan: Plan, results: Results) -> str:
    found = (plan.cache.find(stage) for stage in plan.state.requested.values())
    times = sorted(artefact.manifest["finished"] for artefact in found if artefact)
    shown = [[vars(table) for table in results.tables], results.notes, results.failures]
    return key_of([version("vqalab"), times, shown, results.records])


def _rendered(plan: Plan, results: Results) -> tuple[dict[str, bytes], bool]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    from vqalab.report.page import curves, effects, priors, provenance
    from vqalab.report.page.examples import example_sets
    from vqalab.report.page.samples import test_sets

    detailed = _in_detail(results.summaries)
    every_set = test_sets(plan, detailed)
    sets = every_set[:_MOST_TEST_SETS]
    distributions = [priors.Distributions.of(own) for own in sets]
    plots = {
        "effects": list(effects.plots(detailed)),
        "priors": [plot for own in distributions for plot in own.plots()],
        "curves": list(curves.plots(plan, detailed, results.sweeps)),
    }
    every = [plot for own in plots.values() for plot in own]
    names = {plot: f"{_PLOTS}/{number:02}-{plot.name}.pdf" for number, plot in enumerate(every, 1)}
    script = (_FILES / "report.js").read_text("utf-8")
    loader = FileSystemLoader(_FILES)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    context: dict[str, Any] = {
        "name": plan.study.name,
        "results": results,
        "most_tables": _MOST_TABLES,
        "latex": formats.latex,
        "table_csv": formats.table_csv,
        "left_out": len(
            {own.row for own in results.summaries if own.cells} - {own.row for own in detailed}
        ),
        "sets_left_out": len(every_set) - len(sets),
        "plots": plots,
        "files": names,
        "by_type": [priors.accuracy_by_type(own, plan) for own in sets],
        "distributions": distributions,
        "examples": example_sets(sets, plan.cache, plan.folder),
        "made": provenance.how_it_was_made(plan, results.summaries, detailed),
        "style": (_FILES / "report.css").read_text("utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    page = pages.get_template("report.html").render(context)
    files = {name: plot.pdf for plot, name in names.items()} | {PAGE: page.encode()}
    return files, all(all(own["photos"].values()) for own in context["examples"])


def _in_detail(summaries: Sequence[RowSummary]) -> list[RowSummary]:
    """The finished rows; of too many, the first and the best on validation."""
    finished = [summary for summary in summaries if summary.cells]
    ranked = sorted(finished, key=lambda own: (own is not finished[0], -own.choosing_accuracy))
    rows = set(list(dict.fromkeys(own.row for own in ranked))[:_MOST_ROWS_IN_DETAIL])
    return [summary for summary in finished if summary.row in rows]
