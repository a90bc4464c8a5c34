"""What rank 0 settles once, as a run starts: what all ranks are told, the walltime, the event."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Sequence

from mpisweep import __version__
from mpisweep.cluster.walltime import time_left
from mpisweep.history.events import RunBegan
from mpisweep.planning.plan import Plan
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.options import Options
from mpisweep.runtime.prepare import Prepared
from mpisweep.scheduler.curve_stop import curve_metrics
from mpisweep.scheduler.early_stop import watched
from mpisweep.scheduler.messages import NodeInfo
from mpisweep.scheduler.walltime import Walltime
from mpisweep.store.paths import OutputFolder


def launch_context(plan: Plan, folder: OutputFolder, *, follow: bool = False) -> LaunchContext:
    sweep = plan.sweep
    return LaunchContext(
        recipe=sweep.recipe,
        names=plan.names,
        metrics=sweep.metrics,
        watch=sweep.watch,
        secrets=plan.secrets,
        folder=folder,
        pack=sweep.pack,
        follow=follow,
        run_token=uuid.uuid4().hex,
        watched=watched(sweep),
        curves=curve_metrics(sweep),
    )


def find_walltime(options: Options, started_at: float) -> tuple[Walltime | None, list[str]]:
    """Gives the walltime if there is one, and warnings."""
    if options.walltime_s is not None:
        return Walltime(started_at, options.walltime_s), []
    seconds, warning = time_left(os.environ)
    if warning:
        return None, [warning]
    if seconds is None:
        return None, []
    return Walltime(time.monotonic(), seconds), []


def run_began(
    prepared: Prepared, options: Options, nodes: Sequence[NodeInfo], walltime: Walltime | None
) -> RunBegan:
    left_s = None
    if walltime:
        left_s = round(walltime.began + walltime.seconds - time.monotonic(), 1)
    return RunBegan(
        version=__version__,
        nodes=len(nodes),
        devices_per_node=min(node.devices or 1 for node in nodes),
        cores_per_node=prepared.context.cores_per_node,
        site=prepared.context.site,
        walltime_s=left_s,
        sweep=os.path.abspath(options.sweep),
        settings=prepared.plan.secrets.hide(list(options.settings)),
        cwd=os.getcwd(),
    )
