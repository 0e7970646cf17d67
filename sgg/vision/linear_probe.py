"""A linear probe on frozen features, which gives object logits where no detector knows the dataset's classes."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, one_hot

from sgg import CORE_VERSION
from sgg.io.tensor_files import load_tensors, save_tensors
from sgg.vision.feature_cache import CacheReader, CacheSpec

MOST_IMAGES = 20_000
EPOCHS, BATCH, FEWEST_STEPS, MOST_STEPS = 20, 256, 300, 5000
STEP_SIZE = 0.1  # of the logits: the learning rate is this over the square root of the width
PRIOR = 0.05  # the L2 penalty is this x width / boxes
SURE = 0.99  # the most belief that goes to a detector's score or label


class Probe(NamedTuple):
    weight: Tensor  # [C, width]
    bias: Tensor  # [C]

    @classmethod
    def of(cls, spec: CacheSpec, out: Path) -> Self:
        """Fitted once on the training split's ground-truth boxes, and kept beside their views."""
        file = spec.folder(out) / f"probe-{CORE_VERSION}-{len(spec.dataset.classes)}.safetensors"
        with FileLock(file.with_name(".probe.lock")):
            if not file.exists():
                scenes = spec.dataset.train.usable()
                images = np.sort(np.random.default_rng(0).permutation(len(scenes))[:MOST_IMAGES])
                features = torch.from_numpy(CacheReader(spec, out).read(images)["appearance"])
                labels = torch.from_numpy(scenes.take(images).labels)
                save_tensors(file, cls.fit(features, labels, len(spec.dataset.classes) - 1)._asdict(), {})
        return cls(**load_tensors(file)[0])

    @classmethod
    @torch.enable_grad()
    def fit(cls, features: Tensor, labels: Tensor, num_classes: int) -> Self:
        """Logistic regression on standardised features, by Adam."""
        count, width = features.shape
        random = torch.Generator().manual_seed(0)
        deviation, mean = torch.std_mean(
            features[torch.randperm(count, generator=random)[:10_000]].float(), 0, correction=0
        )
        deviation = deviation + 0.01 * deviation.mean() + 1e-6
        weight = torch.zeros(num_classes, width, requires_grad=True)
        bias = (torch.bincount(labels - 1, minlength=num_classes) + 0.1).log().requires_grad_()
        steps = min(max(EPOCHS * count // BATCH, FEWEST_STEPS), MOST_STEPS)
        groups: list[dict[str, Any]] = [{"params": [weight], "weight_decay": PRIOR * width / count}, {"params": [bias]}]
        optimizer = torch.optim.Adam(groups, STEP_SIZE / width**0.5)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            rows = torch.randint(count, (BATCH,), generator=random)
            optimizer.zero_grad()
            cross_entropy(linear((features[rows] - mean) / deviation, weight, bias), labels[rows] - 1).backward()
            optimizer.step()
            schedule.step()
        scaled = weight.detach() / deviation
        return cls(scaled, bias.detach() - scaled @ mean)

    def logits(self, view: dict[str, np.ndarray]) -> np.ndarray:
        """[n, C + 1] log-probabilities. A detector's score is the chance of foreground, and its label wins."""
        classes = linear(torch.from_numpy(view["appearance"]).float(), self.weight, self.bias).float().softmax(dim=1)
        scores = torch.from_numpy(view.get("scores", np.ones(len(classes), np.float32))).clamp(max=SURE)[:, None]
        if "labels" in view:
            told = SURE * one_hot(torch.from_numpy(view["labels"]), classes.shape[1] + 1)[:, 1:]
            classes = told + (1 - told.sum(dim=1, keepdim=True)) * classes
        return torch.cat([1 - scores, scores * classes], dim=1).clamp(min=1e-12).log().numpy()
