"""The report's page under a mouse, fingers and a keyboard."""

import pytest

import systolica
from tests.host.report.reading import PHONE, centre, column, numbers, texts, window
from tests.support.needs import model


@pytest.fixture(scope="module")
def result():
    return systolica.estimate(model("vww.tflite"), "edge-64")


@pytest.fixture(scope="module")
def path(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    systolica.write_report(result, path, advice=False)
    return path


def test_every_point_of_the_roofline_can_be_hovered(visit, path):
    page = visit(path)
    for circle in page.locator("circle").all():
        page.mouse.move(*centre(circle))
        title, *_ = circle.get_attribute("aria-label").split(". ")
        assert title in page.text_content("#tip")


def test_the_mouse_zooms_and_pans(visit, path, result):
    page = visit(path)
    assert window(page) == [0, result.cycles]
    page.hover("#timeline", position={"x": 500, "y": 35})
    assert " to " in page.inner_text("#tip"), "zoomed out, a pixel is many cycles"
    page.click("#zoom-in")
    assert window(page) == pytest.approx([result.cycles / 4, result.cycles * 3 / 4], abs=1)
    page.hover("#timeline", position={"x": 500, "y": 115})
    page.mouse.down()
    page.hover("#timeline", position={"x": 400, "y": 115})
    page.mouse.up()
    assert window(page)[0] > result.cycles / 4 + 1


def test_a_row_marks_its_layer_and_shows_little_else(visit, path, result):
    page = visit(path)
    for index, layer in list(enumerate(result.layers))[::5]:
        page.locator("tbody tr").nth(index).click()
        first, last = window(page)
        assert last - first <= max(1.2 * layer.cycles, 0.05 * result.cycles)
        assert f"#{index} " in page.inner_text("#marked")
        assert 0 <= page.locator("#zoom-all").bounding_box()["y"] < page.viewport_size["height"]
    page.click("#zoom-all")
    assert window(page) == [0, result.cycles]
    assert page.is_hidden("#marked")


def test_columns_sort_by_value_with_blanks_last(visit, path, result):
    page = visit(path)
    page.click("th:has-text('Cycles')")
    cycles = [layer.cycles for layer in result.layers]
    assert numbers(page, column(page, "Cycles")) == sorted(cycles, reverse=True)
    for title in ("Util.", "Longest wait"):
        for descending in (True, False):
            page.click(f"th:has-text('{title}')")
            cells = texts(page, title)
            shares = [float(cell.split()[-1].rstrip("%")) for cell in cells if cell]
            assert shares == sorted(shares, reverse=descending)
            assert all(cells[: len(shares)])
    assert "" in texts(page, "Util."), "the model should have a layer without MACs"


def test_the_keyboard_reaches_points_lanes_and_rows(visit, path, result):
    page = visit(path)

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("circle")
    first_point = page.inner_text("#tip")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#tip") != first_point

    tab_to("#timeline")
    page.keyboard.press("+")
    page.keyboard.press("ArrowDown")
    before = page.inner_text("#tip")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#tip") != before
    assert window(page)[0] > result.cycles / 4 + 1

    tab_to("tbody tr")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert "#1 " in page.inner_text("#marked")


def test_a_phone_has_tooltips_pinching_and_legible_text(visit, path, result):
    page = visit(path, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    heights = page.locator("#roofline text").evaluate_all(
        "nodes => nodes.map(node => node.getBoundingClientRect().height)"
    )
    assert min(heights) >= 11

    for target in (page.locator("circle").first, page.locator("#timeline")):
        page.touchscreen.tap(*centre(target))
        box = page.locator("#tip").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 390

    x, y = centre(page.locator("#timeline"))
    browser = page.context.new_cdp_session(page)
    for kind, spread in [("Start", 20), ("Move", 40), ("Move", 80), ("End", 0)]:
        fingers = [{"x": x + side * spread, "y": y} for side in (-1, 1) if spread]
        browser.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    first, last = window(page)
    assert last - first == pytest.approx(result.cycles / 4, rel=0.05)


def test_after_back_the_control_agrees_with_the_picture(visit, path):
    page = visit(path)
    page.select_option("#traffic", "weight_bytes")
    assert "MACs per weight byte" in page.text_content("#roofline")
    page.goto("about:blank")
    page.go_back()
    page.evaluate("new Promise(resolve => setTimeout(resolve))")
    is_chosen = page.input_value("#traffic") == "weight_bytes"
    assert is_chosen == ("MACs per weight byte" in page.text_content("#roofline"))
