"""Running the commands in this process. `helpers` imports only the core, so that its tests also run on Python 3.12."""

import json

from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from orchestrator.report.listing import rows
from orchestrator.scheduling.jobs import attempt
from orchestrator.scheduling.manifest import Manifest
from orchestrator.scheduling.scheduler import Scheduler


def sgg(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_here(experiment, out, *changes):
    """Every trial of an experiment, in this process and without MLflow. Gives the report's rows by method and seed."""
    scheduler = Scheduler(Plan(load_spec(experiment, changes)), out)
    scheduler.start()
    while job := scheduler.take():
        scheduler.finish(job, attempt(job, out, gpu=False))
    return {(row["method"], row["seed"]): row for row in rows(Manifest.open(out, scheduler.plan.name), out)}


def sgg_json(*arguments):
    result = sgg(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
