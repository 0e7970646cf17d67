"""An experiment's table of contents in its output folder: which stored trial and search stands for each cell."""

import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from orchestrator.planning.config import Cell, Swept
from orchestrator.scheduling.search import search_file
from sgg.errors import InputError
from sgg.io.files import read_json, read_record, write_record
from sgg.trial.outputs import Status, TrialFiles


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
    plain_key: str | None = None  # with a decision rule: the trial that scores the same weights without it

    def files(self, out: Path) -> TrialFiles | None:
        return TrialFiles(out, self.run_key, self.key) if self.run_key and self.key else None

    def is_done(self, out: Path) -> bool:
        """Whether the trial is done, and so is the scoring of its weights under the plain rule."""
        return self.status(out) == "done" and replace(self, key=self.plain_key or self.key).status(out) == "done"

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
        if not _is_manifest(_file(out, name)):
            raise InputError(
                f"{_file(out, name)} is in the place of this experiment's record. Move it, or give another --out."
            )
        record = read_record(_file(out, name))
        rows = [
            Row(**row | {"cell": Cell(*row["cell"]), "swept": row["swept"] and Swept(*row["swept"])})
            for row in record["rows"]
        ]
        searches = [SearchRow(**row | {"cell": Cell(*row["cell"])}) for row in record["searches"]]
        return cls(name, rows, searches, record["id"])

    @classmethod
    def all_in(cls, out: Path) -> list[Self]:
        names = sorted(path.stem for path in (out / "experiments").glob("*.json") if _is_manifest(path))
        if not names:
            raise InputError(f"{out} holds no experiment. Give the folder that 'sgg run' had as --out.")
        return [cls.open(out, name) for name in names]

    def save(self, out: Path) -> None:
        write_record(_file(out, self.name), asdict(self))

    def shown_rows(self) -> list[Row]:
        """The rows to report. A decision rule's weights also get a row under the plain rule, if no row has them."""
        rows, shown = [], {(*row.cell[:3], row.key) for row in self.rows}
        for row in self.rows:
            if row.plain_key and (place := (*row.cell[:3], row.plain_key)) not in shown:
                shown.add(place)
                cell = row.cell._replace(method=f"{row.cell.method} (plain rule)")
                rows.append(Row(cell, row.identity, [], run_key=row.run_key, key=row.plain_key))
            rows.append(row)
        return rows


def _is_manifest(path: Path) -> bool:
    """The folder may hold a user's own files too. One of ours that is damaged counts, so that it is reported."""
    try:
        record = read_json(path)
    except InputError:
        return path.is_file() and path.read_bytes().startswith(b'{"format":')
    return isinstance(record, dict) and {"format", "rows", "searches", "id"} <= record.keys()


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
