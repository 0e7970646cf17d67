import shutil
import threading
from itertools import count, product

import numpy as np
import pytest
import torch

from sgg.data.scenes import Scene
from sgg.data.source import Source
from sgg.errors import InputError
from sgg.inference import predict as inference
from sgg.io.files import read_record
from sgg.io.tensor_files import load_tensors
from sgg.runtime.device import Hardware
from sgg.runtime.distributed import lost_a_worker
from sgg.training import checkpoints, loop
from sgg.training.learner import Learner
from sgg.training.loop import Trainer
from sgg.training.optimizer import build_optimizer, finished, learning_rate
from sgg.training.run import run_trial
from sgg.trial.data import TrialData
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles
from tests.helpers import edit_json, scene, tiny_config, write_coco

BACKBONES = ["motifs", "vctree", "transformer"]
BOTH_METHODS = {"logit_module": "camodule", "objective": "eicr"}
CPU = Hardware(torch.device("cpu"))


def run(out, **changes):
    trial = Trial.of(tiny_config(**changes))
    return run_trial(trial, out), TrialFiles(out, trial.run_key, trial.key)


def trainer(hardware=CPU, **changes):
    config = tiny_config(**changes)
    return Trainer(config, TrialData.load(config), hardware, out=None)


def curve(files, name):
    return [entry["metrics"][name] for entry in files.log.read() if name in entry["metrics"]]


@pytest.mark.parametrize(
    ("backbone", "logit_module", "objective"), list(product(BACKBONES, ["none", "camodule"], ["cross_entropy", "eicr"]))
)
def test_every_backbone_trains_with_every_method(tmp_path, backbone, logit_module, objective):
    choices = {"backbone": backbone, "logit_module": logit_module, "objective": objective}
    result, files = run(tmp_path, **choices)
    start, (weights, _) = trainer(**choices).learner.model, load_tensors(files.weights)
    assert [name for name, value in start.named_parameters() if torch.equal(value, weights[name])] == []
    assert result["val"]["F@100"] == max(curve(files, "val/F@100")) > 0
    assert result["test"]["R@100"] > 0
    if objective == "cross_entropy":  # EICR gives up recall on purpose, and 12 steps do not win it back
        assert result["test"]["R@100"] > 20  # guessing among the ten predicates gives 10
    assert result["synthetic"]
    assert result["selected_by"] == "F@100"


def test_a_model_learns_geometry_and_eicr_lifts_rare_predicates(tmp_path):
    settings = {"data": "toy:400", "train__steps": 300, "train__batch_size": 16, "train__validate_every": 300}
    baseline, eicr = (run(tmp_path, objective=name, **settings)[0]["test"] for name in ("cross_entropy", "eicr"))
    assert baseline["R@20"] > 50
    assert eicr["mR@100"] > baseline["mR@100"] + 15


@pytest.mark.parametrize(("backbone", "optimizer"), [("motifs", "sgd"), ("vctree", "adam"), ("transformer", "adamw")])
def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch, backbone, optimizer):
    settings = {"backbone": backbone, "train__optimizer": optimizer, **BOTH_METHODS}
    whole, whole_files = run(tmp_path / "whole", **settings)
    steps, losses = [], Learner.losses

    def interrupting(self, batch):
        steps.append(batch.step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return losses(self, batch)

    monkeypatch.setattr(Learner, "losses", interrupting)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "resumed", **settings)
    resumed, files = run(tmp_path / "resumed", **settings)
    assert steps == [*range(1, 8), *range(5, 13)]
    assert curve(files, "train/loss") == curve(whole_files, "train/loss")
    assert resumed["test"] == whole["test"]
    torch.testing.assert_close(load_tensors(files.weights)[0], load_tensors(whole_files.weights)[0], rtol=0, atol=0)
    assert not files.checkpoint.exists()
    assert len(read_record(files.environment)["starts"]) == 2


def test_the_checkpoint_that_validates_best_is_the_one_tested(tmp_path, monkeypatch):
    evaluate, scores, states = loop.evaluate, iter([10, 30, 20]), []

    def scripted(model, *arguments, **options):
        states.append({name: value.clone() for name, value in model.state_dict().items()})
        summary = evaluate(model, *arguments, **options)
        summary.scores["mR@50"] = next(scores)
        return summary

    monkeypatch.setattr(loop, "evaluate", scripted)
    result, files = run(tmp_path, train__select_by="mR@50")
    assert (result["selected_step"], result["selected_by"]) == (8, "mR@50")
    assert result["val"]["ngR@20"] == curve(files, "val/ngR@20")[1]
    torch.testing.assert_close(load_tensors(files.weights)[0], states[1], rtol=0, atol=0)


