"""Reading a report as a person sees it in a browser."""

import base64
import csv
from xml.etree import ElementTree


def shown_table(page, title):
    """Return the rows of the first table whose caption has `title`, each by its headings."""
    table = page.locator("table", has=page.locator("caption", has_text=title)).first
    header, *rows = table.evaluate("t => [...t.rows].map(r => [...r.cells].map(c => c.innerText))")
    return [dict(zip(header, row, strict=True)) for row in rows]


def plot_texts(page, caption):
    """Return the lines of text in the first plot whose caption has these words."""
    image = page.locator("figure", has_text=caption).first.locator("img")
    assert image.evaluate("image => image.naturalWidth > 0")
    svg = ElementTree.fromstring(base64.b64decode(image.get_attribute("src").partition(",")[2]))
    return [text.text for text in svg.findall(".//{*}text")]


def findings(page):
    return " ".join(page.inner_text(".findings").split())


def exported(page, button):
    with page.expect_download() as download:
        page.click(button)
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
