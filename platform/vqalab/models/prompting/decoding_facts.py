"""What a decoding stage records about its rows, and how the records of its pieces add up."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vqalab.store.row_pieces import Facts


def decoding_facts(protocol: Mapping[str, str], warnings: Counter[str], rows: int) -> Facts:
    """Return the stage's facts. The stored format calls the counts of warnings "mishaps"."""
    notes = [f"{count:,} of {rows:,} {warning}" for warning, count in warnings.items()]
    return {"protocol": dict(protocol), "mishaps": dict(warnings), "notes": notes}


def merge_decoding_facts(pieces: Sequence[Facts], rows: int) -> Facts:
    warnings = sum((Counter(facts["mishaps"]) for facts in pieces), Counter[str]())
    return decoding_facts(pieces[0]["protocol"], warnings, rows)
