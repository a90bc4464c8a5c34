"""Tells a loss that has diverged for good from one that spikes, is noisy or overfits.

The constants were set by hand, and checked on the curves that docs/internals/measuring.md lists.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median_low

from mpisweep.metrics.samples import EPOCH_STEPS, Series

LASTING = 8  # samples in a row
_HEALTHY = 1.15  # times the lowest loss
_HIGH = 1.5  # times the lowest, if it got there suddenly
_VAST = 10.0  # and if it didn't
_SUDDEN = 3  # points of the thinned curve, from healthy to high
_LOST_PROGRESS = 1 / 3  # of what it had gained since its first sample
_FLOOR = 1.0  # a smaller loss may be a large multiple of its lowest, and mean nothing by it
_RECOVERING = 0.95  # the later half of the latest samples, over the earlier half


def lasting_nan(samples: Sequence[float], series: Series) -> str:
    """Says so if the latest samples are not finite, or the trainer hides that they aren't."""
    latest = samples[-LASTING:]
    if len(latest) == LASTING and not any(map(math.isfinite, latest)):
        return f"has not been finite for {LASTING} samples"
    steps = series.steps
    if steps is None or len(steps) < 2:
        return ""
    hidden = series.hidden_nan - steps[-1]
    if hidden > EPOCH_STEPS // 2:  # only those of its latest epoch can be counted
        hidden = series.hidden_nan % EPOCH_STEPS
    if hidden >= LASTING * (steps[-1] - steps[-2]):
        return f"has not been finite for {hidden} steps"
    return ""


def blow_up(samples: Sequence[float], thinned: Sequence[float]) -> str:
    """Says so if the last tenth of a loss's samples lies far above its lowest, and stays there."""
    count = max(LASTING, len(samples) // 10)
    if len(samples) <= count or not thinned:
        return ""
    latest = [_nan_as_infinite(sample) for sample in samples[-count:]]
    level = min(latest)
    lowest = min(thinned)
    first = max(samples[0], thinned[0])
    high = max(_HIGH * lowest, lowest + _LOST_PROGRESS * (first - lowest), _FLOOR)
    if lowest <= 0 or level <= high:
        return ""
    is_vast = level > _VAST * lowest and level > first
    if not is_vast and not _rose_suddenly(thinned, _HEALTHY * lowest, _HIGH * lowest):
        return ""
    earlier, later = median_low(latest[: count // 2]), median_low(latest[count // 2 :])
    if later < _RECOVERING * earlier:
        return ""
    return f"rose from {lowest:.4g} to {later:.4g}, and stayed up for {count} samples"


def _nan_as_infinite(sample: float) -> float:
    if math.isnan(sample):
        return math.inf
    return sample


def _rose_suddenly(thinned: Sequence[float], healthy: float, high: float) -> bool:
    """Overfitting raises a validation loss too, but slowly."""
    last_healthy = max(at for at, value in enumerate(thinned) if value <= healthy)
    return max(thinned[last_healthy : last_healthy + _SUDDEN + 1]) > high
