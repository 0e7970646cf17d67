"""The settings of the frozen vision models. This module imports no torch."""

from pathlib import Path
from typing import Any

from pydantic import Field

from sgg.data.scenes import MOST_BOXES
from sgg.io.files import fingerprint
from sgg.utils.settings import Settings

LOCAL = "local-dir:"  # how timm names a model in a folder


class VisionConfig(Settings):
    """Either `detector`, or `backbone` with, for SGDet, `detections` or `hf_detector`."""

    detector: Path | None = None  # a Faster R-CNN checkpoint in the reference's layout
    backbone: str | None = None  # a timm model
    pretrained: bool = True
    detections: Path | None = None  # a COCO results file
    detection_gaps: bool = False  # whether that file may lack images, or have others
    hf_detector: str | None = None
    box_labels: bool = False  # whether those two know this dataset's classes
    image_size: int = Field(600, ge=32, le=4000)
    max_detections: int = Field(80, gt=0, le=MOST_BOXES)
    flip: bool | None = None  # left out: only for the published datasets, whose protocol has it
    half: bool = True  # whether, with live features, the frozen network computes in float16 on a GPU

    @property
    def extractor_name(self) -> str:
        if self.detector:
            return f"detector {self.detector.name}"
        return f"{self.backbone}{'' if self.pretrained else ' with random weights'}"

    def used(self, detected: bool) -> dict[str, Any]:
        """What shapes the views, apart from the content of files."""
        names = {"image_size", "flip", *(("max_detections",) if detected else ())}
        if self.backbone:
            names |= {"backbone", "pretrained", *(("hf_detector", "box_labels") if detected else ())}
        used = self.model_dump(include=names - ({"hf_detector"} if self._hf_files() else set()))
        return used | ({"backbone": LOCAL} if self.backbone_files() else {})

    def files(self, detected: bool) -> list[Path]:
        return [*filter(None, [self.detector]), *self.backbone_files(), *self._box_files(detected)]

    def fingerprints(self, detected: bool) -> dict[str, str]:
        files = {"detector": list(filter(None, [self.detector])), "backbone": self.backbone_files()}
        files["boxes"] = self._box_files(detected)
        return {name: fingerprint(*paths) for name, paths in files.items() if paths}

    def backbone_files(self) -> list[Path]:
        """The files of a timm model that is given as a folder."""
        name = self.backbone or ""
        return _files_in(name.removeprefix(LOCAL)) if name.startswith(LOCAL) else []

    def _box_files(self, detected: bool) -> list[Path]:
        return [*filter(None, [self.detections]), *self._hf_files()] if detected else []

    def _hf_files(self) -> list[Path]:
        """The files of a Hugging Face detector that is given as a folder."""
        return _files_in(self.hf_detector) if self.hf_detector else []


def _files_in(folder: str) -> list[Path]:
    return sorted(filter(Path.is_file, Path(folder).glob("*")))
