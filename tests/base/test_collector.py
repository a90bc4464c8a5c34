"""Resting the garbage collector leaves a caller's process as it was, unless the sweep is large."""

import gc
import weakref

import pytest

from mpisweep.base.collector import lasting_objects


class Thing:
    pass


@pytest.mark.parametrize(("objects", "lasts"), [(10, False), (300_000, True)])
def test_only_many_objects_are_kept_for_good(objects, lasts):
    gc.collect()
    with lasting_objects() as kept:
        kept += [Thing() for _ in range(objects)]
    first = weakref.ref(kept[0])
    del kept
    gc.collect()
    is_alive = first() is not None
    gc.unfreeze()
    assert is_alive == lasts and gc.isenabled()


def test_collecting_goes_on_after_an_error():
    with pytest.raises(KeyError), lasting_objects():
        raise KeyError
    assert gc.isenabled()
