"""Switches that keep Ray and MLflow from contacting other machines. Set them before importing either library.

And keeping credentials out of what is printed or stored.
"""

import os
import re
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHORTEST_SECRET = 4
RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or the opt-out itself is reported
    "RAY_GRAFANA_HOST": "DISABLED",
}
LOCAL_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: listen on loopback, and never probe for an address
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
}
MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_ENABLE_ASSISTANT_SANDBOX": "false",
}


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def ray_home() -> Iterator[dict[str, str]]:
    """The variables that give Ray's daemons a home folder of their own.

    A Ray head asks three clouds' metadata services where it runs, whatever its flags, unless its home holds a
    cluster-launcher file. Ray also keeps its access token there, so that lasts only as long as the run.
    """
    with tempfile.TemporaryDirectory(prefix="sgg-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        Path(home, ".ray").mkdir(0o700)
        Path(home, ".ray", "auth_token").touch(0o600)
        Path(home, ".ray", "auth_token").write_text(secrets.token_hex(32))
        yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}


def path_without_docker() -> str:
    """An MLflow server that finds `docker` contacts its daemon, whatever its flags."""
    return os.pathsep.join(folder for folder in os.get_exec_path() if not os.path.lexists(Path(folder, "docker")))


def redacted(text: str) -> str:
    """Without credentials: those within addresses, and the values of variables that are named like secrets."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and re.search("(TOKEN|PASSWORD|SECRET|_KEY)$", name):
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)[^\s/:]*(:\S*)?@", "***@", text)
    return re.sub(r"(?i)([?&;][\w-]*(token|password|pwd|secret|key|signature)=)[^\s&;]+", r"\1***", text)
