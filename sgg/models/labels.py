"""From object logits to labels."""

import numpy as np
import torch
from torch import Tensor

from sgg import ragged
from sgg.boxes import iou
from sgg.data.batch import Batch

LATE_NMS = 0.5


def best_foreground(logits: Tensor) -> Tensor:
    return logits[:, 1:].argmax(dim=1) + 1


def final_labels(logits: Tensor, batch: Batch) -> Tensor:
    """The best foreground class of each object, after late NMS when SGDet is evaluated."""
    if batch.class_boxes is None:
        return best_foreground(logits)
    scores, boxes = logits.detach().float().softmax(dim=1).cpu().numpy(), batch.class_boxes.cpu().numpy()
    cuts = ragged.offsets_of(batch.counts)[1:-1]
    labels = map(late_nms, np.split(scores[:, 1:], cuts), np.split(boxes[:, 1:], cuts))
    return torch.from_numpy(np.concatenate(list(labels)) + 1).to(logits.device)


def late_nms(scores: np.ndarray, class_boxes: np.ndarray) -> np.ndarray:
    """For one image's scores [n, C] and boxes [n, C, 4]: each box's class, counted from 0. No box is removed.

    Boxes are labelled in order of confidence, and a label is then closed to the boxes that overlap its box.
    """
    scores, classes = scores.copy(), np.zeros(len(scores), np.int64)
    for _ in range(len(scores)):
        box, chosen = np.divmod(scores.argmax(), scores.shape[1])
        classes[box] = chosen
        overlapping = iou(class_boxes[box, chosen], class_boxes[:, chosen]) >= LATE_NMS
        scores[overlapping, chosen] = np.minimum(scores[overlapping, chosen], 0)
        scores[box] = -1
    return classes
