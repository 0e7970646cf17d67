"""Where MLflow keeps its data: an SQLite store in the output folder, unless another is named. And that store's UI."""

import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from orchestrator import privacy
from sgg.errors import InputError
from sgg.io.files import atomic, cache_folder

# Opened from within the output folder, since MLflow misreads a path with '?' or '%' in an SQLite address.
DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
FIRST_PAGE = "#/experiments/1/runs?workflowType=machine_learning"


def outside_store() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def open_own_store(out: Path) -> str:
    """Open the output folder's store. Gives its address, which holds from the working directory that this sets."""
    from mlflow import MlflowClient, __version__

    empty = cache_folder() / f"mlflow-{__version__}.db"  # making the tables takes seconds
    os.chdir(out)
    if not Path(DATABASE).exists():
        with atomic(Path(DATABASE)) as partial:
            if empty.exists():
                shutil.copyfile(empty, partial)
            else:
                MlflowClient(f"sqlite:///{partial}").search_experiments()
                with suppress(OSError), atomic(empty) as copy:
                    shutil.copyfile(partial, copy)
    _follow_folder(out)
    return f"sqlite:///{DATABASE}"


def _follow_folder(out: Path) -> None:
    """MLflow knows artifacts by absolute path. Point those at this folder, which may be a copy or have moved."""
    from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlRun
    from sqlalchemy import URL, NullPool, create_engine
    from sqlalchemy.orm import Session

    # MLflow's client cannot change these, and a new store would lose users' notes, tags and run ids.
    address, here = URL.create("sqlite", database=str(out / DATABASE)), artifact_root(out)
    with Session(create_engine(address, poolclass=NullPool, connect_args={"timeout": 60})) as store, store.begin():
        if store.query(SqlExperiment).filter(SqlExperiment.artifact_location != here).count():
            store.query(SqlExperiment).update({SqlExperiment.artifact_location: here})
            store.query(SqlRun).update({SqlRun.artifact_uri: f"{here}/" + SqlRun.run_uuid + "/artifacts"})


def artifact_root(out: Path) -> str:
    return (out.resolve() / ARTIFACTS).as_uri()


def serve_ui(out: Path, port: int) -> NoReturn:
    """Become MLflow's UI server, on loopback."""
    if not (out / DATABASE).exists():
        raise InputError(f"{out} has no MLflow store. 'sgg run' makes one there unless MLFLOW_TRACKING_URI is set.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from error
    with privacy.environment(**privacy.MLFLOW):
        _follow_folder(out)
    print(f"MLflow will be at http://127.0.0.1:{port}/{FIRST_PAGE} in a few seconds. Ctrl-C stops it.", flush=True)
    command = [sys.executable, "-Pm", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{DATABASE}", "--no-serve-artifacts"]
    command += ["--default-artifact-root", artifact_root(out)]
    os.chdir(out)
    os.execve(sys.executable, command, {**os.environ, **privacy.MLFLOW, "PATH": privacy.path_without_docker()})
