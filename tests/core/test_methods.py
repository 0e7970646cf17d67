import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from sgg.data.scenes import Scenes
from sgg.data.statistics import Counts, TrainStatistics
from sgg.methods.camodule.distributions import Distributions, infer_pairs, similarity
from sgg.methods.camodule.module import Block, CAModule
from sgg.methods.eicr.objective import EICR
from tests.helpers import scene


@pytest.fixture
def distributions():
    """Two cats, mats and hats, and no class 4. Cat on mat twice, hat on cat, and mat under cat."""
    scenes = Scenes.of([scene("a"), scene("b", relations=[(0, 1, 1), (1, 0, 2)])])
    return Distributions.of(TrainStatistics(scenes, 5, 4).summary())


@pytest.fixture
def module(distributions):
    torch.manual_seed(0)
    return CAModule(distributions, width=8, heads=2, feed_forward=8, dropout=0)


def test_the_four_distributions(distributions):
    assert distributions.objects == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3, 0])
    assert distributions.predicates == pytest.approx([3 / 4, 1 / 4, 0])
    pairs, cooccurrence = np.zeros((2, 5, 5))
    pairs[1, 2], pairs[2, 1], pairs[3, 1] = 2 / 4, 1 / 4, 1 / 4
    cooccurrence[[1, 2], [2, 1]], cooccurrence[[1, 3], [3, 1]] = (2 + 1) / (2 + 2), (1 + 0) / (2 + 2)
    assert distributions.pairs == pytest.approx(pairs)
    assert distributions.cooccurrence == pytest.approx(cooccurrence)


def test_similarity_blends_cosine_and_distance():
    vectors = np.array([[0, 0], [3, 0], [3, 4]])
    assert similarity(vectors, 0.7)[1, 2] == pytest.approx(0.7 * 0.6 + 0.3 / (1 + 4))
    assert similarity(vectors, 1)[2, 1] == pytest.approx(0.6)
    assert similarity(vectors, 0)[1, 2] == pytest.approx(0.2)
    assert not similarity(vectors, 0.5)[0].any()


def test_rules_one_and_two_infer_unseen_pairs():
    girl, boy, lady, apple, pear = range(5)
    pairs, similar = np.zeros((5, 5)), np.eye(5)
    pairs[girl, apple], pairs[lady, apple] = 0.9, 0.1
    for a, b, value in [(girl, boy, 0.5), (lady, boy, 0.9), (girl, lady, 0.8), (apple, pear, 0.6), (boy, pear, 0.4)]:
        similar[a, b] = similar[b, a] = value
    expected = pairs.copy()  # (lady, apple) was seen, so it keeps 0.1 although 0.8 x 0.9 is more
    expected[boy, apple] = max(0.5 * 0.9, 0.9 * 0.1)
    expected[girl, pear], expected[lady, pear] = 0.6 * 0.9, 0.6 * 0.1  # (boy, pear) differs in two classes
    assert infer_pairs(pairs, similar, beta=0.4) == pytest.approx(expected / expected.sum())
    assert infer_pairs(pairs, similar, beta=0.9) == pytest.approx(pairs)


def test_factors_start_at_one_even_for_classes_never_seen(module):
    logits = torch.randn(3, 4)
    assert torch.equal(module(logits, torch.tensor([[1, 2], [4, 4], [2, 3]])), logits)


def test_the_blocks_see_two_three_and_four_tokens_for_each_distinct_pair(module):
    shapes = []
    for block in module.blocks:
        block.register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape)))
    module(torch.ones(5, 4), torch.tensor([[1, 2]] * 4 + [[2, 1]]))
    assert shapes == [(2, 2, 8), (3, 2, 8), (4, 2, 8)]


def test_a_block_is_a_standard_post_norm_encoder_layer():
    block, layer = Block(8, 2, 16, dropout=0), nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
    attention = layer.self_attn
    attention.in_proj_weight, attention.in_proj_bias = block.query_key_value.weight, block.query_key_value.bias
    attention.out_proj, layer.linear1, layer.linear2 = block.attention_out, block.expand, block.contract
    tokens = torch.randn(4, 5, 8)
    torch.testing.assert_close(block(tokens), layer(tokens))


