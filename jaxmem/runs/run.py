"""A run's life, under every command: lock, plan, resume and publish."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import PLAN, PROGRESS, SUMMARY
from jaxmem.core.storage import (
    create,
    is_partial,
    is_taken,
    locate,
    make_folder,
    remove_if_empty,
    writing_to,
)
from jaxmem.runs.folder import locked, read_summary
from jaxmem.runs.journal import FILE_NAME, Journal
from jaxmem.runs.outputs import check_free, in_the_way, remove_leftovers
from jaxmem.runs.plan import COMMAND, Plan, Request, check_hosts_agree, check_same_plan, planned


class Publishable(Protocol):
    def write(self, path: Path) -> None:
        """Writes `summary.json` last."""


Product = TypeVar("Product", bound=Publishable)
Work = Callable[[Journal], Product]


@contextlib.contextmanager
def running(out: str | os.PathLike | None) -> Iterator["Run"]:
    """Keeps other launches out of the folder, so that a clash shows before the work."""
    if out is None:
        yield Run()
        return
    run = StoredRun(locate(out))
    with contextlib.ExitStack() as stack:
        if not run.is_finished():
            hosts.on_first(lambda: stack.enter_context(locked(run.folder)))
            hosts.on_first(run.check_free)
        try:
            yield run
        finally:
            if hosts.is_first():
                with contextlib.suppress(OSError, JaxmemError):
                    run.tidy()


class Run:
    """A run with no folder. Every process makes the same calls."""

    def complete(
        self, request: Request, work: Work[Product], reopen: Callable[[Path], Product]
    ) -> Product:
        """The result of the request: from `work`, or from `reopen` if it is stored already."""
        check_hosts_agree(request.plan())
        return work(Journal())

    def begun_with(self, option: str) -> Any:
        """The value that an earlier launch into the folder gave to an option, or None."""
        return None


class StoredRun(Run):
    """Until it is finished, its plan and its work so far are in the subfolder `progress`."""

    def __init__(self, folder: Path):
        self.folder, self.progress = folder, folder / PROGRESS
        self._is_maker = False  # of the plan
        self._is_done = False

    def complete(
        self, request: Request, work: Work[Product], reopen: Callable[[Path], Product]
    ) -> Product:
        check_hosts_agree(plan := request.plan())
        if self.is_finished():
            return self._reopened(request, plan, reopen)
        claimed = hosts.on_first(lambda: self._claim(plan))
        self._check(claimed, plan)
        hosts.on_first(lambda: self.check_free(request.command))
        result = work(Journal(self.progress).within(claimed))

        # Object storage has no locks, so another launch may get there first, even at the last.
        try:
            if not self.is_finished():
                hosts.on_first(lambda: result.write(self.folder))
                self._is_done = True
                return result
        except JaxmemError:
            if not self.is_finished():
                raise
        return self._reopened(request, plan, reopen)

    def begun_with(self, option: str) -> Any:
        def read() -> Any:
            if not (self.folder / SUMMARY).exists():
                return planned(self._plan() or {}, option)
            return read_summary(self.folder).get("provenance", {}).get("settings", {}).get(option)

        return hosts.on_first(read)

    def is_finished(self) -> bool:
        return hosts.on_first((self.folder / SUMMARY).exists)

    def check_free(self, command: str | None = None) -> None:
        """Refuses a folder in which the user has anything under a name that the run needs."""
        if self._plan() is None and is_taken(self.progress):
            # A launch may have been killed as it wrote its plan, or be writing it now.
            found = list(self.progress.glob("*"))
            if not (found and all(map(_is_own, found))):
                raise in_the_way(self.progress)
        check_free(self.folder, command)

    def tidy(self) -> None:
        """Leaves nothing of a run that is finished, or of a launch that did no work."""
        if not (self._is_done or self._is_maker):
            return
        found = list(self.progress.glob("*"))
        did_nothing = all(path.name == PLAN or is_partial(path) for path in found)
        if self._is_done and (self._is_maker or self._plan() is not None):
            remove_leftovers(self.folder)
        elif not (self._is_maker and did_nothing):
            return
        for path in sorted(filter(_is_own, found), key=lambda path: path.name == PLAN):
            path.unlink(missing_ok=True)
        remove_if_empty(self.progress)

    def _reopened(self, request: Request, plan: Plan, reopen: Callable[[Path], Product]) -> Product:
        summary = hosts.on_first(lambda: read_summary(self.folder))
        self._check({COMMAND: summary["command"]}, plan)
        self._check(request.as_stored(summary).plan(), plan)
        result = hosts.on_first(lambda: reopen(self.folder))
        self._is_done = True  # one that was killed as it finished may have left its parts
        return result

    def _check(self, earlier: Plan, plan: Plan) -> None:
        check_same_plan(earlier, plan, f"{self.folder} already holds a run that differs")

    def _claim(self, plan: Plan) -> Plan:
        if (claimed := self._plan()) is not None:
            return claimed
        with writing_to(self.folder), contextlib.suppress(FileExistsError):
            make_folder(self.progress)
            try:
                create(self.progress / PLAN, json.dumps(plan, indent=2).encode())
            finally:
                remove_if_empty(self.progress)
            self._is_maker = True
        if (claimed := self._plan()) is None:
            raise in_the_way(self.progress)
        return claimed

    def _plan(self) -> Plan | None:
        if not is_taken(file := self.progress / PLAN):
            return None
        with contextlib.suppress(ValueError):
            if isinstance(plan := json.loads(file.read_bytes()), dict) and COMMAND in plan:
                return plan
        raise JaxmemError(f"{file} is damaged, or is not jaxmem's; choose another folder")


def _is_own(path: Path) -> bool:
    return path.name == PLAN or is_partial(path) or bool(FILE_NAME.fullmatch(path.name))
