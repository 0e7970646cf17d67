"""Which resources a trial gets, and when it starts."""

import pytest

from orchestrator.planning.config import Resources
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from orchestrator.scheduling.capacity import Capacity
from orchestrator.scheduling.jobs import Outcome
from orchestrator.scheduling.scheduler import Scheduler
from sgg.errors import InputError
from sgg.trial.keys import Trial
from tests.helpers import eicr_search, write_experiment


def plan(folder, *each_seed, changes=(), **entries):
    overrides = [{"when": {"seed": seed}, "set": settings} for seed, settings in enumerate(each_seed)]
    matrix = {"backbone": "motifs", "seed": list(range(len(each_seed)))}
    return Plan(load_spec(write_experiment(folder, matrix=matrix, overrides=overrides, **entries), changes))


def admitted(scheduler, capacity):
    return [job.task.config.seed for job in iter(lambda: scheduler.take(capacity.admit), None)]


@pytest.mark.parametrize(
    ("resources", "gpus", "slots"),
    [({}, 1, 2), ({"gpus": 0}, 0, 12), ({"gpus": 0.4}, 0.4, 4), ({"gpus": 0, "cpus": 3, "workers": 2}, 0, 1)],
)
def test_how_many_trials_a_cluster_holds(resources, gpus, slots):
    capacity = Capacity([{"CPU": 4}, {"CPU": 8, "GPU": 2}])
    shape = capacity.request(Resources(**resources))
    assert (shape.gpus, capacity.slots(shape)) == (gpus, slots)


@pytest.mark.parametrize("resources", [{"cpus": 6}, {"gpus": 0.5}, {"cpus": 3, "workers": 3}])
def test_a_trial_that_does_not_fit_is_refused(resources):
    with pytest.raises(InputError, match=r"Trial x does not fit.* 8 CPUs and 0 GPUs"):
        Capacity([{"CPU": 4}, {"CPU": 4}]).require(Resources(**resources), "x")


def test_resources_are_layered_like_settings_and_are_in_no_key(tmp_path):
    own = {"resources": {"gpus": 1, "workers": 2, "cpus": 8}}
    layered = plan(tmp_path, {}, own, resources={"gpus": 0.25}, changes=["resources.cpus=3"]).templates
    assert [template.resources for template in layered] == [
        Resources(cpus=3, gpus=0.25),
        Resources(cpus=3, gpus=1, workers=2),
    ]
    assert [Trial.of(d.config).key for d in layered] == [
        Trial.of(d.config).key for d in plan(tmp_path, {}, {}).templates
    ]


@pytest.mark.parametrize(
    ("settings", "entries", "message"),
    [
        ({"resources.gpus": 4}, {}, "set resources.workers instead"),
        ({"resources.workers": 2}, {"resources": {"gpus": 0.5}}, "cannot share a GPU"),
        ({"resources.worker": 2}, {}, "Did you mean 'resources.workers'"),
        ({"resources.cpus": 0}, {}, "resources.cpus: must be greater than 0"),
        ({}, {"search": {"s": eicr_search(space={"resources.cpus": {"low": 1, "high": 9}})}}, "cannot be searched"),
    ],
)
def test_impossible_resources_are_refused(tmp_path, settings, entries, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, settings, **entries)


def test_long_trials_start_first_up_to_the_limit(tmp_path):
    scheduler = Scheduler(plan(tmp_path, {}, {"train.steps": 99}, {}, {"train.batch_size": 8}), tmp_path)
    assert admitted(scheduler, Capacity([{"CPU": 64}], max_concurrent=3)) == [1, 3, 0]


def test_small_trials_fill_gaps_but_never_starve_a_large_one(tmp_path):
    worker_group, capacity = {"resources.workers": 3, "train.steps": 999}, Capacity([{"CPU": 4}])
    scheduler = Scheduler(plan(tmp_path, worker_group, worker_group, {}, {}), tmp_path)
    assert admitted(scheduler, capacity) == [0, 2]
    scheduler.finish(next(iter(scheduler.running.values())), Outcome("failed", "Broken."))
    assert admitted(scheduler, capacity) == [1]

    scheduler = Scheduler(plan(tmp_path, *[{"train.steps": 9999}] * 2, worker_group, {}), tmp_path)
    assert admitted(scheduler, capacity) == [0, 1]
    scheduler.finish(next(iter(scheduler.running.values())), Outcome("failed", "Broken."))
    assert admitted(scheduler, capacity) == [2]


def test_a_worker_group_that_waits_for_a_lost_node_holds_up_nothing(tmp_path):
    worker_group, capacity = {"resources.workers": 4, "train.steps": 999}, Capacity([{"CPU": 2}, {"CPU": 2}])
    scheduler = Scheduler(plan(tmp_path, worker_group, worker_group, {}, {}, {}), tmp_path)
    assert admitted(scheduler, capacity) == [0]
    capacity.nodes = [{"CPU": 2}]
    assert admitted(scheduler, capacity) == [2, 3]
