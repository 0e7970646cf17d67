"""A trial with several workers, through Ray Train. Each runs the same loop as a lone worker."""

import os
import uuid
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend

from orchestrator.scheduling.capacity import ResourceRequest
from orchestrator.scheduling.jobs import Ended, Outcome

PATIENCE_SECONDS = 10**8  # workers wait for their resources as any other trial does, not for a minute


class _LoopbackBackend(_TorchBackend):
    """The workers meet through a file. torch's usual rendezvous would listen on every interface."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        def join(path: str, rank: int, size: int) -> None:
            from torch import distributed

            os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
            _set_torch_distributed_env_vars()
            store, timeout = distributed.FileStore(path, size), timedelta(seconds=backend_config.timeout_s)
            distributed.init_process_group(
                backend_config.backend, store=store, rank=rank, world_size=size, timeout=timeout
            )

        path, size = (
            str(Path(ray.get_runtime_context().worker.node.get_session_dir_path(), uuid.uuid4().hex)),
            len(worker_group),
        )
        ray.get([worker_group.execute_single_async(rank, join, path, rank, size) for rank in range(size)])


class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _LoopbackBackend


def _is_loopback() -> bool:
    return ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


def train_on_workers(work: Callable[[], Outcome], request: ResourceRequest, scratch: Path) -> Outcome:
    """If a worker is lost this raises, and the trial is started again."""

    def worker() -> Outcome:
        outcome = work()
        if outcome.error:
            raise Ended(outcome)  # the others may be waiting for this one
        return outcome

    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(PATIENCE_SECONDS)
    each = {"CPU": request.cpus} | ({"GPU": request.gpus} if request.gpus else {})
    trainer = TorchTrainer(
        worker,
        torch_config=(_LoopbackConfig if _is_loopback() else TorchConfig)("nccl" if request.gpus else "gloo"),
        scaling_config=ScalingConfig(num_workers=request.workers, use_gpu=request.gpus > 0, resources_per_worker=each),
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
