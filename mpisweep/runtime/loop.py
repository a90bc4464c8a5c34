"""The program that every rank of a sweep runs, and its only caller of collectives.

Each round, a rank polls its own node and joins an all-reduce that asks "has anyone news?". On news,
all reports are gathered to rank 0, which decides, and its orders are broadcast. No collective
depends on anything that one rank alone knows, and an exception on any rank aborts the whole job.
"""

from __future__ import annotations

import functools
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

from mpisweep.base.collector import lasting_objects
from mpisweep.base.errors import InputError
from mpisweep.base.status import ExitStatus
from mpisweep.comm.long_task import Cancelled, LongTask
from mpisweep.comm.world import RankLost, World
from mpisweep.hardware import cpus
from mpisweep.hardware.machine import Machine
from mpisweep.hardware.network import Ports
from mpisweep.host import environment
from mpisweep.host.starter import Starter
from mpisweep.report.streams import complain, drop_if_unwritable, show_errors
from mpisweep.runtime import allocation, variables
from mpisweep.runtime.job_builder import JobBuilder
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.node import Node
from mpisweep.runtime.options import Options
from mpisweep.scheduler.messages import Finish, NodeInfo, Order, Report
from mpisweep.store.lease import sees_lease
from mpisweep.store.owner import Owner

if TYPE_CHECKING:
    from mpisweep.runtime.leader import Leader

T = TypeVar("T")

_PATIENCE_FACTOR = 10  # on --rank-timeout, during set-up and rank 0's long tasks
_LONG_TASK_LIMIT_S = 1200.0  # for planning, reading old logs again, or exporting
_LEADERS_HEAD_START_S = 5.0  # to write the journal in, before another rank aborts for a lost one


def run(options: Options) -> int:
    """Runs the sweep on this rank, and returns the exit status that all ranks share."""
    began = time.monotonic()
    environ = dict(os.environ)
    cpus.widen_mask()
    starter = Starter(environment.cleared(environ))
    try:
        machine = Machine.find(environ)
        check_library = functools.partial(allocation.check_library, environ=environ)
        world = World(options.rank_timeout_s * _PATIENCE_FACTOR, check_library)
        starter.spare_other_children()
        return _Rank(world, options, environ, starter, began).run(machine)
    finally:
        starter.close()
        drop_if_unwritable(sys.stdout)  # the results are in the journal, so the status stands


class _Refused(Exception):
    """Rank 0 has found bad input during set-up, and every rank knows of it."""


