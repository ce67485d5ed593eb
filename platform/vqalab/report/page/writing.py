"""Putting the page together, unless nothing that it shows has changed."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from vqalab.report import formats
from vqalab.report.results import PAGE, Results, clear_folder
from vqalab.report.summary import RowSummary
from vqalab.store.integrity import DamagedError
from vqalab.store.keys import key_of
from vqalab.store.paths import RemotePath, write_with_copy
from vqalab.study.records import StudyRecord

_MAX_ROWS_IN_DETAIL, _MAX_TEST_SETS, _MAX_TABLES = 16, 4, 100
_PLOTS = "plots"


def with_page(results: Results, record: StudyRecord) -> Results:
    """Write the HTML page and its plots, and return the results.

    If the page cannot be drawn, the returned results say so and point to the Markdown instead.
    """
    try:
        _write_page(results, record)
        return results
    except (OSError, DamagedError):
        raise
    except Exception as error:  # a user's family can save anything, and its numbers still count
        (record.report_folder / PAGE).remove()
        results.report.unlink(missing_ok=True)
        record.page_log.write_text("".join(traceback.format_exception(error)))
        notes = [*results.notes, f"The HTML report could not be drawn; see {record.page_log}"]
        return replace(results, report=results.report.with_suffix(".md"), notes=notes)


def _write_page(results: Results, record: StudyRecord) -> None:
    """Draw the page only if its content has changed, because drawing takes seconds."""
    folder, content = record.report_folder, _content_key(results, record)
    stamp = folder / "page.json"
    earlier = stamp.read_json({})
    files = [folder / name for name in earlier.get("files", ())]
    if earlier.get("content") == content and all(file.exists() for file in files):
        for file in files:
            if isinstance(file, RemotePath):
                file.local.parent.mkdir(parents=True, exist_ok=True)
                file.download(file.local)
        return
    stamp.remove()
    rendered, has_all_images = _render(results, record)
    clear_folder(folder / _PLOTS)
    for name, data in rendered.items():
        write_with_copy(folder / name, data)
    if has_all_images:
        stamp.write_json({"content": content, "files": list(rendered)})


def _content_key(results: Results, record: StudyRecord) -> str:
    times = sorted(stage.artefact.manifest["finished"] for stage in record.stages.values())
    shown = [[vars(table) for table in results.tables], results.notes, results.failures]
    return key_of([version("vqalab"), times, shown, results.records])


def _render(results: Results, record: StudyRecord) -> tuple[dict[str, bytes], bool]:
    """Return the page and its plots by file name, and whether every example's image was found."""
    # These load Matplotlib, which a rerun that keeps its page does not need.
    from vqalab.report.page import curves, effects, grids, priors, provenance
    from vqalab.report.page.examples import example_sets
    from vqalab.report.page.testsets import group_by_test_set

    finished = [summary for summary in results.summaries if summary.cells]
    detailed = _pick_for_detail(finished)
    all_test_sets = group_by_test_set(detailed)
    test_sets = all_test_sets[:_MAX_TEST_SETS]
    analyses = [priors.analyse_types(test_set) for test_set in test_sets]
    effect_plots = [*effects.plots(detailed), *grids.plots(record.study, results.summaries)]
    curve_plots = list(curves.plots(detailed, results.sweeps, record.searches))
    plots = [*effect_plots, *(analysis.plot for analysis in analyses), *curve_plots]
    pdfs = {plot: f"{_PLOTS}/{index:02}-{plot.name}.pdf" for index, plot in enumerate(plots, 1)}
    examples = example_sets(test_sets, record)
    page = formats.render_page(
        "report",
        name=record.study.name,
        results=results,
        max_tables=_MAX_TABLES,
        formats=formats,
        rows_left_out=len({s.row for s in finished} - {s.row for s in detailed}),
        has_validation=any(summary.validation for summary in finished),
        sets_left_out=len(all_test_sets) - len(test_sets),
        effect_plots=effect_plots,
        curve_plots=curve_plots,
        pdfs=pdfs,
        analyses=analyses,
        examples=examples,
        provenance=provenance.provenance_tables(record, finished),
        settings={summary.row.label: provenance.format_settings(summary) for summary in detailed},
    )
    files = {name: plot.pdf for plot, name in pdfs.items()} | {PAGE: page.encode()}
    return files, all(all(example["thumbnails"].values()) for example in examples)


def _pick_for_detail(finished: Sequence[RowSummary]) -> list[RowSummary]:
    """Return the rows to look into. Of too many, keep the first and the best on validation."""
    ranked = sorted(finished, key=lambda s: (s is not finished[0], -s.choosing_accuracy))
    rows = list(dict.fromkeys(summary.row for summary in ranked))[:_MAX_ROWS_IN_DETAIL]
    return [summary for summary in finished if summary.row in rows]
