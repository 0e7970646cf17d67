"""Scheduling and searching, with a formula in place of training."""

import random
import shutil

import pytest

from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from orchestrator.scheduling.jobs import Outcome
from orchestrator.scheduling.manifest import Manifest
from orchestrator.scheduling.scheduler import Scheduler
from sgg.data.source import Source
from sgg.io.files import read_record, write_record
from sgg.trial.outputs import TrialFiles
from tests.helpers import edit_json, eicr_search, write_experiment

MATRIX = {"backbone": ["motifs", "transformer"], "method": ["baseline", "eicr"]}


def closeness(config):
    return 100 - 100 * abs(config.eicr.lambda_max - 0.7) - 100 * abs(config.eicr.T - 0.4)


def pretend(job, out):
    files, score = TrialFiles(out, job.claim, job.task.key), closeness(job.task.config)
    files.log.rewind(0)
    for step in (5000, 9000, 10_000):
        files.log.append({"step": step, "metrics": {"val/F@100": score * step / 10_000}})
        if job.threshold and job.threshold.pruned_at(files.log):
            return Outcome("pruned")
    write_record(job.result, {"val": {"F@100": score}})
    return Outcome("done")


def failure(job):
    return Outcome("failed", read_record(job.failure)["error"]) if job.failure.exists() else Outcome("lost", "Killed.")


def play(path, out, *, workers=1, seed=0, stop_after=None, fails=lambda job: False, changes=(), only=()):
    """Run a scheduler with jobs that end in a random order. Returns it, and the jobs that ended."""
    scheduler, ended, order = Scheduler(Plan(load_spec(path, changes), only), out), [], random.Random(seed)
    scheduler.start()
    while not scheduler.finished and len(ended) != stop_after:
        while len(scheduler.running) < workers and scheduler.take():
            pass
        job = order.choice(list(scheduler.running.values()))
        if scheduler.finish(job, failure(job) if fails(job) else pretend(job, out)) == "ended":
            ended.append(job)
    return scheduler, ended


def searching(folder, **changes):
    search = eicr_search(**{"run_on": {"backbone": "transformer"}, "trials": 12, "random_starts": 4} | changes)
    return write_experiment(folder, matrix=MATRIX, search={"s": search}, train={"steps": 10_000})


def points_of(scheduler):
    [search] = scheduler.searches.values()
    return search.points


def proposals(scheduler):
    return [point.values for point in points_of(scheduler)]


def test_the_winner_feeds_every_cell_that_shares_the_search(tmp_path):
    scheduler, ended = play(searching(tmp_path), tmp_path / "out", workers=3)
    points = [job.task for job in ended if "point" in job.label]
    finals = {job.task.config.backbone: job.task for job in ended if job.label.endswith("eicr seed 0")}
    winner = max(points, key=lambda trial: closeness(trial.config))
    assert len(ended) == 16
    assert len(points) == 12
    assert not scheduler.failed
    assert not any(trial.config.evaluation.test for trial in points)
    assert finals["motifs"].config.eicr == finals["transformer"].config.eicr == winner.config.eicr
    assert finals["transformer"].run_key == winner.run_key  # so it is not trained again
    assert proposals(scheduler)[0] == {"eicr.T": 0.25, "eicr.lambda_max": 0.9}


def test_the_sampler_learns_from_the_scores(tmp_path):
    scheduler, _ = play(searching(tmp_path, trials=40, random_starts=10), tmp_path / "out")
    scores = [point.score for point in points_of(scheduler)]
    assert sum(scores[-15:]) / 15 > sum(scores[:10]) / 10 + 8
    assert max(scores) > 96


def test_a_search_is_the_same_whatever_the_workers_order_or_interruptions(tmp_path):
    path = searching(tmp_path, parallel=3)
    alone, _ = play(path, tmp_path / "alone")
    crowded, _ = play(path, tmp_path / "crowded", workers=8, seed=1)
    ended = []
    for seed in range(4):
        interrupted, jobs = play(path, tmp_path / "interrupted", workers=3, seed=seed, stop_after=5)
        ended += [job.task.key for job in jobs]
    assert proposals(alone) == proposals(crowded) == proposals(interrupted)
    assert len({str(values) for values in proposals(alone)}) == 12
    assert len(ended) == len(set(ended)) == 16


def test_integers_and_choices_can_be_searched(tmp_path):
    space = {"train.batch_size": {"low": 2, "high": 64, "log": True}, "train.optimizer": {"choices": ["sgd", "adamw"]}}
    scheduler, _ = play(searching(tmp_path, space=space), tmp_path / "out")
    assert {type(values["train.batch_size"]) for values in proposals(scheduler)} == {int}
    assert {values["train.optimizer"] for values in proposals(scheduler)} == {"sgd", "adamw"}


def test_no_point_is_repeated_or_impossible(tmp_path):
    space = {"model.hidden": {"low": 8, "high": 96}}
    scheduler, _ = play(searching(tmp_path, space=space), tmp_path / "out", changes=["model.heads=8"])
    assert sorted(values["model.hidden"] for values in proposals(scheduler)) == list(range(8, 97, 8))


