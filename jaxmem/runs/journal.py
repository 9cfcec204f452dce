"""The work that an unfinished run has done, as parts that are written once and never changed."""

import contextlib
import functools
import hashlib
import io
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmem.core import hosts
from jaxmem.core.provenance import Launch
from jaxmem.core.storage import atomically, make_folder, writing_to

Entry = tuple[int, np.ndarray]  # a sequence's index, and what was found for it

SECONDS_BETWEEN_PARTS = 30.0
FILE_NAME = re.compile(r"[0-9a-f]{24}-([0-9a-f]{24}\.parquet|\d+\.halved)")


@dataclass(frozen=True)
class Journal:
    """With no folder, it keeps nothing."""

    folder: Path | None = None
    key: str = ""  # starts the names of its files
    launch: Launch = field(default_factory=Launch)  # goes into each part that it writes
    earlier_launches: list[Launch] = field(default_factory=list)  # of those that it read

    def within(self, *names: object) -> "Journal":
        """The journal of one piece of the work. Whatever decides its results belongs in `names`."""
        return replace(self, key=_digest([self.key, *names]))

    def entries(self) -> Iterator[Entry]:
        """What has been recorded. Launches that overlapped may have left an index twice."""
        if (folder := self.folder) is None:
            return
        pattern = f"{self.key}-*.parquet"
        for name in hosts.on_first(lambda: sorted(path.name for path in folder.glob(pattern))):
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

    def halvings(self, scope: str) -> int:
        """How often a lack of memory has ended such work in this run, on any host."""
        noted = len(list(self.folder.glob(f"{_digest(scope)}-*.halved"))) if self.folder else 0
        return max(hosts.gather(noted, "halvings"))

    def note_halvings(self, scope: str, count: int) -> None:
        """Any process may call this, since no other may know."""
        if self.folder:
            with writing_to(self.folder):
                make_folder(self.folder)
                for number in range(count):
                    (self.folder / f"{_digest(scope)}-{number}.halved").write_bytes(b"")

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
        pq.write_table(part, data := io.BytesIO(), compression="zstd")
        path = self.folder / f"{self.key}-{_checksum(data.getvalue())}.parquet"
        with writing_to(self.folder.parent), atomically(path) as stream:
            stream.write(data.getvalue())


def _digest(value: Any) -> str:
    return _checksum(json.dumps(value, default=str, sort_keys=True).encode())


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _read(path: Path) -> pa.Table | None:
    """None for a part that was damaged after it was written: its work is simply done again."""
    data = path.read_bytes()
    return pq.ParquetFile(io.BytesIO(data)).read() if path.stem.endswith(_checksum(data)) else None
