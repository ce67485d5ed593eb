"""Finding installed fonts for the characters that a plot's own font lacks, such as Chinese."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.text import Text

FONT = "DejaVu Sans"
"""Matplotlib brings this font along."""


def add_fallback_fonts(artist: Artist) -> str:
    """Give each text the fonts that it needs, and return the characters that no font has."""
    missing: dict[str, None] = {}
    for text in artist.findobj(Text):
        families = {c: _family_with(c) for c in text.get_text() if not c.isascii()}
        missing |= {c: None for c, family in families.items() if family is None}
        if fallbacks := sorted(set(filter(None, families.values())) - {FONT}):
            text.set_fontfamily([FONT, *fallbacks, "sans-serif"])
    return "".join(missing)


@cache
def _family_with(character: str) -> str | None:
    if font_manager.get_font(font_manager.findfont(FONT)).get_char_index(ord(character)):
        return FONT
    for file in _installed_fonts():
        with suppress(OSError, RuntimeError):  # Matplotlib cannot draw bitmap fonts, as of emoji.
            if (font := font_manager.get_font(file)).get_char_index(ord(character)):
                _register(file)
                return font.family_name
    return None


@cache
def _installed_fonts() -> list[str]:
    """List the system's font files afresh, since Matplotlib's own list misses newer ones."""
    # A "last resort" font has a box for every character.
    files = (file for file in font_manager.findSystemFonts() if "LastResort" not in file)
    return sorted(files, key=lambda file: ("Regular" not in Path(file).name, file))


@cache
def _register(file: str) -> None:
    font_manager.fontManager.addfont(file)
