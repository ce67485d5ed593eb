"""Putting the page together, unless nothing that it shows has changed."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from vqalab.report import formats
from vqalab.report.findings import findings
from vqalab.report.latex import to_latex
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
    rendered, is_whole = _render(results, record)
    clear_folder(folder / _PLOTS)
    for name, data in rendered.items():
        write_with_copy(folder / name, data)
    if is_whole:
        stamp.write_json({"content": content, "files": list(rendered)})


def _content_key(results: Results, record: StudyRecord) -> str:
    times = sorted(stage.artefact.manifest["finished"] for stage in record.stages.values())
    shown = [[vars(table) for table in results.tables], results.notes, results.failures]
    return key_of([version("vqalab"), times, shown, results.records])


def _render(results: Results, record: StudyRecord) -> tuple[dict[str, bytes], bool]:
    """Return the page and its plots by file name, and whether every image and font was found."""
    # These load Matplotlib, which a rerun that keeps its page does not need.
    from vqalab.report.page import curves, effects, grids, priors, provenance
    from vqalab.report.page.examples import example_sets, run_key
    from vqalab.report.page.testsets import group_by_test_set

    finished = [summary for summary in results.summaries if summary.cells]
    detailed = _pick_for_detail(finished)
    all_test_sets = group_by_test_set(detailed)
    test_sets = all_test_sets[:_MAX_TEST_SETS]
    analyses = [priors.analyse_types(test_set) for test_set in test_sets]
    effect_plots = [*effects.plots(detailed), *grids.plots(record.study, results.summaries)]
    curve_plots = list(curves.plots(detailed, results.sweeps, record.searches))
    plots = [*effect_plots, *(analysis.plot for analysis in analyses), *curve_plots]
    pdfs = {plot: f"{index:02}-{plot.name}.pdf" for index, plot in enumerate(plots, 1)}
    examples = example_sets(test_sets, record)
    # Errors that were sorted earlier are exported even if the examples now leave their row out.
    runs = [[run_key(s.test_parts[0]), s.label, s.cells[0].seed, s.data.label] for s in finished]
    page = formats.render_page(
        "report",
        name=record.study.name,
        results=results,
        max_tables=_MAX_TABLES,
        findings=list(findings(record.study, results.summaries, results.effects)),
        to_latex=to_latex,
        to_csv=formats.to_csv,
        rows_left_out=len({s.row for s in finished} - {s.row for s in detailed}),
        has_validation=any(summary.choosing_accuracy is not None for summary in finished),
        sets_left_out=len(all_test_sets) - len(test_sets),
        effect_plots=effect_plots,
        curve_plots=curve_plots,
        pdfs=pdfs,
        analyses=analyses,
        examples=examples,
        runs=runs,
        provenance=provenance.provenance_tables(record, finished),
        settings=dict(pair for summary in detailed for pair in provenance.list_settings(summary)),
    )
    files = {f"{_PLOTS}/{name}": plot.pdf for plot, name in pdfs.items()} | {PAGE: page.encode()}
    has_images = all(all(example["thumbnails"].values()) for example in examples)
    return files, has_images and not any(plot.missing_characters for plot in plots)


def _pick_for_detail(finished: Sequence[RowSummary]) -> list[RowSummary]:
    """Return the rows to look into. Of too many, keep the first and the best on validation."""
    ranked = sorted(finished, key=lambda s: (s is not finished[0], -(s.choosing_accuracy or 0)))
    rows = list(dict.fromkeys(summary.row for summary in ranked))[:_MAX_ROWS_IN_DETAIL]
    return [summary for summary in finished if summary.row in rows]