def test_the_test_split_has_no_say_in_training(tmp_path):
    shutil.copytree(Source.parse("toy:60").root, tmp_path / "data")
    before, files = run(tmp_path, data=f"coco:{tmp_path / 'data'}", **BOTH_METHODS)
    edit_json(
        tmp_path / "data" / "test" / "_annotations.coco.json",
        lambda file: [row.update(predicate_id=2) for row in file["rel_annotations"]],
    )
    after, other_files = run(tmp_path, data=f"coco:{tmp_path / 'data'}", **BOTH_METHODS)
    assert before["test"] != after["test"]
    torch.testing.assert_close(load_tensors(files.weights)[0], load_tensors(other_files.weights)[0], rtol=0, atol=0)


def test_trials_that_differ_in_evaluation_train_once(tmp_path, monkeypatch):
    blind, _ = run(tmp_path, evaluation__test=False)
    monkeypatch.delattr(Trainer, "fit")
    result, files = run(tmp_path, evaluation__open_images=True)
    assert "test" not in blind
    assert result["run_key"] == blind["run_key"]
    assert result["test"]["score_wtd"] > 0
    ranks, _ = load_tensors(files.ranks)
    images, hits = ranks["test/image"].numpy(), ranks["test/constrained"].numpy() < 50
    assert 100 * (np.bincount(images, hits) / np.bincount(images)).mean() == pytest.approx(result["test"]["R@50"])


def test_a_loss_that_is_not_finite_names_its_step_and_term(tmp_path):
    with pytest.raises(FloatingPointError, match=r"'cross_entropy' is nan at step 2\b"):
        run(tmp_path, backbone="vctree", train__lr=1e30)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_predictions_do_not_depend_on_batches_or_chunks(monkeypatch, backbone):
    subject = trainer(backbone=backbone, **BOTH_METHODS)

    def probabilities():
        batches = inference.predict(subject.learner.model, subject.validation, CPU)
        return np.concatenate([batch.probabilities for batch in batches])

    whole = probabilities()
    monkeypatch.setattr(subject.learner.model.features, "pairs_at_once", 7)
    monkeypatch.setattr(inference, "PROBABILITIES_AT_ONCE", 1)
    assert probabilities() == pytest.approx(whole, abs=1e-5)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_odd_images_pass_through_and_pair_indices_survive_a_dropped_box(tmp_path, backbone):
    def odd(prefix):
        boxes = [[5, 5, 5, 5], *scene("", len(prefix)).boxes]
        hidden_box = Scene(f"{prefix}1", (100, 80), boxes, [2, 1, 2, 3], [[1, 2, 1], [3, 1, 1]])
        return [hidden_box, Scene(f"{prefix}2", (100, 80), boxes[:2], [1, 2], [[0, 1, 1]])]

    data = write_coco(tmp_path, {"train": odd("t"), "val": odd("val"), "test": odd("test")})
    result, _ = run(tmp_path, data=data, backbone=backbone, train__batch_size=1)
    assert result["test"]["ngR@100"] == 50  # all of the first image, and none of the one with a single usable box


@pytest.mark.parametrize("backbone", BACKBONES)
def test_mixed_precision_gives_nearly_the_same_loss(backbone):
    """With the CPU's bfloat16 autocast, standing in for a GPU's."""
    exact, mixed = (
        trainer(hardware, backbone=backbone, **BOTH_METHODS) for hardware in (CPU, Hardware(CPU.device, torch.bfloat16))
    )
    loss = sum(mixed.learner.losses(mixed.loader[1]).values())
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(sum(exact.learner.losses(exact.loader[1]).values()).item(), rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in mixed.learner.model.parameters())


def test_warm_up_and_step_decay():
    config = tiny_config(
        train__schedule="multistep", train__milestones=[6, 8], train__warmup_steps=4, train__lr=1
    ).train
    rates = [learning_rate(config, step, []) for step in range(1, 10)]
    assert rates == pytest.approx([0.1, 0.325, 0.55, 0.775, 1, 1, 0.1, 0.1, 0.01])


def test_a_plateau_is_two_validations_without_gain_and_the_third_ends_training():
    config = tiny_config(train__schedule="plateau", train__lr=1).train
    scores = [50, 50.05, 51, 51.05, 50, 52, 52, 52, 52, 52]
    assert [learning_rate(config, 5, scores[:n]) for n in (4, 5, 7, 8)] == pytest.approx([1, 0.1, 0.1, 0.01])
    assert [finished(config, 5, scores[:n]) for n in (9, 10)] == [False, True]
    assert learning_rate(config, 5, [50 + 0.08 * n for n in range(10)]) == 1  # small gains add up
    assert learning_rate(config, 5, [0.05, 0.1]) == pytest.approx(0.1)  # the best starts at 0


