"""Every proof holds without a bound, reaches its cover, and fails on its planted bugs."""

import pytest

from tests.formal import (
    accumulation,
    axi,
    bursts,
    fifos,
    interlock,
    line_buffers,
    links,
    queues,
    tokens,
    unpacking,
)
from tests.formal.harness import Bug, Harness
from tests.formal.solver import solve, warm_up

TOPICS = fifos, queues, accumulation, tokens, interlock, line_buffers, unpacking, axi, bursts, links
PROOFS = [proof for topic in TOPICS for proof in topic.PROOFS]
each_proof = pytest.mark.parametrize("proof", PROOFS, ids=lambda proof: proof.name)


@pytest.fixture(scope="module", autouse=True)
def _tools():
    warm_up()


@each_proof
def test_holds_by_induction(proof, tmp_path):
    verdict, log = solve(proof, "prove", tmp_path)
    assert verdict == "PASS", log
    assert "successful proof by k-induction" in log


@each_proof
def test_cover_is_reached(proof, tmp_path):
    verdict, log = solve(proof, "cover", tmp_path)
    assert verdict == "PASS", log
    assert "Reached cover statement" in log


@pytest.mark.parametrize(
    ("proof", "bug"),
    [(proof, bug) for proof in PROOFS for bug in proof.bugs],
    ids=lambda part: part.name,
)
def test_planted_bug_is_found(proof, bug, tmp_path):
    verdict, log = solve(proof, "bmc", tmp_path, bug)
    assert verdict == "FAIL", log
    assert "Assert failed" in log


def test_a_bug_whose_text_is_gone_is_refused():
    with pytest.raises(AssertionError, match="must hold this text once"):
        Harness(Bug("gone", "parts.streams", "no such text", "")).source("parts.streams")
