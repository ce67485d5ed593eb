"""What all plots share: their style, their panels and their export as PDF and SVG."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from rich.cells import cell_len

from vqalab.report.page.fonts import FONT, add_fallback_fonts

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
    "font.sans-serif": [FONT, "Verdana"],
}
_WIDTH_INCHES, _LINE_INCHES, _LABEL_WIDTH, _MAX_LEGEND_COLUMNS = 7.5, 0.15, 40, 6


@dataclass(eq=False)
class Plot:
    """A captioned figure, as SVG for the page and as PDF for a paper."""

    name: str
    caption: str
    pdf: bytes = b""
    svg_uri: str = ""
    missing_characters: str = ""
    """The characters that no installed font has, which the PDF therefore shows as boxes."""

    @property
    def pdf_uri(self) -> str:
        return _data_uri("application/pdf", self.pdf)

    @contextmanager
    def draw(self, height: float) -> Iterator[Any]:
        """Yield a figure of `height` inches to draw on, and export it when the block ends."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((_WIDTH_INCHES, height), layout="constrained")
            yield figure
            self.missing_characters = add_fallback_fonts(figure)
            figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            figure.set_layout_engine("none")  # laying it out again would take half of the time
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        self.pdf = pdf.getvalue()
        self.svg_uri = _data_uri("image/svg+xml", svg.getvalue())


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def add_panels(figure: Figure, count: int, columns: int, **options: Any) -> list[Any]:
    """Return `count` axes, in a grid of at most `columns` columns."""
    columns = min(columns, count)
    axes = list(figure.subplots(math.ceil(count / columns), columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return axes[:count]


def add_legend(figure: Figure, handles: Iterable[Any], labels: Iterable[str]) -> None:
    """Put a legend on top, in as many columns as fit, and make the figure taller by its height."""
    handles, labels = list(handles), wrap_labels(labels)
    for columns in range(min(len(labels), _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns)
        add_fallback_fonts(legend)
        size = legend.get_window_extent()
        # The margin is for a browser, whose fonts may be a little wider.
        if size.width < 0.96 * figure.bbox.width or columns == 1:
            figure.set_figheight(figure.get_figheight() + size.height / figure.dpi)
            return
        legend.remove()


def series_style(index: int) -> dict[str, Any]:
    """Return a colour and a marker. Series that share a colour differ in their markers."""
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "marker": "os^vDP"[turn % 6], "markersize": 4}


def wrap_labels(labels: Iterable[str], width: int = _LABEL_WIDTH) -> list[str]:
    """Break labels into lines of about `width` letters, of which a Chinese character takes two."""
    return [
        textwrap.fill(label, max(width * len(label) // max(cell_len(label), 1), 1))
        for label in labels
    ]


def height_of(labels: Sequence[str]) -> float:
    """Return the inches that the tallest of these wrapped labels takes."""
    return _LINE_INCHES * max((label.count("\n") + 1 for label in labels), default=1)
