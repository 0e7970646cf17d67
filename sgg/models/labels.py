"""From object logits to labels."""

import numpy as np
import torch
from torch import Tensor

from sgg.data.batch import Batch
from sgg.ops import ragged
from sgg.ops.boxes import iou

LATE_NMS = 0.5


def best_foreground(logits: Tensor) -> Tensor:
    return logits[:, 1:].argmax(dim=1) + 1


def final_labels(logits: Tensor, batch: Batch) -> Tensor:
    """The best foreground class of each object, after late NMS when SGDet is evaluated."""
    if batch.class_boxes is None:
        return best_foreground(logits)
    scores, boxes = logits.detach().float().softmax(dim=1).cpu().numpy(), batch.class_boxes.cpu().numpy()
    return torch.from_numpy(late_nms(scores[:, 1:], boxes[:, 1:], batch.counts) + 1).to(logits.device)


def late_nms(scores: np.ndarray, class_boxes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For scores [N, C] and boxes [N, C, 4]: each box's class, counted from 0. No box is removed.

    An image's boxes are labelled in order of confidence, and a label is then closed to the boxes that overlap its box.
    """
    present = np.arange(counts.max()) < counts[:, None]
    rows = (ragged.offsets_of(counts)[:-1, None] + np.arange(counts.max())) * present
    scores, classes = np.where(present[..., None], scores[rows], -1), np.zeros(len(scores), np.int64)
    for turn in range(counts.max()):
        images = np.flatnonzero(counts > turn)
        box, chosen = np.divmod(scores.reshape(len(counts), -1).argmax(axis=1)[images], scores.shape[2])
        classes[rows[images, box]] = chosen
        overlap = iou(class_boxes[rows[images, box], chosen][:, None], class_boxes[rows[images], chosen[:, None]])
        rivals = scores[images, :, chosen]
        scores[images, :, chosen] = np.where(overlap >= LATE_NMS, np.minimum(rivals, 0), rivals)
        scores[images, box] = -1
    return classes
