"""The page that steps through a product in the array's cells."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from systolica_sim.rtl.sampler import record
from tests.host.report.reading import PHONE, numbers, report


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (2, 3, 9), (5, 2, 5)])
def test_the_sampled_sums_are_the_product(m, k, n):
    rng = np.random.default_rng(k)
    a, b = rng.integers(-256, 256, (m, k)), rng.integers(-256, 256, (k, n))
    np.testing.assert_array_equal(record(a, b).product(m, n), a @ b)


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """Two matrices with long sums, and their page."""
    folder, rng = tmp_path_factory.mktemp("array"), np.random.default_rng(0)
    a, b = rng.integers(-256, 256, (5, 4)), rng.integers(-256, 256, (4, 8))
    a[0], b[:, 0] = -256, 255
    np.save(folder / "a.npy", a)
    np.save(folder / "b.npy", b)
    assert report("--array", folder / "a.npy", folder / "b.npy", "-o", folder / "p.html") == 0
    return a, b, folder / "p.html"


def frames(page):
    for cycle in range(int(page.get_attribute("#cycle", "max")) + 1):
        page.fill("#cycle", str(cycle))
        yield cycle


def test_the_array_steps_across_a_swap(visit, product):
    a, b, path = product
    page = visit(path)
    page.fill("#cycle", "11")
    page.click("#step")

    # The second tile's swap entered in cycle 9, and has crossed three diagonals.
    row, column = np.indices((4, 4))
    swapped = row + column < 3
    in_use = np.where(swapped, b[:, 4:], b[:, :4])
    assert numbers(page, ".weight_in_use") == in_use.ravel().tolist()
    assert numbers(page, ".next_weight:not(.idle)") == b[:, 4:][~swapped].tolist()
    assert numbers(page, ".value") == a[(7 - row - column) % 5, row].ravel().tolist()
    assert numbers(page, ".total")[9] == a[2, :3] @ b[:3, 1]
    assert not numbers(page, "#c td")
    page.click("#step")
    assert numbers(page, "#c td") == (a @ b)[0, :4].tolist()
    page.click("#back")
    assert page.inner_text("#now") == "cycle 12 of 22"
    page.select_option("#pace", "150")
    page.click("#play")
    expect(page.locator("#now")).to_have_text("cycle 22 of 22", timeout=30_000)
    assert numbers(page, "#c td") == (a @ b).ravel().tolist()
    assert page.inner_text("#play") == "Play"


def test_every_equation_is_true_and_whole(visit, product):
    page, equations = visit(product[-1]), 0
    for _ in frames(page):
        for line in page.locator(".line").all_text_contents():
            if found := re.fullmatch(r"(\S+) ([×+]) (\S+) = (\S+)", line.replace("−", "-")):
                left, right, result = map(int, found.group(1, 3, 4))
                assert result == (left * right if found[2] == "×" else left + right)
                equations += 1
        cut = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
        assert not page.locator(".line, td button").evaluate_all(cut)
    assert equations == 2 * 5 * 4 * 8


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desk", "phone"])
def test_a_followed_sum_is_in_sight_until_it_leaves(visit, product, device):
    a, b, path = product
    page = visit(path, **device)
    element = page.locator("#c button").first
    element.tap() if device else element.click()
    in_sight, known = [], []
    for cycle in frames(page):
        in_sight += [cycle] * bool(page.locator("#grid .followed").count())
        known += [cycle] * bool(element.text_content())
    assert in_sight == list(range(in_sight[0], in_sight[-1] + 1))
    assert known[0] <= in_sight[-1] + 1
    page.fill("#cycle", str(in_sight[-1]))
    assert numbers(page, "#grid .followed") == [a[0] @ b[:, 0]]
