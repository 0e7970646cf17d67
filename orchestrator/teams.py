"""A trial with several workers, through Ray Train. Each runs the same loop as a lone worker."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer

from orchestrator.capacity import Shape
from orchestrator.worker import Ended, Outcome

PATIENCE_SECONDS = 10**8  # workers wait for their resources as any other trial does, not for a minute


def train_as_team(work: Callable[[], Outcome], shape: Shape, scratch: Path) -> Outcome:
    """If a worker is lost this raises, and the trial is started again."""

    def worker() -> Outcome:
        outcome = work()
        if outcome.error:
            raise Ended(outcome)  # the others may be waiting for this one
        return outcome

    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(PATIENCE_SECONDS)
    each = {"CPU": shape.cpus} | ({"GPU": shape.gpus} if shape.gpus else {})
    trainer = TorchTrainer(
        worker,
        torch_config=TorchConfig("nccl" if shape.gpus else "gloo"),
        scaling_config=ScalingConfig(num_workers=shape.workers, use_gpu=shape.gpus > 0, resources_per_worker=each),
        run_config=RunConfig(
            name=uuid.uuid4().hex,  # under a name that it knows, Train would resume a state of its own
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0),
        ),
    )
    try:
        return trainer.fit().return_value
    except WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, Ended):
                return failure.args[0]
        raise
