"""An experiment as a Ray Job: this package, the file and its modules go to the cluster, where `sgg run` starts."""

import asyncio
import logging
import os
import re
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator import privacy
from orchestrator.cluster.connect import packages
from sgg.config.plugins import Code
from sgg.errors import InputError

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
TIME_TO_STOP = {"RAY_JOB_STOP_WAIT_TIME_S": "60"}  # Ray's 3 are too few to tell MLflow
STOPPED, OUTCOME_UNKNOWN = 130, 3


def submit(experiment: Path, code: Iterable[Code], options: Sequence[str], address: str | None, *, wait: bool) -> int:
    """The exit status of `sgg run` with these options, or 0 at once without `wait`."""
    address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or DEFAULT_ADDRESS
    shipped = Path("experiment", experiment.name)
    origin = "--origin", str(experiment.parent.resolve()), str(Path.cwd())
    entrypoint = f"exec {_python()} {shlex.join(['-m', 'orchestrator', 'run', str(shipped), *origin, *options])}"
    variables = _variables(experiment.read_text(errors="replace") + " ".join(options))
    with privacy.environment(**privacy.RAY), _client(address) as client, TemporaryDirectory() as folder:
        for package in packages():
            shutil.copytree(package, Path(folder, package.name), ignore=shutil.ignore_patterns("__pycache__"))
        Path(folder, shipped.parent).mkdir()
        shutil.copyfile(experiment, folder / shipped)
        for module in code:
            module.write(folder / shipped.parent)
        job = f"sgg-{uuid.uuid4().hex[:12]}"
        environment = {"working_dir": folder, "env_vars": variables | TIME_TO_STOP}
        client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=environment)
    where = shlex.join(["--address", privacy.redacted(address), job])
    handles = f"To follow it: ray job logs --follow {where}\nTo stop it: ray job stop {where}"
    print(f"Submitted job {job}" + "".join(f", with ${name}" for name in variables) + f".\n{handles}", file=sys.stderr)
    if not wait:
        print(job)
        return 0
    try:
        return _follow(client, job)
    except KeyboardInterrupt:
        print(f"The job goes on.\n{handles}", file=sys.stderr)
        return STOPPED
    except Exception as error:  # two HTTP libraries report a broken connection, each in several ways
        print(privacy.redacted(f"Lost touch with the job, which may go on. ({error})\n{handles}"), file=sys.stderr)
        return OUTCOME_UNKNOWN


def _python() -> str:
    """Shell for the cluster's interpreter: our virtual environment's, if the cluster shares it."""
    return (
        f'"$(command -v {shlex.quote(sys.executable)} || echo python)"' if sys.prefix != sys.base_prefix else "python"
    )


def _variables(text: str) -> dict[str, str]:
    """The variables that the experiment names, and MLflow's address.

    Ray logs them, so none with a secret goes along.
    """
    names = [
        *re.findall(r"\$\{?(\w+)", re.sub(r"(?m)(^|\s)#.*", "", text)),
        "MLFLOW_TRACKING_URI",
    ]
    variables = {name: os.environ[name] for name in names if os.environ.get(name)}
    for name in [name for name, value in variables.items() if privacy.redacted(value) != value]:
        print(f"${name} holds a credential, so it stays here. The job uses the head node's own.", file=sys.stderr)
        del variables[name]
    return variables


@contextmanager
def _client(address: str) -> Iterator[Any]:
    with privacy.environment(RAY_AUTH_MODE=os.environ.get("RAY_AUTH_MODE", "token"), RAY_API_SERVER_ADDRESS=address):
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        logging.disable(logging.INFO)
        if not re.match("https?://", address):
            raise InputError(f"--address takes the URL of the cluster's dashboard, such as {DEFAULT_ADDRESS}.")
        try:
            yield JobSubmissionClient(address)
        except AuthenticationError:
            raise InputError(
                "The cluster's token is missing or wrong. Put it in RAY_AUTH_TOKEN or ~/.ray/auth_token; "
                "'ray get-auth-token' prints it on the head node."
            ) from None
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(privacy.redacted(f"Cannot submit to the Ray dashboard at {address}. {error}")) from None


def _follow(client: Any, job: str) -> int:
    async def relay() -> None:
        async for lines in client.tail_job_logs(job):
            print(lines, end="", flush=True)

    asyncio.run(relay())
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(1)
    if info.status == "STOPPED":
        return STOPPED
    if info.driver_exit_code is None:
        print(f"The job did not run to its end. {info.message}", file=sys.stderr)
        return OUTCOME_UNKNOWN
    return info.driver_exit_code if info.driver_exit_code >= 0 else 128 - info.driver_exit_code
