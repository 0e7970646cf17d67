"""A Ray cluster's nodes, and what is checked on each before a run starts."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.storage import UNLOCKED, probing, storage_flaw
from sgg.errors import InputError, some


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
        print(f"{some(unlocked)}: {UNLOCKED}.", file=sys.stderr)


def gpus_are_real() -> bool:
    """Whether torch can use the GPUs that Ray counts. Those of `ray start --num-gpus` need not exist."""
    usable = _ask("GPU", _has_cuda)
    lacking = [node for node, answer in usable.items() if not answer]
    if lacking and any(usable.values()):
        raise InputError(f"torch finds no GPU on {some(lacking)}, though it does on other nodes. Check their drivers.")
    if lacking:
        print(
            "Ray counts GPUs, but torch finds none. Trials hold their share of them, and run on CPUs.", file=sys.stderr
        )
    return not lacking


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def _ask(resource: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Its answer on each node that has the resource, by the node's name."""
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
