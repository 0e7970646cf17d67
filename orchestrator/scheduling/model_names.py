"""Readable names for finished models: links under models/<experiment>/. A model that has a name never loses it."""

import re
from contextlib import suppress
from pathlib import Path

from orchestrator.scheduling.manifest import Manifest

KEY_DIGITS = 8


def name_models(manifest: Manifest, out: Path, *, take_over: bool) -> list[str]:
    """Name each row's model after its cell, where the file system has links, and say where that name was in use.

    With `take_over` the name goes to the new model, and the earlier one gets its key added. Without, the new one does.
    """
    folder, notices = out / "models" / manifest.name, []
    targets: dict[str, Path] = {}
    for row in manifest.shown_rows():
        if (files := row.files(out)) and files.result.exists():
            name = re.sub(r"[^\w.+=-]", "_", "-".join(map(str, row.cell)))[:180]
            targets[f"{name}-{row.key}" if name in targets else name] = Path("../..", files.model.relative_to(out))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for name, target in targets.items():
            link = folder / name
            if not link.exists():  # or its model was deleted
                _point(link, target)
            elif link.is_symlink() and (earlier := link.readlink()) != target:
                if take_over:
                    _point(kept := _with_key(link, earlier), earlier)
                    _point(link, target)
                    notices.append(f"{link} now names the new model. The earlier one is {kept.name}.")
                else:
                    _point(own := _with_key(link, target), target)
                    notices.append(f"{link} still names the earlier model. The new one is {own.name}.")
    return notices


def _with_key(link: Path, target: Path) -> Path:
    return link.with_name(f"{link.name}@{target.name[:KEY_DIGITS]}")


def _point(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(target, target_is_directory=True)
