"""Describes each key of the sweep file, for an editor to show on hover."""

_LIMIT = "Seconds, text such as 90s or 1h30m, a template, or false."
_MODEL_KEY = "An expression; default: the sweep's value of this name. null is unknown."

# A path leaves out list positions and the user's own names.
DESCRIPTIONS = {
    "$schema": "Where an editor finds this schema. mpisweep ignores it.",
    "include": (
        "Sweep files that are merged first, relative to this one. A null here deletes their key."
    ),
    "name": "Names the default output folder, runs/NAME. Default: this file's name.",
    "trial_name": "A template for each trial's readable name.",
    "version": "Any text. Changing it makes every trial new, as after a change to the trainer.",
    "params": "Constants of any type, lookup tables too. --set NAME=VALUE changes one.",
    "grid": "Axes: each a list, or an expression that gives one. A list of grids is their union.",
    "cases": "Explicit points: a list of objects, or the path of a .jsonl, .json or .csv file.",
    "sample": "Evenly spread points in ranges. They are crossed with `grid` and `cases`.",
    "sample.count": "How many points. Raising it keeps the earlier ones.",
    "sample.seed": "Another seed gives other points.",
    "sample.axes": "Name to uniform(lo, hi), loguniform(lo, hi), randint(lo, hi) or a list.",
    "derive": "Name to expression, in any order.",
    "where": "Expressions that a point must pass.",
    "repeats": "Runs of each trial. Results give their mean and spread.",
    "command": "What one process runs, one word an item. No shell reads it. ${EXPR} is filled in.",
    "launcher": (
        "torchrun; direct (a process for each device); node (once on each node); head (once)."
    ),
    "preload": "Modules to import once, instead of the learnt ones. false starts every trial cold.",
    "nodes": "The nodes that a trial takes: a count or an expression. Default: all.",
    "devices_per_node": "A trial's devices on each node: a count or an expression. Default: all.",
    "pack": "true runs trials side by side on free nodes and devices.",
    "hostfile": "How the file ${hostfile} lists a trial's hosts.",
    "env": (
        "Variables for the trial; null unsets one. Also a template that gives a table, or a list "
        "of both."
    ),
    "files": (
        "Written for each attempt: an object, as JSON, YAML or TOML by the name's extension; "
        "your own file as $base, with the dotted keys of $set changed; or a text template's path. "
        "See ${file('NAME')}."
    ),
    "watch": "When to end a trial that hangs, and what its output means.",
    "watch.startup": f"The longest wait for the first progress; default 10m. {_LIMIT}",
    "watch.stall": (
        f"The longest time without progress; default 3m, or five times the longest gap. {_LIMIT}"
    ),
    "watch.timeout": f"The longest that an attempt may run; default: no limit. {_LIMIT}",
    "watch.quiet": f"The longest silence after a fatal error or `done`; default 15s. {_LIMIT}",
    "watch.progress": "A regex for the lines that count as progress.",
    "watch.oom": "Regexes that end the trial at once as oom.",
    "watch.failed": "Regexes that end the trial at once as failed.",
    "watch.infra": "Regexes that end the trial at once as infra, which is tried again.",
    "watch.done": "Regexes that mean success, even if the trial then hangs or exits badly.",
    "retries": "Further attempts after a fault of a node or the network.",
    "fallback": "Tries a trial again with other values when it ends badly.",
    "fallback.on": "The statuses that it answers.",
    "fallback.set": "Name to a template for its next value.",
    "fallback.while": "An expression that must be true for another try.",
    "give_up_after": (
        "Stops when this many trials have failed alike before any success. false: never."
    ),
    "export": "Also leaves each attempt in a folder of your choosing.",
    "export.folder": "A template for that folder's path.",
    "export.log": "The name of the log in it.",
    "log_format": "Ready metrics for a well-known trainer.",
    "baseline": (
        "Axis values that pick each trial's baseline. An expr metric then sees baseline.METRIC."
    ),
    "metrics": "Name to {regex, reduce}, {file, key}, {tensorboard, key, reduce} or {expr}.",
    "metrics.regex": "Its first group, or `value`, is a sample. In JSON, double each backslash.",
    "metrics.reduce": "Makes one number of the samples. A series needs it.",
    "metrics.warmup": "How many of the first samples to drop.",
    "metrics.file": "A JSON, CSV or JSON lines file, from trial_dir. * and ** match any names.",
    "metrics.tensorboard": "A folder with TensorBoard event files, from trial_dir.",
    "metrics.key": "The key, dotted path, column or tag to read.",
    "metrics.expr": "An expression over the trial's values and its other metrics.",
    "objective": "What makes a trial the best.",
    "objective.minimize": "The metric of which less is better.",
    "objective.maximize": "The metric of which more is better.",
    "objective.per": "Axes whose every combination of values gets a winner of its own.",
    "objective.mean_over": "Axes to average before ranking, such as seeds.",
    "objective.subject_to": "Expressions over metrics and values that a winner must pass.",
    "objective.required": "false keeps a trial ok that ends well without the objective.",
    "prune": "Which trials are not worth launching.",
    "prune.memory": "After an out-of-memory, drops the points that are at least as heavy.",
    "prune.memory.rises_with": "Axes with which memory use grows.",
    "prune.memory.falls_with": (
        "Axes with which memory use shrinks. Texts rank as the file lists them."
    ),
    "prune.memory.ignores": "Axes that don't affect memory use.",
    "prune.rules": "Rules of your own.",
    "prune.rules.if": "An expression. A trial for which it is true is pruned.",
    "prune.rules.reason": "What the results say of such a trial.",
    "prune.rules.after": (
        "Tests the rule whenever a trial ends with this status. `seen` is that trial."
    ),
    "search": (
        "grid tries all that isn't pruned. guided tries the most promising first, and stops early."
    ),
    "search.strategy": "grid or guided.",
    "search.seed": "Seeds the search's random choices.",
    "search.max_trials": "The most trials to launch for each group.",
    "model": "Tells the guided search and memory_estimate_gib what is trained.",
    "model.layers": f"Transformer layers. {_MODEL_KEY}",
    "model.hidden": f"The hidden size. {_MODEL_KEY}",
    "model.heads": f"Attention heads. {_MODEL_KEY}",
    "model.ffn": f"The feed-forward size. {_MODEL_KEY}",
    "model.gated_ffn": f"Whether the feed-forward block is gated, as with SwiGLU. {_MODEL_KEY}",
    "model.vocab": f"The vocabulary's size. {_MODEL_KEY}",
    "model.seq_len": f"Tokens in a sequence. {_MODEL_KEY}",
    "model.global_batch": f"Sequences in a step, over all devices. {_MODEL_KEY}",
    "model.dp": f"The data-parallel size. {_MODEL_KEY}",
    "model.tp": f"The tensor-parallel size. {_MODEL_KEY}",
    "model.pp": f"Pipeline stages. {_MODEL_KEY}",
    "model.micro_batch": f"Sequences in a micro-batch. {_MODEL_KEY}",
    "model.recompute": f"'none', 'selective' or 'full'. {_MODEL_KEY}",
    "model.zero": f"The ZeRO stage; 3 also stands for FSDP. {_MODEL_KEY}",
    "model.devices_per_node": f"Devices on a node. {_MODEL_KEY}",
    "model.device_memory_gib": f"One device's memory. {_MODEL_KEY}",
    "model.kv_heads": f"Key and value heads, as in grouped-query attention. {_MODEL_KEY}",
    "model.cp": f"The context-parallel size. {_MODEL_KEY}",
    "model.ep": f"The expert-parallel size. {_MODEL_KEY}",
    "model.vpp": f"Chunks of layers on each device of an interleaved pipeline. {_MODEL_KEY}",
    "model.experts": f"Routed experts in a layer. {_MODEL_KEY}",
    "model.top_k": f"Experts that each token is sent to. {_MODEL_KEY}",
    "model.expert_ffn": f"One expert's feed-forward size. {_MODEL_KEY}",
    "model.shared_expert_ffn": f"The shared experts' feed-forward size, in all. {_MODEL_KEY}",
    "model.dense_layers": f"The first layers, which have no experts. {_MODEL_KEY}",
    "model.seq_parallel": f"Whether sequence parallelism is on. {_MODEL_KEY}",
    "model.lora_rank": f"The adapters' rank; 0 is full tuning. {_MODEL_KEY}",
    "model.weight_bits": f"Bits in a weight, such as 4 for QLoRA. {_MODEL_KEY}",
    "early_stop": "Ends a trial once more steps would change nothing.",
    "early_stop.precision": "Ends it as ok once its objective is known to this share: 0.01 is 1%.",
    "early_stop.worse_than_best": (
        "Ends it as cut once it is surely this factor behind its group's best."
    ),
    "early_stop.diverged": "Ends it as failed once its loss is lastingly not finite, or blown up.",
    "early_stop.hopeless": "Ends it as cut once its curve can no longer reach its group's best.",
    "confirm": "Runs each group's leaders again, cold and in full. These runs decide the winner.",
    "confirm.top": "How many leaders.",
    "confirm.repeats": "Runs of each.",
    "confirm.set": "Values to change for these runs, such as more steps.",
}
