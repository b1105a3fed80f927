"""Writing pages, and reading them as a user does."""

import pytest

from systolica.cli import main
from tests.support.needs import ROOT

DENSE = ROOT / "examples" / "dense_layer.s"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def report(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["report", *map(str, arguments)])
    return stop.value.code


def numbers(page, selector):
    texts = page.locator(selector).all_text_contents()
    return [int(text.replace(",", "").replace("−", "-")) for text in texts if text]


def column(page, title):
    """The selector of the layer table's cells under a heading."""
    return f"#layers td:nth-child({page.locator('th').all_text_contents().index(title) + 1})"


def texts(page, title):
    return page.locator(column(page, title)).all_text_contents()


def window(page):
    """The first and last cycle that the timeline shows."""
    return [int(word.replace(",", "")) for word in page.inner_text("#window").split()[1::2]]


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