def test_a_point_that_diverged_is_not_trained_again(tmp_path):
    def diverges(job):
        if job.label.endswith("point 1"):
            write_record(job.failure, {"error": "The loss is nan.", "diverged": True})
        return job.failure.exists()

    play(searching(tmp_path), tmp_path / "out", fails=diverges)
    again, ended = play(searching(tmp_path), tmp_path / "out")
    assert (ended, points_of(again)[1].error) == ([], "The loss is nan.")


def test_a_table_never_holds_two_winners_of_one_search(tmp_path):
    path, out = searching(tmp_path), tmp_path / "out"
    play(path, out, fails=lambda job: job.label.endswith("point 0"))
    play(path, out, only=["backbone=motifs"])
    assert [row.cell.backbone for row in Manifest.open(out, "tiny").rows if row.searched] == ["motifs"]


def test_a_failure_stops_nothing_else_and_only_it_runs_again(tmp_path):
    path = searching(tmp_path)

    def fails(job):
        return job.label.endswith(("point 1", "motifs predcls baseline seed 0"))

    scheduler, ended = play(path, tmp_path / "out", workers=2, fails=fails)
    assert len(ended) == 16
    assert scheduler.failed
    assert [row.status(tmp_path / "out") for row in scheduler.rows.values()] == ["failed", "done", "done", "done"]
    again, retried = play(path, tmp_path / "out")
    assert [fails(job) for job in retried] == [True, True]
    assert not again.failed


def test_a_cell_fails_when_its_whole_search_does(tmp_path):
    scheduler, _ = play(searching(tmp_path), tmp_path / "out", fails=lambda job: "point" in job.label)
    assert [row.error for row in scheduler.rows.values()] == [None, "Every point of search s failed."] * 2


def test_cells_with_the_same_settings_are_one_trial(tmp_path):
    matrix = {"backbone": "motifs", "method": ["baseline", "twin", "wider"]}
    path = write_experiment(tmp_path, matrix=matrix, methods={"twin": None, "wider": {"evaluation.open_images": True}})
    scheduler = Scheduler(Plan(load_spec(path)), tmp_path / "out")
    scheduler.start()
    assert scheduler.remaining == 2
    assert scheduler.take()
    assert scheduler.take() is None  # the other trial needs the same training run


def test_only_what_a_change_affects_runs_again_and_old_results_stay_out(tmp_path):
    path, out = write_experiment(tmp_path, matrix=MATRIX), tmp_path / "out"

    def listed():
        return [(row.cell.backbone, row.cell.method) for row in Manifest.open(out, "tiny").rows]

    play(path, out, only=["backbone=transformer"])
    play(path, out, only=["backbone=motifs"])
    assert len(listed()) == 4
    assert play(path, out)[1] == []
    _, ended = play(path, out, only=["backbone=motifs"], changes=["eicr.lambda_max=0.6"])
    assert [job.label for job in ended] == ["toy motifs predcls eicr seed 0"]
    assert listed() == [("motifs", "baseline"), ("motifs", "eicr"), ("transformer", "baseline")]
    assert play(path, out)[1] == []


def test_pruning_spares_the_random_starts_and_the_curriculum_and_is_the_same_however_it_runs(tmp_path):
    path = searching(tmp_path, trials=20, parallel=3, prune_after=0.3)
    alone, ended = play(path, tmp_path / "alone")
    for seed in range(6):
        interrupted, _ = play(path, tmp_path / "interrupted", workers=4, seed=seed, stop_after=5)
    points = points_of(alone)
    pruned = [point for point in points if point.pruned]
    assert points == points_of(interrupted)
    assert not alone.failed
    assert len(ended) == 24
    assert {point.pruned.step for point in pruned} == {5000, 9000}
    assert all(point.score is None and point.pruned.step >= 20_000 * point.values["eicr.T"] for point in pruned)
    assert all(point.score for point in points[:4])
    assert play(path, tmp_path / "alone")[1] == []


def test_a_result_that_is_cut_short_does_not_count(tmp_path):
    path, out = write_experiment(tmp_path), tmp_path / "out"
    scheduler, [job] = play(path, out)
    job.result.write_text(job.result.read_text()[:-3])
    assert [row.status(out) for row in scheduler.rows.values()] == ["pending"]
    assert play(path, out)[1] == [job]


@pytest.mark.parametrize("ended", [2, 11])
def test_data_that_changes_during_a_search_halts_it_and_spoils_nothing(tmp_path, ended):
    shutil.copytree(Source.parse("toy:60").root, tmp_path / "mine")
    file, out = tmp_path / "mine" / "train" / "_annotations.coco.json", tmp_path / "out"
    path, original = searching(tmp_path), file.read_bytes()
    options = {"changes": [f"datasets=coco:{tmp_path / 'mine'}"], "only": ["method=eicr"]}

    def edits(job):
        if job.label.endswith(f"point {ended}"):
            edit_json(file, lambda content: content["rel_annotations"].pop())

    halted, jobs = play(path, out, fails=edits, **options)
    assert len(jobs) == ended + 1
    assert halted.failed
    assert "data changed" in halted.halted
    file.write_bytes(original)
    assert points_of(play(path, out, **options)[0]) == points_of(play(path, tmp_path / "calm", **options)[0])
