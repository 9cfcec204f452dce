"""A cache for what is as large as a document, so that a library's memory does not grow."""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

HELD = 8  # instances


class _Recent(functools.cached_property):
    """A cached property that only the last few instances to compute it keep."""

    def __init__(self, function: Callable[[Any], Any]):
        super().__init__(function)
        self._holders: collections.deque[weakref.ref] = collections.deque()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if len(self._holders) >= HELD and (oldest := self._holders.popleft()()) is not None:
            vars(oldest).pop(self.attrname, None)
        self._holders.append(weakref.ref(instance))
        return super().__get__(instance, owner)


if TYPE_CHECKING:  # type checkers know only the original as a property
    from functools import cached_property as recent
else:
    recent = _Recent

__all__ = ["HELD", "recent"]
