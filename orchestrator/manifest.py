"""An experiment's table of contents in its output folder: which stored trial and search stands for each cell."""

import re
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from orchestrator.schema import FILE_NAME
from orchestrator.search import search_file
from orchestrator.structure import Cell, Swept
from sgg.errors import InputError
from sgg.files import read_record, write_record
from sgg.store import Status, TrialFiles


@dataclass
class Row:
    cell: Cell
    identity: str  # of all that was planned for the cell, its searches included
    searches: list[str]
    searched: dict[str, Any] = field(default_factory=dict)  # the winning values
    run_key: str | None = None  # no keys: it waits for a search, or `error` says why it cannot run
    key: str | None = None
    error: str | None = None
    swept: Swept | None = None

    def files(self, out: Path) -> TrialFiles | None:
        return TrialFiles(out, self.run_key, self.key) if self.run_key and self.key else None

    def status(self, out: Path) -> Status:
        files = self.files(out)
        return files.status() if files else "failed" if self.error else "pending"


@dataclass
class SearchRow:
    cell: Cell
    name: str
    key: str

    def __str__(self) -> str:
        return f"search {self.name} on {self.cell}"

    def record(self, out: Path) -> dict[str, Any]:
        return read_record(search_file(out, self.key))


@dataclass
class Manifest:
    name: str
    rows: list[Row] = field(default_factory=list)
    searches: list[SearchRow] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # tells folders apart on a shared MLflow server

    @classmethod
    def open(cls, out: Path, name: str) -> Self:
        """The stored manifest, or an empty one."""
        if not _file(out, name).exists():
            return cls(name)
        record = read_record(_file(out, name))
        rows = [
            Row(**row | {"cell": Cell(*row["cell"]), "swept": row.get("swept") and Swept(*row["swept"])})
            for row in record["rows"]
        ]
        searches = [SearchRow(**row | {"cell": Cell(*row["cell"])}) for row in record["searches"]]
        return cls(name, rows, searches, record["id"])

    @classmethod
    def all_in(cls, out: Path) -> list[Self]:
        records = (out / "experiments").glob("*.json")
        names = sorted(path.stem for path in records if path.name != FILE_NAME)  # `sgg init` may have written here too
        if not names:
            raise InputError(f"{out} holds no experiment. Give the folder that 'sgg run' had as --out.")
        return [cls.open(out, name) for name in names]

    def save(self, out: Path) -> None:
        write_record(_file(out, self.name), asdict(self))

    def link_models(self, out: Path) -> None:
        """Give each finished trial's model a readable name under models/, where the file system has links."""
        folder, targets = out / "models" / self.name, {}
        for row in self.rows:
            if (files := row.files(out)) and files.result.exists():
                name = re.sub(r"[^\w.+=-]", "_", "-".join(map(str, row.cell)))[:180]
                targets[f"{name}-{row.key}" if name in targets else name] = Path("../..", files.model.relative_to(out))
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            for link in filter(Path.is_symlink, list(folder.iterdir())):
                if link.readlink() != targets.get(link.name) and link.readlink().is_relative_to("../../trials"):
                    link.unlink()
            for name, target in targets.items():
                if not (folder / name).exists():
                    (folder / name).symlink_to(target, target_is_directory=True)


def driver_lock(out: Path) -> FileLock:
    return FileLock(out / ".driver.lock")


def is_driven(out: Path) -> bool:
    try:
        with driver_lock(out).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _file(out: Path, name: str) -> Path:
    return out / "experiments" / f"{name}.json"
