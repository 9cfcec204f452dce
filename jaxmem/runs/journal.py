"""The work that an unfinished run has done, as parts that are written once and never changed."""

import contextlib
import functools
import hashlib
import json
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem import hosts
from jaxmem.runs.folder import writing_to
from jaxmem.storage import atomically

Entry = tuple[int, np.ndarray]  # a sequence's index, and what was found for it

SECONDS_BETWEEN_PARTS = 30.0


@dataclass(frozen=True)
class Journal:
    """With no folder, it keeps nothing."""

    folder: Path | None = None
    key: str = ""  # starts the names of its files
    launch: dict[str, Any] = field(default_factory=dict)  # goes into each part that it writes
    earlier_launches: list[dict[str, Any]] = field(default_factory=list)  # of those that it read

    def within(self, *names: object) -> "Journal":
        """The journal of one piece of the work. Whatever decides its results belongs in `names`."""
        described = json.dumps([self.key, *names], default=str, sort_keys=True)
        return replace(self, key=hashlib.sha256(described.encode()).hexdigest()[:24])

    def entries(self) -> Iterator[Entry]:
        """What has been recorded. Launches that overlapped may have left an index twice."""
        if (folder := self.folder) is None:
            return
        for name in hosts.on_first(lambda: self._names("parquet")):
            if (part := hosts.on_first(functools.partial(_read, folder / name))) is None:
                continue
            if (launch := json.loads(part.schema.metadata[b"launch"])) not in self.earlier_launches:
                self.earlier_launches.append(launch)
            for index, dtype, shape, data in zip(*part.to_pydict().values(), strict=True):
                yield index, np.frombuffer(data, dtype).reshape(shape)

    @contextlib.contextmanager
    def recording(self) -> Iterator[Callable[[Entry], None]]:
        """A thread writes, so that neither slow storage nor a long step holds the other up."""
        if self.folder is None or not hosts.is_first():
            yield lambda entry: None
            return
        pending: deque[Entry] = deque()
        ending = threading.Event()

        def keep_writing() -> None:
            ended = False
            while not ended:
                ended = ending.wait(SECONDS_BETWEEN_PARTS)
                self._write([pending.popleft() for _ in range(len(pending))])

        def record(entry: Entry) -> None:
            pending.append(entry)
            if writer.done():
                writer.result()

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(keep_writing)
            try:
                yield record
            finally:
                ending.set()
        writer.result()

    def halvings(self) -> int:
        """How often running out of memory has ended this work, on the host where it did most."""
        return max(hosts.gather(len(self._names("halved")))) if self.folder else 0

    def note_halving(self, count: int) -> None:
        """Any process may call this, since no other may know."""
        if self.folder:
            with writing_to(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                for number in range(count):
                    (self.folder / f"{self.key}-{number}.halved").write_bytes(b"")

    def _names(self, extension: str) -> list[str]:
        assert self.folder
        return sorted(path.name for path in self.folder.glob(f"{self.key}-*.{extension}"))

    def _write(self, entries: list[Entry]) -> None:
        if not (entries and self.folder):
            return
        part = pa.table(
            {
                "index": [int(index) for index, _ in entries],
                "dtype": [value.dtype.str for _, value in entries],
                "shape": [value.shape for _, value in entries],
                "data": pa.array([value.tobytes() for _, value in entries], pa.large_binary()),
            },
            metadata={"launch": json.dumps(self.launch)},
        )
        path = self.folder / f"{self.key}-{uuid.uuid4().hex}.parquet"
        with writing_to(self.folder.parent), atomically(path) as stream:
            pq.write_table(part, stream, compression="zstd", write_page_checksum=True)


def _read(path: Path) -> pa.Table | None:
    """None for a part that was damaged after it was written: its work is simply done again."""
    data = pa.BufferReader(path.read_bytes())
    try:
        return pq.ParquetFile(data, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError):
        return None