class _Rank:
    def __init__(
        self,
        world: World,
        options: Options,
        environ: dict[str, str],
        starter: Starter,
        began: float,
    ) -> None:
        self._world = world
        self._options = options
        self._environ = environ
        self._starter = starter
        self._began = began
        self._leader: Leader | None = None  # on rank 0
        self._stop_reason = ""

    def run(self, machine: Machine) -> int:
        self._catch_signals()  # first: a launcher may signal the others once one rank has exited
        allocation.check_world(self._world.size, self._environ)
        this_rank = f"rank {self._world.rank} on {machine.host}"
        try:
            status = self._sweep(machine)
            self._close()
            self._world.barrier()  # some launchers kill the other ranks as soon as one exits
        except RankLost as lost:
            self._abort(f"{lost}: it is dead, stopped or cut off")
        except InputError as error:  # only this rank knows of it, so the others can't be told
            show_errors(error)
            self._abort(f"{this_rank} can't go on with that")
        except BaseException as error:
            complain(traceback.format_exc().rstrip())
            self._abort(f"{this_rank} met an error in mpisweep: {error!r}")
        return int(status)

    def _sweep(self, machine: Machine) -> int:
        try:
            node = self._set_up(machine)
        except _Refused:
            return ExitStatus.BAD_INPUT
        except Cancelled:
            if self._world.rank == 0:
                complain("stopped by a signal, with nothing launched; run it again to go on")
            return ExitStatus.STOPPED
        return self._loop(node)

    def _close(self) -> None:
        self._starter.close()
        if self._leader:
            self._leader.close()

    def _abort(self, reason: str) -> NoReturn:
        try:
            complain(f"error: {reason}. Ending the job; run it again to resume.")
            if self._leader:
                self._leader.abandon(reason)
            self._close()
        finally:
            self._world.abort(ExitStatus.ABORTED)

    def _catch_signals(self) -> None:
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # which it is under nohup
            numbers.append(signal.SIGHUP)
        for number in numbers:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        self._stop_reason = f"it got {signal.Signals(number).name}"

    def _set_up(self, machine: Machine) -> Node:
        world = self._world
        found = world.gather(machine)
        inherited, warnings = variables.settle(world, self._environ)
        lead = functools.partial(self._lead, found, inherited, warnings)
        machines, context, owner = self._set_up_on_leader(lead)
        mine = machines[world.rank]
        trials_at_once = 1
        if context.pack:
            trials_at_once = mine.devices or 1
        ports = Ports(trials_at_once)
        info = NodeInfo(mine.host, mine.address, ports.first, mine.devices, mine.hardware)
        nodes = world.gather((info, sees_lease(context.folder, owner)))
        self._set_up_on_leader(lambda: self._begin(nodes))
        builder = JobBuilder(context, mine, world.rank, inherited)
        return Node(builder, self._starter, ports)

    def _set_up_on_leader(self, step: Callable[[], T]) -> T:
        """Gives rank 0's result on every rank, or raises `_Refused` or `Cancelled` on all."""
        results: list[T] = []

        def attempt_step() -> None:
            try:
                with lasting_objects():
                    results.append(step())
            except InputError as error:
                show_errors(error)

        self._long_task(attempt_step, wants_to_cancel=lambda: bool(self._stop_reason))
        shared: list[T] = self._world.broadcast(results)
        if not shared:
            raise _Refused
        return shared[0]

    def _long_task(self, task: Callable[[], None], wants_to_cancel: Callable[[], bool]) -> None:
        """Runs the task on rank 0, while the other ranks wait."""
        usual_deadline_s = self._world.deadline_s
        self._world.deadline_s = self._options.rank_timeout_s * _PATIENCE_FACTOR
        limit_s = max(_LONG_TASK_LIMIT_S, self._world.deadline_s)
        long_task = LongTask(self._world, limit_s, wants_to_cancel)
        if self._world.rank == 0:
            long_task.run(task)
        else:
            long_task.wait()
        self._world.deadline_s = usual_deadline_s

    def _lead(
        self, found: list[Machine], inherited: dict[str, str], warnings: list[str]
    ) -> tuple[list[Machine], LaunchContext, Owner]:
        from mpisweep.runtime.leader import Leader  # only rank 0 pays for these imports
        from mpisweep.runtime.prepare import prepare

        machines, node_warnings = allocation.share_out(found, self._options.devices, self._environ)
        prepared = prepare(self._options, machines, inherited, len(machines))
        prepared.warnings.extend([*node_warnings, *warnings])
        self._leader = Leader(prepared, self._options, inherited)
        return machines, self._leader.context, self._leader.owner

    def _begin(self, nodes: list[tuple[NodeInfo, bool]]) -> None:
        assert self._leader is not None
        blind = [info.host for info, sees_folder in nodes if not sees_folder]
        allocation.check_shared(self._leader.context.folder.root, blind)
        self._leader.begin([info for info, _ in nodes], self._began)

    def _loop(self, node: Node) -> int:
        world = self._world
        world.barrier()
        world.deadline_s = self._options.rank_timeout_s
        if world.rank != 0:
            world.deadline_s += _LEADERS_HEAD_START_S
        while True:
            if self._leader:
                self._leader.tick()
            news = self._poll(node)
            if not world.anyone(news, idle=not news and not node.expecting):
                node.wait()
                continue
            self._poll(node)
            orders, has_chores = world.broadcast(self._decide(world.gather(node.take_reports())))
            for order in orders:
                node.obey(order)
            if has_chores:
                self._poll(node)  # which starts the new trials first
                self._long_task(self._do_chores, wants_to_cancel=lambda: False)
            if orders and isinstance(orders[-1], Finish):
                return orders[-1].exit_status

    def _poll(self, node: Node) -> bool:
        """Moves this node's trials on, and tells whether this rank has news."""
        if self._stop_reason:
            node.stop(self._stop_reason)
        return node.poll() or (self._leader is not None and self._leader.is_due())

    def _decide(self, gathered: list[list[Report]]) -> tuple[list[Order], bool] | None:
        if self._leader is None:
            return None
        orders = self._leader.decide([report for reports in gathered for report in reports])
        return orders, bool(self._leader.chores)

    def _do_chores(self) -> None:
        assert self._leader is not None
        self._leader.chores.do_all()