@pytest.mark.parametrize(("objective", "steps"), [("cross_entropy", 7), ("eicr", 20 + 6)])
def test_a_plateau_is_watched_for_on_recall_once_the_curriculum_is_over(tmp_path, monkeypatch, objective, steps):
    evaluate, rising = loop.evaluate, count()

    def stalled(*arguments, **options):
        summary = evaluate(*arguments, **options)
        summary.scores.update({"R@100": 50, "F@100": next(rising)})
        return summary

    monkeypatch.setattr(loop, "evaluate", stalled)
    schedule = {"train__schedule": "plateau", "train__steps": 40, "train__validate_every": 1}
    assert run(tmp_path, objective=objective, train__select_by="F@100", **schedule)[0]["steps"] == steps


@pytest.mark.parametrize(("setting", "optimised"), [("trained", [0.0]), ("fixed", []), ("none", [])])
def test_the_frequency_bias_never_decays(setting, optimised):
    subject = trainer(model__frequency_bias=setting)
    groups = build_optimizer(subject.learner.model, subject.config.train).param_groups
    assert [
        g["weight_decay"] for g in groups for p in g["params"] if p is subject.learner.model.frequency_bias
    ] == optimised
    assert (subject.learner.model.frequency_bias is None) == (setting == "none")


def test_alpha_and_beta_reach_the_module():
    tables = [
        trainer(logit_module="camodule", **changes).learner.model.logit_module.log_pairs
        for changes in ({}, {"camodule__alpha": 0.9}, {"camodule__beta": 0.6}, {"camodule__rules": False})
    ]
    assert len({tuple(table.flatten().tolist()) for table in tables}) == 4


def test_settings_that_the_data_cannot_meet_are_refused(tmp_path):
    data = write_coco(tmp_path, {"train": [scene(f"t{n}", n) for n in range(4)], "test": [scene("a")]})
    for changes, message in [
        ({"data": data, "logit_module": "camodule"}, "need word vectors"),
        ({"data": data, "train__select_by": "zR@100"}, "no zero-shot relation"),
        ({"model__embedding": 200}, "model.embedding is 200, but .* has 16 dimensions"),
    ]:
        with pytest.raises(InputError, match=message):
            TrialData.load(tiny_config(**changes))


def test_a_first_step_that_overflows_leaves_no_trace_in_the_momentum():
    layer, scaler = torch.nn.Linear(500, 1, bias=False), torch.amp.GradScaler("cpu")
    optimizer = build_optimizer(layer, tiny_config(train__optimizer="sgd", train__lr=1, train__weight_decay=0).train)
    expected = layer.weight.detach() - 1
    for size in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(size * layer.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(layer.weight.detach(), expected)


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    save, reached, losses = checkpoints.save_tensors, threading.Event(), Learner.losses

    def slow_save(path, tensors, notes):
        before = {name: value.clone() for name, value in tensors.items()}
        assert reached.wait(60)
        torch.testing.assert_close(tensors, before, rtol=0, atol=0)
        save(path, tensors, notes)

    monkeypatch.setattr(checkpoints, "save_tensors", slow_save)
    monkeypatch.setattr(Learner, "losses", lambda self, b: (b.step == 7 and reached.set()) or losses(self, b))
    assert run(tmp_path)[0]["steps"] == 12


@pytest.mark.parametrize(
    ("error", "lost"),
    [
        (torch.distributed.DistBackendError("NCCL error: ncclRemoteError: remote process exited"), True),
        (torch.distributed.DistNetworkError("Connection reset by peer"), True),
        (torch.distributed.DistBackendError("NCCL error: ncclInvalidUsage: Duplicate GPU detected"), False),
    ],
)
def test_only_the_loss_of_a_worker_is_worth_a_retry(error, lost):
    assert lost_a_worker(error) == lost


def test_the_last_checkpoint_can_be_the_one_tested(tmp_path, monkeypatch):
    evaluate, falling, states = loop.evaluate, count(90, -1), []

    def scripted(model, *arguments, **options):
        states.append({name: value.clone() for name, value in model.state_dict().items()})
        summary = evaluate(model, *arguments, **options)
        return summary._replace(scores=dict.fromkeys(summary.scores, next(falling)))

    monkeypatch.setattr(loop, "evaluate", scripted)
    result, files = run(tmp_path, train__select_by="last")
    assert (result["selected_step"], result["selected_by"]) == (12, "last")
    torch.testing.assert_close(load_tensors(files.weights)[0], states[-1], rtol=0, atol=0)


def test_learners_that_share_batches_train_as_they_do_alone_and_diverge_alone():
    settings = [{"backbone": "motifs", **BOTH_METHODS}, {"train__lr": 1e30}, {"backbone": "vctree"}]
    alone = [trainer(**each) for each in settings]
    together = [Learner(each.config, each.data, CPU) for each in alone]
    loader = trainer().loader
    for step in range(1, 13):
        batch = loader[step]
        for learner in together:
            learner.step(batch)
    for learner, lone in zip(together, alone, strict=True):
        assert {f"train/{name}": loss for name, loss in learner.read_losses().items()} == lone.train_until(12)
    assert [learner.status for learner in together] == ["finished", "diverged", "finished"]
