"""Looking in a block's wordings first changes nothing that is found."""

import random

import pytest

from mpisweep.diagnosis import ErrorReader, lines
from mpisweep.diagnosis.health import Health
from mpisweep.diagnosis.wordings import wordings
from support.sweeps import ECC, OOM

LINES = [
    *("step {n} loss 2.{n} grad_norm 0.{n}", "step {n} loss nan grad_norm inf", "{n}", ""),
    *("iteration {n}/99 | skipped iterations: 0", "iteration {n}/99 | skipped iterations: {n}"),
    *("step={n}, skipped={n}", "İ é 🙂 \udcff {n}", "Received signal 15, saving", OOM, ECC),
    *("Traceback (most recent call last):", "ValueError: bad {n}", "[DEBUG] fetched layer {n}"),
]


def read(blocks, boil_down):
    errors, health = ErrorReader(), Health()
    for block in blocks:
        errors.feed(block, None, boil_down(block))
        health.feed(block, None, boil_down(block))
    return errors.cause(1), health.findings(0, errors.cause(None)), vars(health.pulse)


@pytest.mark.parametrize("seed", range(40))
def test_the_readers_find_the_same_with_and_without_them(seed):
    draw = random.Random(seed)
    kinds = draw.sample(LINES, 4)
    log = [draw.choice(kinds).format(n=n) + "\n" for n in range(40)]
    blocks = ["".join(log[at : at + 8]) for at in range(0, 40, 8)]
    assert read(blocks, wordings) == read(blocks, lambda _: None)


def test_every_mark_survives():
    assert [mark for mark in lines.MARKS if mark not in wordings(f"1{mark}2\n")] == []
