"""Analytic step times on many sampled machines. Results then say which are like the real one.

Each constant is drawn from a wide range around what data sheets suggest, so none has to be right.
The ranges were chosen with the published tables of docs/internals/search.md in view.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from mpisweep.search.guided.candidates import Candidates
from mpisweep.search.guided.kernels import Floats, Rows
from mpisweep.spec.goal import Goal
from mpisweep.spec.model_shape import ModelShape

MACHINES = 1024

# A median, and the standard deviation of the logarithm.
_CONSTANTS = {
    "flops": (3e14, 0.5),  # a second, in large matrix products
    "memory": (1.5e12, 0.5),  # bytes a second
    "inside": (1.5e11, 0.7),  # bytes a second between a node's devices
    "across": (2.5e10, 0.9),  # bytes a second between nodes, for each device
    "dispatch": (7e-4, 0.8),  # seconds that the host needs to issue one layer's kernels
    "tp_dispatch": (1.0, 1.2),  # how much more with tensor parallelism
    "pp_dispatch": (0.5, 1.5),  # and more again in a pipeline, whose stages wait on each other
    "tp_latency": (3e-5, 1.0),  # seconds for each hop of a collective between nodes
    "handover": (1e-3, 1.8),  # seconds to pass a micro-batch to the next stage
    "gradients": (1.0, 0.9),  # the traffic of data parallelism that compute doesn't hide
    "sharding": (1.3, 0.6),  # how much more with ZeRO
    "elementwise": (100.0, 0.6),  # bytes moved for each token and hidden unit of a layer
    "narrow": (150.0, 0.9),  # the width at which a matrix product reaches half its speed
    "attention": (1.0, 0.5),  # its cost, against its operations at full speed
    "ring": (0.5, 1.0),  # the traffic of context parallelism that compute doesn't hide
    "routing": (1.0, 0.9),  # and that of expert parallelism
    "expert_dispatch": (0.1, 1.2),  # how much more the host needs for each expert that it holds
    "frozen": (0.75, 0.15),  # the cost of a pass through frozen weights, against trained ones
    "unpacking": (0.5, 1.0),  # bytes moved to widen a quantized weight, against a 16-bit one's
}
_SHARES = ("unsplit", "imbalance", "bubble", "congestion", "sharing", "repeated")  # from 0 to 1
# The same for the factors by which an old machine differs: a V100 or a T4, on PCIe and Ethernet.
_OLD_FACTORS = {
    "flops": (0.15, 0.5),
    "memory": (0.35, 0.3),
    "inside": (0.1, 0.8),
    "across": (0.06, 0.8),
    "attention": (4.0, 0.6),  # it has no fused kernel
}

# What an objective may be: the powers of a step's samples, sequence length, devices and
# operations that divide its time.
_STEP = (0, 0, 0, 0)
_SAMPLES = (1, 0, 0, 0)
_TOKENS = (1, 1, 0, 0)
_DEVICE_TOKENS = (1, 1, -1, 0)
_FLOPS = (1, 1, -1, 1)
_KNOWN_METRICS = {
    "step_time_s": [_STEP] * 7 + [_SAMPLES],  # where batches differ, it may be scaled to one size
    "samples_per_s": [_SAMPLES],
    "tokens_per_s": [_TOKENS],
    "tflops": [_FLOPS],
}
_A_SPEED = re.compile(r"time|_m?s$|per_s|sec|throughput|flops|mfu|latency|speed", re.IGNORECASE)
_NOT_A_SPEED = re.compile(
    r"loss|acc(?!um|el)|ppl|perplex|err|score|reward|bleu|f1|mem|gib", re.IGNORECASE
)


def may_be_a_speed(objective: Goal) -> bool:
    return is_a_speed(objective) or not _NOT_A_SPEED.search(objective.metric)


def is_a_speed(objective: Goal) -> bool:
    return bool(_A_SPEED.search(objective.metric))


class StepTimes:
    """The prior over costs: each sampled machine gives one for every configuration."""

    def __init__(
        self, candidates: Candidates, objective: Goal, random: np.random.Generator
    ) -> None:
        shapes = candidates.shapes
        self._shapes = np.array(shapes, dtype=np.float32)
        drawn = {
            name: random.lognormal(np.log(median), deviation, MACHINES)
            for name, (median, deviation) in _CONSTANTS.items()
        }
        is_old = random.random(MACHINES) < candidates.old_chance
        for name, (median, deviation) in _OLD_FACTORS.items():
            drawn[name] *= random.lognormal(np.log(median), deviation, MACHINES) ** is_old
        drawn |= {name: random.random(MACHINES) for name in _SHARES}
        self._drawn = {name: values.astype(np.float32) for name, values in drawn.items()}
        self._powers = random.choice(_possible_units(objective), MACHINES)
        self._work = np.log(
            [
                (s.global_batch, s.seq_len, s.devices, s.layers * s.layer_params(s.top_k))
                for s in shapes
            ]
        )

    def costs(self, rows: Rows, machines: Rows) -> Floats:
        """Logarithms of the time for a unit of work: configurations down, machines across."""
        shape = ModelShape(*self._shapes[rows].T[:, :, None])
        machine = {name: values[machines] for name, values in self._drawn.items()}
        with np.errstate(all="ignore"):  # absurd sizes overflow
            seconds = _step_seconds(shape, machine)
        log_work = self._work[rows] @ self._powers[machines].T
        return np.asarray(np.log(np.fmin(seconds, 1e30)) - log_work)


def _possible_units(objective: Goal) -> list[tuple[int, int, int, int]]:
    """A rate is maximized and a time minimized, which narrows what an unknown metric may be."""
    if objective.metric in _KNOWN_METRICS:
        return _KNOWN_METRICS[objective.metric]
    if objective.maximize:
        return [_TOKENS, _DEVICE_TOKENS, _FLOPS]
    return [_STEP, _TOKENS]


# In the formulas below, `s` is a `ModelShape` of columns and `m` holds the machines as rows. A
# comparison is an indicator array: a term that it multiplies applies only where it holds.


def _layer_seconds(s: Any, m: dict[str, Floats]) -> Any:
    """Gives the time of one layer for one micro-batch, forward and backward."""
    passes = 3 + (s.recompute == 2).astype(np.float32)
    attention = 2 * s.seq_len * s.hidden * (passes + (s.recompute == 1))
    rows = s.tokens * np.minimum(1, s.top_k * s.ep / s.experts)  # of an expert's matrix product
    slowness = 1 + m["narrow"] * (s.tp / s.hidden + 1 / rows)
    products = 2 * s.layer_params(s.top_k) * passes * slowness
    if s.lora_rank.any():  # this and the like conditions only save time
        products *= np.where(s.lora_rank > 0, m["frozen"], np.float32(1))
    device = s.tokens / s.tp * (products + attention * m["attention"]) / m["flops"]

    unsplit = 0.5 * m["unsplit"]
    if not s.seq_parallel.all():
        unsplit = unsplit + 0.4 * m["repeated"] * (1 - s.seq_parallel)
    own_share = 1 / s.tp + unsplit * (1 - 1 / s.tp)
    moved = s.tokens * s.hidden * passes / 3 * m["elementwise"] * own_share
    weights = 12 * s.layer_params(s.experts / s.ep) / s.tp
    if (s.weight_bits < 16).any():
        weights = weights * (1 + (s.weight_bits < 16) * m["unpacking"])
    device += (moved + weights) / m["memory"]
    device += (passes - 1) * _collective_seconds(s, m)

    waits = 1 + (s.pp > 1) * m["pp_dispatch"] * s.tp ** m["sharing"]
    host = m["dispatch"] * passes / 3 * (1 + (s.tp > 1) * m["tp_dispatch"] * waits)
    if (s.experts > 1).any():
        host *= 1 + m["expert_dispatch"] * (s.experts / s.ep - 1)
    return device * (1 + (host / device) ** 4) ** 0.25  # a smooth maximum of the two


def _collective_seconds(s: Any, m: dict[str, Floats]) -> Any:
    """Gives the time that tensor, context and expert parallelism add to one pass of a layer."""
    between_nodes = np.minimum(2 * m["across"], m["inside"])

    def sent(size: Any, devices: Any) -> Any:
        return size / np.where(devices > s.devices_per_node, between_nodes, m["inside"])

    hidden_states = 2 * s.tokens * s.hidden
    seconds = sent(4 * (1 - 1 / s.tp) * hidden_states, s.tp)  # two all-reduces
    seconds += 2 * (s.tp > s.devices_per_node) * s.tp * m["tp_latency"]
    if (s.cp > 1).any():  # the keys and values go round a ring
        seconds += m["ring"] * sent(6 * (s.cp - 1) * s.tokens * s.kv_width / s.tp, s.tp * s.cp)
    if (s.ep > 1).any():  # each token goes to its experts, and back
        routed = 2 * (1 - 1 / s.ep) * s.top_k * hidden_states / s.tp
        seconds += m["routing"] * sent(routed, s.tp * s.ep)
    return seconds


def _exchange_seconds(s: Any, m: dict[str, Floats], params: Any, link: Any) -> Any:
    """Gives the time that data parallelism takes to exchange so many gradients."""
    crowding = (s.replicas / 8) ** (0.4 * m["congestion"])
    traffic = 4 * params * (1 - 1 / s.replicas) * m["gradients"] * crowding
    traffic *= np.where(s.zero > 0, m["sharding"], np.float32(1))
    links = np.where(s.tp >= s.devices_per_node, 1, 2).astype(np.float32)
    traffic /= np.minimum(link * links, m["inside"])
    return traffic


def _step_seconds(s: Any, m: dict[str, Floats]) -> Floats:
    """Gives the time of a whole step: the pipeline's slots, the exchange and the update."""
    layer = _layer_seconds(s, m)
    head = 6 * s.tokens * s.hidden * s.vocab / s.tp / m["flops"]
    even = (s.layers * layer + head) / s.pp
    stage = even + m["imbalance"] * (np.ceil(s.layers / s.pp) * layer + head - even)

    spans_nodes = s.devices > s.devices_per_node
    link = np.where(spans_nodes, m["across"], m["inside"])
    contention = np.where(spans_nodes, s.tp ** (1.5 * m["sharing"]), np.float32(0.2))
    message = 2 * s.tokens * s.hidden
    stage += (s.pp > 1) * s.vpp * (m["handover"] * contention + 2 * message / link)

    # An expert that one device has to itself needs no exchange.
    replicated = s.experts / s.ep * (s.ep < s.replicas)
    params = (s.layers * s.layer_params(replicated) / s.pp + s.vocab * s.hidden) / s.tp
    trained = np.where(s.lora_rank > 0, np.minimum(1, 2 * s.lora_rank / s.hidden), 1)
    exchange = _exchange_seconds(s, m, params, link)
    # At every micro-batch, ZeRO 2 sends the gradients, and ZeRO 3 fetches the weights too.
    stage += exchange * (0.3 * (trained * (s.zero >= 2) + s.weight_bits / 16 * (s.zero == 3)))
    update = 30 * params / np.where(s.zero > 0, s.replicas, 1) / m["memory"]
    slots = s.micro_steps + (0.5 + 0.7 * m["bubble"]) * ((s.pp - 1) / s.vpp)
    return np.asarray(slots * stage + trained * (exchange + update))
