"""A run's hold on its folder, from the first launch until the result is written."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxmem import hosts
from jaxmem.errors import JaxmemError
from jaxmem.run_files import PLAN, PROGRESS, REPORT, SCORES, SUMMARY
from jaxmem.runs.folder import check_unused, locked, writing_to
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Plan, check_same_plan
from jaxmem.storage import create, make_folder, remove_tree


class Progress:
    """The subfolder with an unfinished run's plan and work. Every process makes the same calls."""

    def __init__(self, folder: Path):
        self.folder, self.path = folder, folder / PROGRESS
        self._is_maker = False  # of the plan
        self._has_begun = False

    def is_finished(self) -> bool:
        return hosts.on_first((self.folder / SUMMARY).exists)

    def check(self, earlier: Plan, plan: Plan) -> None:
        check_same_plan(earlier, plan, f"{self.folder} already holds a run that differs")

    def begin(self, plan: Plan) -> Journal:
        """Claims the folder for this plan, or goes on with it."""
        claimed = hosts.on_first(lambda: self._claim(plan))
        self.check(claimed, plan)
        self._has_begun = True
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
            if any(self.path.glob("[!.]*")) and not file.exists():
                raise JaxmemError(f"{self.path} is in the way; choose another folder")
            with writing_to(self.folder), contextlib.suppress(FileExistsError):
                make_folder(self.path)
                create(file, json.dumps(plan, indent=2).encode())
                self._is_maker = True
        try:
            return json.loads(file.read_bytes())
        except ValueError as error:
            raise JaxmemError(f"{file} is damaged; choose another folder") from error

    def _clear(self) -> None:
        if self.path.exists():
            remove_tree(self.path)
        for stray in self.folder.glob(".*.partial"):
            stray.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Leaves nothing of a launch that did no work, or that another beat to the end."""
        if not self._has_begun:
            return
        names = {path.name for path in self.path.glob("*")}
        published = {name for name in (SCORES, REPORT, SUMMARY) if (self.folder / name).exists()}
        if SUMMARY in published or (self._is_maker and names == {PLAN} and not published):
            self._clear()

    def accept_finished(self, earlier: Plan, plan: Plan) -> None:
        """Checks a finished run. One that was killed as it finished may have left its parts."""
        self.check(earlier, plan)
        self._has_begun |= hosts.is_first() and (self.path / PLAN).exists()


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
                    progress.tidy()
