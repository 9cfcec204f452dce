"""A run's hold on its folder, from the first launch until the result is written."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import PLAN, PROGRESS, SUMMARY
from jaxmem.core.storage import (
    create,
    is_partial,
    is_taken,
    make_folder,
    remove_if_empty,
    writing_to,
)
from jaxmem.runs.folder import locked
from jaxmem.runs.journal import FILE_NAME, Journal
from jaxmem.runs.outputs import check_free, in_the_way, remove_leftovers
from jaxmem.runs.plan import Plan, check_same_plan

COMMAND = "the command"  # its entry in a plan


class Progress:
    """The subfolder with an unfinished run's plan and work. Every process makes the same calls."""

    def __init__(self, folder: Path):
        self.folder, self.path = folder, folder / PROGRESS
        self._is_maker = False  # of the plan
        self._is_done = False

    def is_finished(self) -> bool:
        return hosts.on_first((self.folder / SUMMARY).exists)

    def check(self, earlier: Plan, plan: Plan) -> None:
        check_same_plan(earlier, plan, f"{self.folder} already holds a run that differs")

    def check_free(self, command: str | None = None) -> None:
        """Refuses a folder in which the user has anything under a name that the run needs."""

        def check() -> None:
            if self._plan() is None and is_taken(self.path):
                # A launch may have been killed as it wrote its plan, or be writing it now.
                found = list(self.path.glob("*"))
                if not (found and all(map(_is_own, found))):
                    raise in_the_way(self.path)
            check_free(self.folder, command)

        hosts.on_first(check)

    def begin(self, plan: Plan) -> Journal:
        """Claims the folder for this plan, or goes on with it."""
        claimed = hosts.on_first(lambda: self._claim(plan))
        self.check(claimed, plan)
        return Journal(self.path).within(claimed)

    def finish(self, write: Callable[[Path], None]) -> None:
        """`write` must write `summary.json` last."""
        hosts.on_first(lambda: write(self.folder))
        self._is_done = True

    def accept_finished(self, earlier: Plan, plan: Plan) -> None:
        """Checks a finished run. One that was killed as it finished may have left its parts."""
        self.check(earlier, plan)
        self._is_done = True

    def tidy(self) -> None:
        """Leaves nothing of a run that is finished, or of a launch that did no work."""
        if not (self._is_done or self._is_maker):
            return
        found = list(self.path.glob("*"))
        did_nothing = all(path.name == PLAN or is_partial(path) for path in found)
        if self._is_done and (self._is_maker or self._plan() is not None):
            remove_leftovers(self.folder)
        elif not (self._is_maker and did_nothing):
            return
        for path in sorted(filter(_is_own, found), key=lambda path: path.name == PLAN):
            path.unlink(missing_ok=True)
        remove_if_empty(self.path)

    def _claim(self, plan: Plan) -> Plan:
        if (claimed := self._plan()) is not None:
            return claimed
        with writing_to(self.folder), contextlib.suppress(FileExistsError):
            make_folder(self.path)
            try:
                create(self.path / PLAN, json.dumps(plan, indent=2).encode())
            finally:
                remove_if_empty(self.path)
            self._is_maker = True
        if (claimed := self._plan()) is None:
            raise in_the_way(self.path)
        return claimed

    def _plan(self) -> Plan | None:
        if not is_taken(file := self.path / PLAN):
            return None
        with contextlib.suppress(ValueError):
            if isinstance(plan := json.loads(file.read_bytes()), dict) and COMMAND in plan:
                return plan
        raise JaxmemError(f"{file} is damaged, or is not jaxmem's; choose another folder")


def _is_own(path: Path) -> bool:
    return path.name == PLAN or is_partial(path) or bool(FILE_NAME.fullmatch(path.name))


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[Progress]:
    """Keeps other launches out, so that a clash shows before the work rather than after."""
    progress = Progress(folder)
    with contextlib.ExitStack() as stack:
        if not progress.is_finished():
            hosts.on_first(lambda: stack.enter_context(locked(folder)))
            progress.check_free()
        try:
            yield progress
        finally:
            if hosts.is_first():
                with contextlib.suppress(OSError, JaxmemError):
                    progress.tidy()
