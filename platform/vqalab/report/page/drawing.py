"""What all plots share: their style, their panels and their export as PDF and SVG."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# These are Okabe and Ito's colours, which stay apart for most colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a label's $ is text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "vqalab",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}
_WIDTH_INCHES, _LABEL_WIDTH = 7.5, 40


@dataclass(eq=False)
class Plot:
    """A captioned figure, as SVG for the page and as PDF for a paper."""

    name: str
    caption: str
    pdf: bytes = b""
    svg_uri: str = ""

    @contextmanager
    def draw(self, height: float) -> Iterator[Any]:
        """Yield a figure of `height` inches to draw on, and export it when the block ends."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((_WIDTH_INCHES, height), layout="constrained")
            yield figure
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            figure.set_layout_engine("none")  # laying it out again would take half of the time
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        self.pdf = pdf.getvalue()
        self.svg_uri = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def add_panels(figure: Figure, count: int, columns: int, **options: Any) -> list[Any]:
    """Return `count` axes, in a grid of at most `columns` columns."""
    columns = min(columns, count)
    axes = list(figure.subplots(math.ceil(count / columns), columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return axes[:count]


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def wrap_labels(labels: Iterable[str]) -> list[str]:
    return ["\n".join(textwrap.wrap(label, _LABEL_WIDTH, max_lines=2)) for label in labels]
