from dataclasses import replace

import numpy as np
import pytest
import torch

from sgg.data.statistics import Counts
from sgg.inference.pair_pruning import top_candidate_pairs
from sgg.methods.additive.rule import Additive
from sgg.methods.bayes.rule import Bayes
from sgg.methods.camodule.distributions import pair_recall
from sgg.methods.eicr.objective import EICR
from sgg.methods.multiplicative.rule import Multiplicative
from sgg.methods.resampling.objective import Resampling
from sgg.methods.reweighting.objective import Reweighting
from sgg.metrics.ranking import Predictions
from sgg.metrics.relation_nms import suppressed
from sgg.ops import ragged
from sgg.ops.boxes import iou

# Classes 1 and 2 are alike. Predicate 1 is frequent, 2 is rare, and 3 never occurs.
COUNTS = Counts(
    objects=np.array([0, 50, 5, 50, 50]),
    predicates=np.array([900, 90, 10, 0]),
    triplets=np.array([[1, 3, 2, 10], [4, 3, 1, 80], [4, 4, 1, 10]]),
    word_vectors=np.array([[0, 0, 0], [1, 0, 0], [1, 0.1, 0], [0, 3, 0], [0, 0, 3]], np.float32),
)
LOGITS = torch.tensor([[1.0, 2.0, 0.5, 0.5]])


def scores(rule, classes=(1, 3)):
    return rule(LOGITS, torch.tensor([classes]))[0]


def test_bayes_weighs_by_the_worth_of_a_hit_and_gives_an_absent_predicate_no_boost():
    plain = LOGITS.softmax(1)[0]
    assert torch.allclose(scores(Bayes(COUNTS, gamma=0, mix=0, unseen=1)), plain)
    worth = torch.tensor([1, 0.4 + 0.6 / (3 * 0.9), 0.4 + 0.6 / (3 * 0.1), 0.4])
    assert torch.allclose(scores(Bayes(COUNTS, gamma=0.6, mix=0, unseen=1)), plain * worth)


def test_bayes_mixes_in_the_counts_and_leaves_the_chance_of_a_relation_alone():
    mixed, counted = (scores(Bayes(COUNTS, gamma=0, mix=mix, unseen=1)) for mix in (0.25, 1))
    assert torch.allclose(mixed, 0.75 * LOGITS.softmax(1)[0] + 0.25 * counted)
    assert counted[2] > counted[1] > counted[3] > 0
    discounted = scores(Bayes(COUNTS, gamma=0, mix=0, unseen=0.5))
    assert discounted[2] / discounted[3] == pytest.approx(2) and discounted.sum() == pytest.approx(1)


def test_an_unseen_pair_borrows_from_similar_ones_only():
    def chance(counts=COUNTS, **settings):
        return Bayes(counts, **settings).prior[2, 3, 1].item()

    assert chance() > 2 * chance(beta=1)
    assert chance(beta=1) == chance(replace(COUNTS, word_vectors=None))
    assert chance(alpha=1) != chance(alpha=0.5)


def test_the_two_logit_adjustments():
    assert torch.allclose(
        scores(Additive(COUNTS, tau=1)), (LOGITS[0] - torch.tensor([900, 90, 10, 900]).log()).softmax(0)
    )
    assert torch.allclose(scores(Additive(COUNTS, tau=0)), LOGITS.softmax(1)[0])
    assert torch.allclose(scores(Multiplicative(COUNTS)), (LOGITS[0] * torch.tensor([1, 0.2, 1.8, 1])).softmax(0))


def test_pruning_is_exact_under_a_rule_whose_scores_pass_one():
    random, counts = np.random.default_rng(0), np.array([40])
    objects = random.uniform(0.01, 1, 40).astype(np.float32) ** 3
    table = (random.dirichlet(np.full(4, 0.3), (40, 40)) * [1, 0.5, 1, 8]).astype(np.float32)

    def ranked(pairs, probabilities):
        found = Predictions(np.array([0]), counts, np.zeros((40, 4)), np.ones(40, int), objects, pairs, probabilities)
        return found.constrained().ends.tolist()

    pairs, every = top_candidate_pairs(counts, objects, lambda pairs: table[*pairs.T], 8), ragged.ordered_pairs(counts)
    assert len(pairs[0]) < len(every) and ranked(*pairs) == ranked(every, table[*every.T])
    assert ranked(*top_candidate_pairs(counts, objects, lambda pairs: table[*pairs.T])) != ranked(*pairs)


