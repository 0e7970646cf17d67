"""What CAModule adds to inference and EICR to a training step, in percent: `python -m benchmarks.methods`.

A difference of two whole timings would drown in their noise. So the method's own part is timed, beside the whole.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.models import CPU, step, trainer
from benchmarks.timing import cpu_seconds
from benchmarks.world import BATCH, CLASSES, PREDICATES, TRAINING_OBJECTS, World
from orchestrator import privacy
from sgg.config.trial import BACKBONES
from sgg.inference.predict import evaluate
from sgg.methods.objective import CrossEntropy, Objective
from sgg.runtime.device import cpu_threads

TEST_IMAGES = 26_446  # VG150's, over which CAModule's table is spread


def camodule(world: World, backbone: str) -> float:
    subject = trainer(world, world.config(backbone, "predcls", "cached", logit_module="camodule"))
    truth, module = subject.data.dataset.val, subject.learner.model.logit_module
    assert module is not None
    pairs = int((truth.box_counts * (truth.box_counts - 1)).sum())
    logits, classes = torch.randn(pairs, PREDICATES), torch.randint(CLASSES, (pairs, 2))
    with torch.no_grad():
        table = cpu_seconds(lambda: module.eval()(logits, classes), 2)  # a change of mode forgets it
        look_up = cpu_seconds(lambda: module(logits, classes))
    subject.learner.model.logit_module, unseen = None, np.zeros(len(truth.relations), bool)
    bare = cpu_seconds(
        lambda: evaluate(subject.learner.model, subject.validation, truth, unseen, subject.config.evaluation, CPU)
    )
    return 100 * (look_up + table * len(truth) / TEST_IMAGES) / bare


def eicr(world: World, backbone: str) -> float:
    subject = trainer(world, world.config(backbone, "predcls", "cached", objective="eicr"))
    pairs = BATCH * TRAINING_OBJECTS * (TRAINING_OBJECTS - 1)
    logits, targets = torch.randn(pairs, PREDICATES, requires_grad=True), torch.randint(PREDICATES, (pairs,))

    def cost(objective: Objective) -> None:
        terms = objective(logits, targets, torch.rand(pairs), 1)
        torch.stack(list(terms.values())).sum().backward()

    added = cpu_seconds(lambda: cost(subject.learner.objective), 20) - cpu_seconds(lambda: cost(CrossEntropy()), 20)
    subject.learner.objective = CrossEntropy()
    return 100 * added / cpu_seconds(lambda: step(subject))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, privacy.environment(SGG_CACHE=folder), cpu_threads(1):
        world, backbones = World(Path(folder)), BACKBONES
        added = {f"{each.__name__}/{name}": each(world, name) for each in (camodule, eicr) for name in backbones}
        print(json.dumps(added, indent=2))
