"""What was guessed about a study's data, and whether its models can read that language."""

from collections.abc import Iterator

from vqalab.data.parts import Part
from vqalab.data.text import foreign_share
from vqalab.errors import named
from vqalab.study.cells import Cell
from vqalab.study.data import Member
from vqalab.study.plan import Plan

_QUESTIONS_READ = 1000


def input_notes(plan: Plan) -> list[str]:
    cells = [slot.cell for slot in plan.slots if slot.cell]
    cells += [cell for search in plan.searches for cell in search.waiting_for]
    by_member: dict[Member, list[Cell]] = {}
    for cell in cells:
        for member in cell.data.members:
            by_member.setdefault(member, []).append(cell)
    is_one = len({member.settings.label for member in by_member}) == 1
    notes = [
        note if is_one else f"{member.settings.label}: {note}"
        for member, its_cells in by_member.items()
        for note in (*member.dataset.notes, *_language_notes(member, its_cells))
    ]
    return list(dict.fromkeys(notes))


def _language_notes(member: Member, cells: list[Cell]) -> Iterator[str]:
    settings = member.settings
    if not settings.is_table or not (share := foreign_share(_sample(member.split.test))):
        return
    models = (model for cell in cells for model in cell.models)
    assuming = [
        *dict.fromkeys(m.row.variant_label for m in models if m.recipe.model.assumes_english())
    ]
    assuming += ["the changing-priors split"] if settings.has_changing_priors else []
    consequence = (
        f"English is assumed by {named(assuming)}" if assuming else "Question types assume English"
    )
    yield f"{share:.0%} of the test questions do not seem to be English. {consequence}."


def _sample(part: Part) -> list[str]:
    questions = part.select("question").read()["question"]
    return questions[:: len(questions) // _QUESTIONS_READ + 1].to_pylist()
