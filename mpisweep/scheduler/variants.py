"""Whether what an attempt ran, with values changed by `fallback` or `confirm.set`, would run now.

A trial's id covers only its own values. So each such attempt records the id of what it ran.
"""

from __future__ import annotations

from collections.abc import Iterator

from mpisweep.base.errors import InputError
from mpisweep.base.secrets import HIDDEN
from mpisweep.base.values import fingerprint, strict_json
from mpisweep.history.events import Launched, Rederived
from mpisweep.history.replay import History
from mpisweep.planning.plan import Plan, Trial


def variant_of(plan: Plan, trial: Trial, launched: Launched) -> Trial | None:
    """Gives the trial with the values that an attempt had, if the sweep still allows them."""
    try:
        return plan.variant(trial, launched.fallback)
    except InputError:
        return None


def has_changed(launched: Launched, variant: Trial) -> bool:
    """Says whether the attempt surely ran something else. A masked value can't be filled in."""
    if not launched.variant or HIDDEN.removesuffix(">") in fingerprint(launched.fallback):
        return False
    return launched.variant != variant.variant


def may_have_changed(plan: Plan, trial: Trial, launched: Launched, variant: Trial) -> bool:
    """Of such an attempt, early releases recorded the command and size, but no `env` or files."""
    if launched.variant or not launched.fallback:
        return False
    request = plan.request(variant)
    own = plan.request(trial)
    if (request.env, request.files) != (own.env, own.files):
        return True
    if launched.size != [variant.nodes, variant.devices_per_node]:
        return True
    if len(request.command) != len(launched.command):
        return bool(launched.command)
    words = zip(plan.secrets.hide(request.command), launched.command, strict=True)
    return any(now != then for now, then in words if "<" not in now)  # as in `<trial_dir>`


def rederive(plan: Plan, history: History) -> Iterator[Rederived]:
    """Updates the derived values of the attempts that ran what they would run now."""
    for trial in plan.trials:
        for run in history.records[trial.id].all_runs:
            launched = run.launched
            if not launched.fallback:
                continue
            variant = variant_of(plan, trial, launched)
            if variant is None or has_changed(launched, variant):
                continue
            derived = plan.secrets.hide(strict_json(variant.derived))
            if may_have_changed(plan, trial, launched, variant):
                derived |= launched.derived
            if derived != launched.derived:
                yield Rederived(trial.id, launched.attempt, derived)
