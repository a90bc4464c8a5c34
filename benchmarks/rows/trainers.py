"""Short trials of a Hugging Face Trainer and of Lightning, with no `preload`, beside a shell loop.

A sweep is short enough for the machine's drift to matter. So it runs three times: before,
amid and after the loop.
"""

import re
import shlex
import statistics
import sys

from mpisweep.hardware.network import Ports
from rows.common import timed
from rows.figure import Figure
from rows.swept import count_different, halves, swept
from support.sweeps import TRAINERS, Sweep

WORKERS = 2
ENV = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
HF_SETTINGS = """\
output_dir: unused
learning_rate: {lr}
max_steps: 8
per_device_train_batch_size: 2
logging_steps: 1
save_strategy: "no"
use_cpu: true
"""
# Each trainer's arguments, and a pattern for its losses.
CASES = {
    "the Hugging Face Trainer": (["hf_trainer.py", "${lr}.yaml"], r"'loss': '?([\d.]+)"),
    "Lightning": (["lightning_trainer.py", "--lr", "${lr}", "--out", "logs"], r"^loss (\S+)"),
}


def looped(folder, words, pattern, rates):
    """The time of a shell loop over these learning rates, and each trial's losses.

    A trial that fails is shown, and the loop goes on. Its losses tell whether it had trained.
    """
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={WORKERS}"]
    launcher.append(f"--master-port={Ports(1).first[0]}")
    exports = " ".join(f"{name}={value}" for name, value in ENV.items())
    command = shlex.join([*launcher, *words]).replace("${lr}", "'$lr'")
    script = f'for lr; do {exports} {command} > "$lr.log" 2>&1 || touch "$lr.failed"; done'
    seconds = timed(["sh", "-c", script, "sh", *map(str, rates)], folder)
    texts = [(folder / f"{rate}.log").read_text() for rate in rates]
    for rate, text in zip(rates, texts, strict=True):
        if (folder / f"{rate}.failed").exists():
            print(f"A trial of the shell loop failed:\n{text[-5000:]}", file=sys.stderr)
    found = [re.findall(pattern, text, re.MULTILINE) for text in texts]
    assert all(found), texts
    return seconds, [list(map(float, losses)) for losses in found]


def compare(name, folder, rates):
    (script, *arguments), pattern = CASES[name]
    words = [str(TRAINERS / script), *arguments]
    sweep = Sweep(folder).write(
        grid={"lr": rates},
        command=["python", *words],
        devices_per_node=WORKERS,
        env=ENV,
        metrics={"loss": {"regex": pattern, "reduce": "last"}},
    )
    for rate in rates:
        (folder / f"{rate}.yaml").write_text(HF_SETTINGS.format(lr=rate))
    ours, loop_s, losses = [swept(sweep)], 0, []
    for some in halves(rates):
        seconds, found = looped(folder, words, pattern, some)
        loop_s += seconds
        losses += found
        ours.append(swept(sweep))
    totals, further, our_losses = zip(*ours, strict=True)
    yield Figure(f"Each further trial of {name} by mpisweep", statistics.median(further), "s")
    work = f"{len(rates)} trials of {name} by a shell loop"
    yield Figure(work, loop_s, "s", "mpisweep", statistics.median(totals), at_least=6)
    different = count_different(losses, our_losses)
    yield Figure("Those of them in which any step's loss differs", different, "", at_most=0)


def measure(folder, quick):
    rates = [number / 1000 for number in range(1, 3 if quick else 21)]
    for number, name in enumerate(CASES):
        yield from compare(name, folder / str(number), rates)
