"""Linear layers: on inputs side by side, most of which may be frozen appearances, and for the final logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

Parts = Sequence[Tensor]  # each [N, its width]


def linear_on(parts: Parts, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` on the joined parts, without the third of its cost that would go into the frozen parts' gradient."""
    joined, widths = torch.cat(list(parts), dim=1), [part.shape[1] for part in parts]
    learning = sum(width for part, width in zip(parts, widths, strict=True) if part.requires_grad)
    if not joined.requires_grad or 3 * learning > sum(widths):
        return linear(joined, weight, bias)
    outputs = linear(joined.detach(), weight, bias)
    for part, columns in zip(parts, weight.detach().split(widths, dim=1), strict=True):
        if part.requires_grad:
            outputs = outputs + linear(part - part.detach(), columns)  # zero, but with that part's gradient
    return outputs


def rows_of(parts: Parts, rows: Tensor) -> list[Tensor]:
    return [part.index_select(0, rows) for part in parts]


class Classifier(nn.Linear):
    """Always in float32. In bfloat16 logits move in steps of up to 1/16, and the classes that they rank would tie."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())
