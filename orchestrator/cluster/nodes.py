"""A Ray cluster's nodes, and what is checked on each before a run starts."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.cluster.shared_storage import UNLOCKED, probing, storage_flaw
from sgg.errors import GpuUnusable, InputError, abridged


def node_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def check_storage(out: Path, inputs: Sequence[Path]) -> None:
    """Refuse a cluster in which a node cannot read the inputs, or read and write `out`."""
    with probing(out) as folder:
        flaws = _ask("memory", storage_flaw, folder, inputs)
    if grave := [f"{node} {flaw}" for node, flaw in flaws.items() if flaw not in (None, UNLOCKED)]:
        cure = "Every node must see the data and the output folder at the same paths, on shared storage."
        raise InputError("\n  ".join([cure, *grave]))
    if unlocked := [node for node, flaw in flaws.items() if flaw]:
        print(f"{abridged(unlocked)}: {UNLOCKED}.", file=sys.stderr)


def check_gpus(*, local: bool) -> None:
    """Refuse GPUs that Ray counts and torch cannot use. A `local` Ray that counts none is asked for torch's reason."""
    counts = {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in ray.nodes()}
    faults = _ask("memory" if local else "GPU", _gpu_fault, counts)
    if lines := [f"{node}, where Ray counts {count}: {fault}" for node, (count, fault) in faults.items() if fault]:
        raise GpuUnusable("\n  ".join(["This run needs GPUs, and torch cannot use them on:", *lines]))


def _gpu_fault(counts: Mapping[str, int]) -> tuple[int, str | None]:
    from sgg.runtime.gpus import gpu_fault

    count = counts[ray.get_runtime_context().get_node_id()]
    return count, gpu_fault(count)


def _ask(resource: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """A function's answer on each node that has the resource, by the node's name."""
    task, calls, answers = ray.remote(num_cpus=0, max_calls=1)(function), {}, {}
    for node in ray.nodes():
        if node["Alive"] and resource in node["Resources"]:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}, {node['NodeID'][:6]})"
            calls[name] = task.options(scheduling_strategy=there).remote(*arguments)
    for name, call in calls.items():
        try:
            answers[name] = ray.get(call)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"This package cannot run on {name}. Are its dependencies there? {cause}") from error
    return answers
