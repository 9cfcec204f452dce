"""A run's hold on its folder, from the first launch until the result is written."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmem import hosts
from jaxmem.errors import JaxmemError
from jaxmem.runs.folder import PLAN, PROGRESS, SUMMARY, check_unused, locked, writing_to
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Plan, check_same_plan
from jaxmem.storage import create, remove_tree


class Progress:
    """The subfolder with an unfinished run's plan and work. Every process makes the same calls."""

    def __init__(self, folder: Path):
        self.folder, self.path = folder, folder / PROGRESS

    def is_finished(self) -> bool:
        return hosts.on_first((self.folder / SUMMARY).exists)

    def check(self, earlier: Plan, plan: Plan) -> None:
        check_same_plan(earlier, plan, f"{self.folder} already holds a run that differs")

    def begin(self, plan: Plan) -> Journal:
        """Claims the folder for this plan, or goes on with it."""
        claimed = hosts.on_first(lambda: self._claim(plan))
        self.check(claimed, plan)
        return Journal(self.path).within(claimed)

    def finish(self, write: Callable[[Path], None]) -> None:
        """`write` must write `summary.json` last."""

        def finish() -> None:
            write(self.folder)
            self._clear()

        hosts.on_first(finish)

    def _claim(self, plan: Plan) -> Plan:
        file = self.path / PLAN
        if not file.exists():
            check_unused(self.folder, besides=PROGRESS)
            with writing_to(self.folder), contextlib.suppress(FileExistsError):
                self.path.mkdir(parents=True, exist_ok=True)
                create(file, json.dumps(plan, indent=2).encode())
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise JaxmemError(f"{file} is damaged; delete it to go on") from error

    def _clear(self) -> None:
        if self.path.exists():
            remove_tree(self.path)
        for stray in self.folder.glob(".*.partial"):
            stray.unlink(missing_ok=True)

    def _tidy(self) -> None:
        """Leaves nothing of a launch that did no work, or of one killed just as it finished."""
        names = {path.name for path in self.path.glob("*")}
        if names and (names == {PLAN} or (self.folder / SUMMARY).exists()):
            self._clear()


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[Progress]:
    """Keeps other launches out, so that a clash shows before the work rather than after."""
    progress = Progress(folder)
    with contextlib.ExitStack() as stack:
        if not progress.is_finished():
            hosts.on_first(lambda: stack.enter_context(locked(folder)))
        try:
            yield progress
        finally:
            if hosts.is_first():
                with contextlib.suppress(OSError):
                    progress._tidy()