@pytest.mark.parametrize("seed", range(5))
def test_relation_nms_is_the_greedy_one(seed):
    random, counts = np.random.default_rng(seed), np.array([7, 1, 6])
    boxes = (random.integers(0, 2, (14, 1)) * 100 + random.uniform(0, 14, (14, 4)) + [0, 0, 40, 40]).astype(np.float32)
    labels, pairs = random.integers(1, 3, 14), random.permutation(ragged.ordered_pairs(counts))[:-9]
    given = random.dirichlet(np.ones(30), len(pairs)).astype(np.float32) * np.linspace(5, 1, 30, dtype=np.float32)
    found = suppressed(Predictions(np.arange(3), counts, boxes, labels, np.ones(14, np.float32), pairs, given))

    image, expected, open_ = ragged.owners(counts), given.copy(), set(range(len(pairs)))
    twins = (iou(boxes[:, None], boxes) >= 0.5) & (labels[:, None] == labels) & (image[:, None] == image)
    while open_:
        open_.remove(best := max(open_, key=lambda row: expected[row, 1:].max()))
        for other in (row for row in open_ if twins[pairs[best], pairs[row]].all()):
            expected[other, expected[best, 1:].argmax() + 1] = 0
    assert (expected != given).any() and (found.probabilities == expected).all()


def test_pair_recall_counts_distinct_unseen_pairs():
    seen, completed = np.zeros((3, 3)), np.zeros((3, 3))
    seen[1, 1] = completed[1, 1] = completed[1, 2] = 1
    found = pair_recall(seen, completed, np.array([[1, 1], [1, 2], [1, 2], [2, 1]]))
    assert found == pytest.approx({"zpR": 50, "inferred_pairs": 100 / 3})
    assert pair_recall(seen, completed, np.array([[1, 1]]))["zpR"] is None


def batch():
    random = torch.Generator().manual_seed(0)
    return torch.randn(400, 4, generator=random), torch.arange(400) % 3, torch.rand(400, generator=random)


def eicr(step=1, **settings):
    return EICR(COUNTS, lambda_max=0.8, curriculum_steps=10, **settings)(*batch(), step)


@pytest.mark.parametrize(
    ("scheduled", "early", "late"),
    [
        (["normal", "over_balanced"], (0.8, 0.2), (0.2, 0.8)),
        (["normal"], (0.8, 1), (0.2, 1)),
        (["over_balanced"], (1, 0.2), (1, 0.8)),
    ],
)
def test_an_environment_off_the_schedule_weighs_one(scheduled, early, late):
    flat = eicr(scheduled=[])
    for step, (normal, over) in ((1, early), (20, late)):
        terms = eicr(step, scheduled=scheduled)
        assert [terms[name] / flat[name] for name in list(flat)[:3]] == pytest.approx([normal, 1, over])


def test_each_environment_brings_its_own_risk_and_penalty():
    whole = eicr()
    parts = {name: eicr(environments=[name]) for name in list(whole)[:3]}
    assert all(list(terms) == [name, "irm_penalty"] and terms[name] == whole[name] for name, terms in parts.items())
    assert sum(terms["irm_penalty"] for terms in parts.values()) == pytest.approx(whole["irm_penalty"].item())
    assert whole["irm_penalty"] > 0 == eicr(irm_weight=0)["irm_penalty"]


def test_reweighting_goes_from_equal_weights_to_inverse_counts():
    logits, targets, draws = batch()
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none").numpy()
    for beta, weights in ((0, None), (1 - 1e-9, 1 / COUNTS.predicates[targets])):
        [loss] = Reweighting(COUNTS, beta=beta)(logits, targets, draws, 1).values()
        assert loss.item() == pytest.approx(np.average(losses, weights=weights), rel=1e-4)


def test_resampling_moves_to_a_sample_in_which_the_rare_class_leads():
    logits, targets, draws = batch()
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    kept = draws <= torch.tensor([0.01, (50 / 90) ** 2, 1])[targets]
    terms = Resampling(COUNTS, steps=10)(logits, targets, draws, 5)
    assert torch.allclose(torch.stack([*terms.values()]), torch.stack([0.75 * losses.mean(), losses[kept].mean() / 4]))
