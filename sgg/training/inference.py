"""Running a model over a split."""

from collections.abc import Iterator

import numpy as np
import torch

from sgg import ragged
from sgg.data.batch import Batch
from sgg.data.scenes import Scenes
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, Summary, batch_cost
from sgg.metrics.ranking import Predictions
from sgg.models.relation import RelationModel
from sgg.training.device import Hardware
from sgg.training.inputs import Inputs

PAIRS_AT_ONCE = 4096


def evaluate(model: RelationModel, inputs: Inputs, split: str, hardware: Hardware, *, open_images: bool) -> Summary:
    scenes, num_predicates = inputs.dataset.splits[split], len(inputs.dataset.predicates) - 1
    evaluator = Evaluator(scenes, num_predicates, inputs.zero_shot[split], open_images=open_images)
    for predictions in predict(model, scenes, num_predicates, hardware):
        evaluator.add(predictions)
    return evaluator.summary()


@torch.no_grad()
def predict(model: RelationModel, split: Scenes, num_predicates: int, hardware: Hardware) -> Iterator[Predictions]:
    """PredCls on every ordered pair of usable boxes. Images of like size share a batch, which saves padding."""
    model.eval()
    split = split.usable()
    by_size = np.argsort(split.box_counts, kind="stable")
    by_size = by_size[split.box_counts[by_size] > 1]
    for run in ragged.runs(batch_cost(split.box_counts[by_size] ** 2, num_predicates), PROBABILITIES_AT_ONCE):
        scenes = split.take(by_size[run])
        pairs = ragged.ordered_pairs(scenes.box_counts)
        with hardware.autocast():
            encoded = model.encode(Batch.of_scenes(scenes, hardware.device))
            chunks = torch.from_numpy(pairs).to(hardware.device).split(PAIRS_AT_ONCE)
            probabilities = torch.cat([model(encoded, chunk).softmax(dim=1) for chunk in chunks]).cpu().numpy()
        if np.isnan(probabilities[:, 0]).any():
            raise FloatingPointError("The model's logits are not finite. Lower train.lr.")
        certain = np.ones(len(scenes.boxes), np.float32)
        yield Predictions(by_size[run], scenes.box_counts, scenes.boxes, scenes.labels, certain, pairs, probabilities)
