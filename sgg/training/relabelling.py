"""Running a trial's relabeller, with the model of another trial as its teacher."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from sgg.config.trial import TrialConfig
from sgg.data.scenes import Scenes
from sgg.errors import InputError
from sgg.inference.predict import LIVE_BATCH_SIZE, PAIRS_AT_ONCE_ON_GPU
from sgg.inference.saved_model import SavedModel
from sgg.io.tensor_files import load_tensors, save_tensors
from sgg.methods.part import Part
from sgg.ops import ragged
from sgg.runtime.device import Hardware
from sgg.runtime.seeding import seeded
from sgg.trial.batch_sources import open_batch_source
from sgg.trial.data import TrialData
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles

IMAGES_AT_ONCE = 64  # without live features


class ModelTeacher:
    """A finished PredCls trial's logits for any pairs of the training split's boxes."""

    def __init__(self, config: TrialConfig, folder: Path, out: Path, hardware: Hardware) -> None:
        self._model = SavedModel.of_folder(folder).model(config).to(hardware.device).eval()
        self._source, self._hardware = open_batch_source(config, "train", out, hardware.device, None), hardware

    @torch.no_grad()
    def __call__(self, pairs: np.ndarray) -> np.ndarray:
        scenes, hardware, pairs = self._source.scenes, self._hardware, np.asarray(pairs)
        _require_pairs(pairs, scenes, "The teacher takes")
        logits = np.zeros((len(pairs), self._model.num_predicates + 1), np.float32)
        owners = scenes.box_images[pairs[:, 0]]
        by_image, (images, counts) = np.argsort(owners, stable=True), np.unique(owners, return_counts=True)
        offsets, at_once = ragged.offsets_of(counts), LIVE_BATCH_SIZE if self._source.live_extractor else IMAGES_AT_ONCE
        for start in range(0, len(images), at_once):
            chosen = images[start : start + at_once]
            batch, rows = self._source.batch(chosen)[0], by_image[offsets[start] : offsets[start + len(chosen)]]
            shifts = ragged.offsets_of(batch.counts)[:-1] - scenes.box_offsets[chosen]
            in_batch = torch.from_numpy(pairs[rows] + shifts.repeat(counts[start : start + at_once])[:, None])
            with hardware.arithmetic():
                on_device = self._source.on_device(batch, hardware.device)
                with hardware.autocast():
                    encoded, chunks = self._model.encode(on_device), in_batch.to(hardware.device)
                    found = [self._model(encoded, chunk) for chunk in chunks.split(PAIRS_AT_ONCE_ON_GPU)]
            logits[rows] = torch.cat(found).cpu().numpy()
        return logits


def new_relations(part: Part, trial: Trial, data: TrialData, files: TrialFiles, hardware: Hardware) -> np.ndarray:
    """[R, 3] what the trial's relabeller gives. It runs once, so that a resumed run has the same relations."""
    if not files.relabelled.exists():
        teacher, scenes = None, data.dataset.train.usable()
        if trial.teacher:
            folder = TrialFiles(files.out, trial.teacher.run_key, trial.teacher.key).folder
            teacher = ModelTeacher(trial.teacher.config, folder, files.out, hardware)
        with seeded(trial.config.seed):
            relabeller = part.build(data.counts, trial.config.train.steps)
            relations = np.asarray(relabeller.relabel(deepcopy(scenes), teacher))
        name, highest = trial.config.relabel, len(data.dataset.predicates) - 1
        if relations.ndim != 2 or relations.shape[1] != 3 or not len(relations):
            raise InputError(f"{name} must give at least one relation, in an array [R, 3], not {relations.shape}.")
        _require_pairs(relations[:, :2], scenes, f"{name} must give")
        if not 1 <= relations[:, 2].min() <= relations[:, 2].max() <= highest:
            raise InputError(f"{name} must give predicates from 1 to {highest}. To drop a relation, leave it out.")
        save_tensors(files.relabelled, {"relations": torch.from_numpy(relations.astype(np.int64))}, {})
    return load_tensors(files.relabelled)[0]["relations"].numpy()


def _require_pairs(pairs: np.ndarray, scenes: Scenes, who: str) -> None:
    are_rows = (
        pairs.shape[1:] == (2,) and pairs.dtype.kind in "iu" and ((pairs >= 0) & (pairs < len(scenes.boxes))).all()
    )
    if not are_rows or np.diff(scenes.box_images[pairs]).any():
        raise InputError(f"{who} pairs of boxes of one image, as whole numbers that are rows of scenes.boxes.")
