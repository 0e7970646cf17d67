"""A unit of work, and running it so that its failure is recorded and stops nothing else."""

import logging
import os
import traceback
from collections.abc import Iterable
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Literal, NamedTuple, Self

from orchestrator.planning.config import Resources
from orchestrator.privacy import redacted
from orchestrator.scheduling.pruning import PruneThreshold
from sgg.config.plugins import Code, describe_error
from sgg.errors import DataChanged, GpuUnusable, InputError, OutOfMemory, TrialPruned, disk_is_full
from sgg.io.files import has_record, write_record
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from sgg.vision.feature_cache import Shard

LIVE_COST = 60  # of an image, against one with cached features. These only have to put trials in order.
MODE_COST = {"predcls": 1, "sgcls": 1.2, "sgdet": 4}
BACKBONE_COST = {"transformer": 1, "motifs": 1.1, "vctree": 1.3}

JobId = tuple[str, PruneThreshold | None]


class Job(NamedTuple):
    """A trial, or a shard of the feature cache."""

    label: str
    task: Trial | Shard
    resources: Resources
    claim: str  # two jobs with the same claim never run at once
    result: Path
    failure: Path
    threshold: PruneThreshold | None = None  # for a search point that may be pruned

    @classmethod
    def of_trial(
        cls, label: str, trial: Trial, resources: Resources, out: Path, threshold: PruneThreshold | None = None
    ) -> Self:
        files = TrialFiles(out, trial.run_key, trial.key)
        return cls(label, trial, resources, trial.run_key, files.result, files.failure, threshold)

    @classmethod
    def of_shard(cls, shard: Shard, resources: Resources, out: Path) -> Self:
        file, alone = shard.file(out), resources.model_copy(update={"workers": 1})
        return cls(str(shard), shard, alone, shard.key, file, file.with_suffix(".failure.json"))

    @property
    def id(self) -> JobId:
        return self.task.key, self.threshold

    @property
    def done(self) -> bool:
        return self.result.exists() if isinstance(self.task, Shard) else has_record(self.result)

    @property
    def length(self) -> float:
        """A rough measure of how long it runs."""
        if isinstance(self.task, Shard):
            return 0
        config = self.task.config
        image = MODE_COST[config.mode] * BACKBONE_COST.get(config.backbone, 1) + LIVE_COST * (config.features == "live")
        return config.train.steps * config.train.batch_size * image / self.resources.workers


class Outcome(NamedTuple):
    """How a job ended. 'halted' is a failure that any further job would meet too."""

    kind: Literal["done", "pruned", "failed", "halted", "lost"]
    error: str | None = None
    notices: tuple[str, ...] = ()


class Ended(Exception):
    """Carries an outcome out of Ray Train or Tune, which end the processes of a function that raises."""


def disk_full(out: Path) -> str:
    return f"The disk is full. Free some space for {out}, and run the same command to resume."


def attempt(job: Job, out: Path, *, gpu: bool) -> Outcome:
    """Run a job, and record any failure.

    Only the loss of another worker of the trial is raised, since only that is worth a retry.
    """
    notices, log = BufferingHandler(capacity=100), logging.getLogger("sgg")
    log.addHandler(notices)
    try:
        outcome = _run(job, out, gpu)
    finally:
        log.removeHandler(notices)
    return outcome._replace(notices=tuple(record.getMessage() for record in notices.buffer))


def _run(job: Job, out: Path, gpu: bool) -> Outcome:
    from sgg.runtime.distributed import lost_a_worker
    from sgg.training.run import run_extraction, run_trial

    try:
        if isinstance(job.task, Shard):
            run_extraction(job.task, out, gpu=gpu, threads=job.resources.cpus)
        else:
            run_trial(
                job.task,
                out,
                gpu=gpu,
                threads=job.resources.cpus,
                should_prune=job.threshold and job.threshold.pruned_at,
            )
    except TrialPruned:
        return Outcome("pruned")
    except (DataChanged, GpuUnusable) as error:
        return Outcome("halted", str(error))
    except Exception as error:
        if lost_a_worker(error):
            raise
        if disk_is_full(error):
            return Outcome("halted", disk_full(out))
        worded = isinstance(error, InputError | FloatingPointError | OutOfMemory)
        message = redacted(str(error) if worded else describe_error(error, *_own_code(job)))
        details = {"diverged": isinstance(error, FloatingPointError), "traceback": redacted(traceback.format_exc())}
        with suppress(OSError):
            write_record(job.failure, {"error": message, **details})
        return Outcome("failed", message)
    return Outcome("done")


def _own_code(job: Job) -> Iterable[Code]:
    return job.task.config.code.values() if isinstance(job.task, Trial) else ()


def prepare_process(*, gpu: bool) -> None:
    """Set a worker's CUDA variables. Call this before CUDA is first used."""
    if gpu:  # cuDNN would keep 10,000 plans of some 200 kB, and live features have a new shape in most steps
        os.environ.setdefault("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", "4096")
    else:  # or Adam's step takes some memory on a GPU that another trial holds
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def release_gpu(job: Job) -> bool:
    """Give a job's memory back, and say whether its process can take another job.

    After a CUDA error it cannot. Nor should it after live features, since cuDNN never frees their plans.
    """
    import torch

    from sgg.runtime.gpus import gpu_fault

    if (isinstance(job.task, Trial) and job.task.config.features == "live") or gpu_fault():
        return False
    torch.cuda.empty_cache()
    return True
