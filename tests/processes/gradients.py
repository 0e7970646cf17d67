"""A script for a cluster: two of Ray Train's workers compare what they compute together with what each does alone."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from orchestrator.cluster.connect import connect
from orchestrator.scheduling.capacity import ResourceRequest
from orchestrator.scheduling.jobs import Outcome
from sgg.inference.predict import evaluate, predict
from sgg.models.backbones import decoders
from sgg.runtime.device import Hardware
from sgg.runtime.distributed import WorkerGroup
from sgg.training.loop import Trainer
from sgg.trial.data import TrialData
from tests.helpers import tiny_config

BOTH = {"logit_module": "camodule", "objective": "eicr"}
SEEING = {"vision__backbone": "test_resnet", "vision__pretrained": False, "vision__image_size": 64, "data": "toy:40"}
CASES = {
    "motifs, uneven": {"backbone": "motifs", "train__batch_size": 5},
    "vctree, both methods": {"backbone": "vctree", **BOTH},
    "empty batch": {"backbone": "vctree", "train__batch_size": 1, **BOTH},
    "empty environment": {"train__batch_size": 2, "train__pairs_per_image": 2, "train__positives_per_image": 1, **BOTH},
    "sgcls": {"backbone": "vctree", "mode": "sgcls", "features": "cached", **SEEING, **BOTH},
    "sgdet, live": {"backbone": "motifs", "mode": "sgdet", "features": "live", **SEEING, **BOTH},
}


def compare(changes, out):
    config = tiny_config(**changes, model__dropout=0, camodule__dropout=0)
    together = Hardware(torch.device("cpu"))
    trainers = [
        Trainer(config, TrialData.load(config), each, out)
        for each in (together, replace(together, worker_group=WorkerGroup()))
    ]
    empty_environments, worst, largest = [], 0, 0
    for trainer in trainers:
        for module in trainer.learner.model.modules():
            # VCTree's decoder draws labels in training, which like dropout depends on the worker.
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | decoders.TreeDecoder):
                module.eval()
    if config.objective == "eicr":  # this worker's pairs are the first or the second half
        trainers[0].learner.objective.register_forward_pre_hook(
            lambda eicr, given: empty_environments.append(
                not eicr.membership(given[1], given[2]).chunk(2, dim=1)[together.worker_group.rank].any(dim=1).all()
            )
        )
    for step in (1, 5, 9):
        for trainer in trainers:
            trainer.learner.backward(sum(trainer.learner.losses(trainer.loader[step]).values()))
        for ours, alone in zip(*(trainer.learner.model.parameters() for trainer in trainers), strict=True):
            size = alone.grad.abs().max().item()
            worst, largest = max(worst, (ours.grad - alone.grad).abs().max().item() / max(1, size)), max(largest, size)

    settings = config.evaluation.model_copy(update={"open_images": True, "batch_size": 2})
    truth = trainers[0].data.dataset.val, trainers[0].data.zero_shot["val"]
    ours, alone = (
        evaluate(each.learner.model, each.validation, *truth, settings, each.hardware).scores for each in trainers
    )
    seen = [
        image
        for batch in predict(trainers[0].learner.model, trainers[0].validation, together, 2)
        for image in batch.images.tolist()
    ]
    found = {"error": worst, "largest": largest, "same_scores": ours == alone, "empty": any(empty_environments)}
    return together.worker_group.all_gather_objects(found | {"seen": seen, "images": len(truth[0])})


def work(out):
    decoders.DROPOUT = 0
    found = {name: compare(changes, out) for name, changes in CASES.items()}
    if WorkerGroup.current().is_rank_zero:
        (out / "found.json").write_text(json.dumps(found))
    return Outcome("done")


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with connect("auto"):
        from orchestrator.cluster.multi_worker import train_on_workers

        train_on_workers(lambda: work(out), ResourceRequest(1, 0, 2), out / "train")
