"""Starting or joining a Ray cluster."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator import privacy
from orchestrator.cluster.reaper import descendants, reaping
from sgg.errors import InputError

OBJECT_STORE_BYTES = 100 * 2**20  # trials share nothing through it
TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints a banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # resuming goes by the trials' files, never by Tune's snapshots
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # `Capacity` limits them
}
LOW_OVERHEAD = {  # a local Ray's daemons take their time from the trials
    "RAY_enable_metrics_collection": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "AUTOSCALER_UPDATE_INTERVAL_S": "60",
    "LOG_NAME_UPDATE_INTERVAL_S": "60",
}


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def packages() -> list[Path]:
    """The folders of this product's code."""
    return [Path(__file__).resolve().parents[2] / name for name in ("sgg", "orchestrator")]


@contextmanager
def connect(address: str | None, *, dashboard: bool = False) -> Iterator[Path | None]:
    """Join the cluster at `address` or that of the Ray job. Otherwise start one that is confined to this machine.

    Gives the user's home if Ray's daemons have another.
    """
    address = address or ("auto" if in_ray_job() else "local")
    local = address == "local"
    with ExitStack() as stack:
        stack.enter_context(privacy.environment(**privacy.RAY, **TUNE, **(privacy.LOCAL_RAY if local else {})))
        import ray

        quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        on_termination = signal.getsignal(signal.SIGTERM)
        home = stack.enter_context(privacy.ray_home()) if local else {}
        stack.callback(ray.shutdown)
        if local:
            panel = {"include_dashboard": dashboard, "dashboard_host": "127.0.0.1"}
            others = descendants()
            with privacy.environment(**home, **LOW_OVERHEAD):
                ray.init(address, object_store_memory=OBJECT_STORE_BYTES, **panel, **quiet)
            stack.enter_context(reaping(descendants() - others, home["HOME"]))
        else:
            code = None if in_ray_job() else {"py_modules": list(map(str, packages()))}  # a job has brought its own
            try:
                ray.init(address, runtime_env=code, **quiet)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise InputError(privacy.redacted(f"Cannot join the Ray cluster at {address}. {error}")) from error
        signal.signal(signal.SIGTERM, on_termination)  # Ray has put in a handler of its own
        yield Path.home() if local else None
