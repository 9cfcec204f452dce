"""What `out` means to a command that scores: go on with that run, or return it if it is whole."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TypeVar

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.storage import locate
from jaxmem.results.opening import RunResult, open_run
from jaxmem.results.scores import Scores
from jaxmem.runs.journal import Journal
from jaxmem.runs.plan import Plan, Subject, check_hosts_agree, plan_of
from jaxmem.runs.progress import COMMAND, Progress, holding
from jaxmem.text.lists import CANDIDATE

Result = TypeVar("Result", bound=RunResult)


class Launch:
    """One attempt at a run. Call `begin`, score through `journal`, and `save`."""

    def __init__(self, progress: Progress | None):
        self._progress, self.journal = progress, Journal()
        self._plan: Plan = {}

    def begin(self, plan: Plan) -> Any:
        """The result, if the folder already holds it. Refuses a folder with another plan."""
        check_hosts_agree(plan)
        self._plan = plan
        if (finished := self._finished()) is None and self._progress:
            self.journal = self._progress.begin(plan)
            self._progress.check_free(plan[COMMAND])
        return finished

    def save(self, result: Result) -> Result:
        # Object storage has no locks, so another launch may get there first, even at the last.
        if self._progress and self._finished() is None:
            try:
                self._progress.finish(result.write)
            except JaxmemError:
                if self._finished() is None:
                    raise
        return result

    def _finished(self) -> RunResult | None:
        if (progress := self._progress) is None or not progress.is_finished():
            return None
        run = hosts.on_first(lambda: open_run(progress.folder))
        progress.accept_finished(_plan_of(run), self._plan)
        return run


@contextlib.contextmanager
def resuming(out: str | os.PathLike | None) -> Iterator[Launch]:
    with contextlib.nullcontext() if out is None else holding(locate(out)) as progress:
        yield Launch(progress)


def _plan_of(run: RunResult) -> Plan:
    if isinstance(run, Scores):
        return plan_of(run.command, [Subject(CANDIDATE, run.provenance)])
    subjects = [Subject(g.role, g.scores.provenance, g.exclusions) for g in run.groups]
    return plan_of(run.command, subjects, getattr(run, "pairs", None))
