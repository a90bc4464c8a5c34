"""The best value that a running trial's curve may still reach, by the curves of finished trials.

It gets every benefit of the doubt: it starts from the best of its latest points, makes the largest
gain that a finished trial made from that step on or else keeps its own slope to the end, and is
lucky with the noise. The constants were tuned on the curves that docs/internals/measuring.md lists.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpisweep.metrics.curves import Curve, Point

NOISE_ALLOWANCE = 1.65  # standard deviations
LEVEL_POINTS = 3  # the best of this many points is a curve's level
SLOPE_SHARE = 0.15  # of the points: the latest, over which the slope is taken
_GAIN_ALLOWANCE = 1.05  # times the largest gain so far
_PATIENCE = 1.5  # a run that keeps its best sample often lasts for as long as it improves
_MIN_POINTS = 4
_TOO_LATE = 0.9  # of the steps: from here on, a result is worth more than the time saved


class Scale(NamedTuple):
    """Turns values into heights, of which lower is better and on which gains add up."""

    height: Callable[[float], float]
    value: Callable[[float], float]


def best_reachable(
    curve: Curve, finished: Sequence[Sequence[Point]], sign: int, keeps_best: bool
) -> float | None:
    """Gives None where it is too early or too late to say.

    `sign` turns a value into a cost. With `keeps_best`, a trial's result is its best sample.
    """
    if len(curve.points) < _MIN_POINTS or curve.value is None:
        return None
    step = curve.points[-1][0]
    finished = [points for points in finished if points[0][0] <= step]
    last_step = max((points[-1][0] for points in finished), default=0)
    if step >= _TOO_LATE * last_step:
        return None
    scale = _scale_for([curve.points, *finished], sign)
    heights = [scale.height(value) for _, value in curve.points]
    level = _level(heights, len(heights))
    gains = [_GAIN_ALLOWANCE * _gain(points, step, scale, keeps_best) for points in finished]
    horizon = float(last_step)
    if keeps_best:
        horizon *= _PATIENCE
    own_gain = _slope(curve.points, heights) * (horizon - step)

    # Noise counts at the size that it has now, as a share where gains do.
    now = scale.value(level)
    luck = scale.height(now + sign * NOISE_ALLOWANCE * curve.noise) - level
    reachable = scale.value(level - max(0.0, own_gain, *gains) - luck)
    if keeps_best:
        return min(reachable, curve.value, key=lambda value: sign * value)
    return reachable


def _scale_for(curves: Sequence[Sequence[Point]], sign: int) -> Scale:
    """A positive loss falls by shares, and anything else moves by amounts."""
    if sign > 0 and all(value > 0 for points in curves for _, value in points):
        return Scale(math.log, math.exp)
    return Scale(lambda value: sign * value, lambda height: sign * height)


def _level(heights: Sequence[float], end: int) -> float:
    return min(heights[max(0, end - LEVEL_POINTS) : end])


def _slope(points: Sequence[Point], heights: Sequence[float]) -> float:
    """Gives the latest gain for each step."""
    earlier = len(points) - max(2, int(SLOPE_SHARE * len(points)))
    gain = _level(heights, earlier) - _level(heights, len(heights))
    return gain / max(1, points[-1][0] - points[earlier - 1][0])


def _gain(points: Sequence[Point], step: int, scale: Scale, keeps_best: bool) -> float:
    """Gives what a finished curve gained after this step, or after its last point before that."""
    heights = [scale.height(value) for _, value in points]
    passed = bisect_right(points, (step, math.inf))
    end = heights[-1]
    if keeps_best:
        end = min(heights[passed - 1 :])
    return _level(heights, passed) - end