def test_the_inference_table_is_the_trained_function_and_follows_new_weights(module):
    classes, ones = torch.tensor([[1, 2], [2, 1], [4, 3], [1, 2]]), torch.ones(4, 4)
    untrained = {name: value.clone() for name, value in module.state_dict().items()}
    nn.init.normal_(module.read_out.weight)
    trained = module(ones, classes)
    assert not torch.allclose(trained[0], trained[1])
    torch.testing.assert_close(module(ones[:1], classes[:1]), trained[:1])  # other pairs have no say
    with torch.no_grad():
        torch.testing.assert_close(module.eval()(ones, classes), trained)
        module.load_state_dict(untrained)
        assert torch.equal(module(ones, classes), ones)


def eicr(**changes):
    """The median of those that occur is 20. Predicate 5 is absent."""
    counts = np.array([1000, 4000, 32, 8, 4, 0])
    return EICR(only_predicates(counts), **{"lambda_max": 0.9, "curriculum_steps": 30_000} | changes)


def test_rates_and_weights():
    assert eicr().rates[1:].tolist() == pytest.approx([0.01, 0.625, 1, 1, 1])
    assert eicr().weights.tolist() == pytest.approx([10 * 20 / 1000, 0.01, 0.625, 2.5, 5, 20])


@pytest.mark.parametrize(
    ("step", "expected"),
    [(1, 0.9), (30_000, 0.9), (30_001, 0.89997), (45_000, 0.5), (57_000, 0.18), (60_000, 0.1), (120_000, 0.1)],
)
def test_lambda_falls_continuously_between_t_and_2t(step, expected):
    assert eicr().trade_off(step) == pytest.approx(expected, abs=1e-5)


def test_environments():
    targets, draws = torch.tensor([0, 0, 0, 2, 2, 2, 4]), torch.tensor([0.1, 0.5, 0.9, 0.2, 0.6, 0.7, 0.99])
    assert eicr().membership(targets, draws).int().tolist() == [
        [1, 0, 0, 1, 0, 0, 0],
        [0, 1, 0, 1, 1, 0, 1],
        [0, 0, 1, 1, 1, 0, 1],
    ]
    assert eicr().membership(targets[:3], draws[:3]).all()


def test_the_loss_on_a_worked_example():
    # One pair, in all three environments, with p = (1/4, 3/4) and weight 1. Only the second logit is not 0.
    objective = EICR(only_predicates(np.array([10, 5])), lambda_max=0.8, curriculum_steps=10)
    terms = objective(torch.tensor([[0, np.log(3)]]), torch.tensor([1]), torch.tensor([0.3]), step=1)
    risk, penalty = -np.log(3 / 4), ((3 / 4 - 1) * np.log(3)) ** 2
    expected = {"normal": 0.8 * risk, "balanced": risk, "over_balanced": 0.2 * risk, "irm_penalty": 2 * penalty}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


def test_the_loss_and_its_gradient_match_autograd():
    torch.manual_seed(0)
    objective, step = eicr(irm_weight=0.5), 50_000
    logits = (3 * torch.randn(200, 6, dtype=torch.float64)).requires_grad_()
    targets, draws = torch.randint(6, (200,)), torch.rand(200)
    emphasis = objective.trade_off(step), 1, 1 - objective.trade_off(step)
    expected = 0
    for environment, members in enumerate(objective.membership(targets, draws)):
        multiplier = torch.ones(6, dtype=torch.float64, requires_grad=True)
        losses = cross_entropy(logits[members] * multiplier, targets[members], reduction="none")
        risk = (losses * objective.weights[targets[members]] if environment == 2 else losses).mean()
        [gradient] = torch.autograd.grad(risk, multiplier, create_graph=True)
        expected = expected + emphasis[environment] * (risk + 0.5 * gradient.square().sum())
    loss = sum(objective(logits, targets, draws, step).values())
    torch.testing.assert_close(loss, expected, rtol=1e-6, atol=0)
    torch.testing.assert_close(torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits))


def test_an_empty_environment_adds_nothing():
    terms = eicr()(torch.randn(1, 6), torch.tensor([1]), torch.tensor([0.4]), step=1)
    assert terms["normal"] > 0
    assert terms["balanced"] == terms["over_balanced"] == 0


def only_predicates(counts):
    return Counts(np.ones(2), counts, np.zeros((0, 4), int))
