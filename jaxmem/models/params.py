"""Matches the arrays of a training step to a model's own, by their names."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxmem.core.errors import JaxmemError
from jaxmem.models.edits import check_alive
from jaxmem.models.forward import Forward

_Leaf = tuple[str, Any, nnx.Variable | None]  # its name, its value, and any variable that holds it
_NUMBER = int | float | np.number


class Unbound(NamedTuple):
    """A model apart from the values of its weights."""

    present: Callable[[], Any]  # its own params, as they are now
    forward: Callable[[list[Any]], Forward]  # with these arrays in place of theirs, in that order


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def arrays_of(params: Any) -> list[Any]:
    return list(filter(is_array, jax.tree.leaves(params)))


class ParamNames:
    """The names and shapes of a model's arrays. It holds no array.

    A name is a path such as `blocks.0.mlp.up.weight`. So an NNX module, its state, nested
    dictionaries and a flat one all name an array alike.
    """

    def __init__(self, params: Any):
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._first: dict[str, str] = {}  # a state has a shared variable under one of its names
        self._untrained: set[str] = set()  # what a state of only `nnx.Param` leaves out
        self._numbers = {name: x for name, x, _ in _leaves(params) if isinstance(x, _NUMBER)}
        firsts: dict[int, str] = {}
        for name, array, variable in _named(params):
            if name in self._shapes:
                raise JaxmemError(f"two of the params have the path {name}; rename one")
            self._shapes[name] = array.shape
            is_shareable = variable is not None and variable.get_raw_value() is array
            self._first[name] = firsts.setdefault(id(variable), name) if is_shareable else name
            if isinstance(params, nnx.Module) and not isinstance(variable, nnx.Param):
                self._untrained.add(name)

    def arrays(self, params: Any, present: Any) -> list[Any]:
        """Those of `params`, in the model's order. Untrained ones may come from `present`."""
        given = {name: array for name, array, _ in _named(params)}
        if any(isinstance(array, jax.core.Tracer) for array in given.values()):
            raise JaxmemError("the params are being traced; call the probe outside of jit")
        self._check_numbers(params)
        shared = {self._first[name]: given[name] for name in self._first if name in given}
        found = {name: shared[first] for name, first in self._first.items() if first in shared}
        if missing := self._untrained - found.keys():
            found |= {name: array for name, array, _ in _named(present) if name in missing}
        found |= given
        check_names(self._shapes, found, "the params do not fit the model")
        for name, shape in self._shapes.items():
            if found[name].shape != shape:
                raise JaxmemError(f"{name} has shape {found[name].shape}, and not {shape}")
        check_alive(found, "give the probe the step's result")
        return [found[name] for name in self._shapes]

    def _check_numbers(self, params: Any) -> None:
        """A number is compiled in, so one that is being trained would keep its first value."""
        for name, value, _ in _leaves(params):
            if name in self._numbers and (
                is_array(value) or (isinstance(value, np.floating) and value != self._numbers[name])
            ):
                raise JaxmemError(
                    f"{name} was a number when the probe was made, and only arrays can change; "
                    "wrap the model with an array in its place, or without it"
                )


def _named(params: Any) -> Iterator[_Leaf]:
    return (leaf for leaf in _leaves(params) if is_array(leaf[1]))


def _leaves(params: Any) -> Iterator[_Leaf]:
    for path, node in jax.tree.leaves_with_path(params, lambda x: isinstance(x, nnx.Variable)):
        variable = node if isinstance(node, nnx.Variable) else None
        for inner, leaf in jax.tree.leaves_with_path(node):
            keys = (*path, *inner[1:])  # without a variable's `value`
            yield jax.tree_util.keystr(keys, simple=True, separator=".") or "params", leaf, variable


def check_names(wanted: Iterable[str], found: Iterable[str], complaint: str) -> None:
    wanted, found = set(wanted), set(found)
    faults = [
        f"{len(names)} {kind} ({', '.join(sorted(names)[:4])}{', ...' if len(names) > 4 else ''})"
        for kind, names in (("missing", wanted - found), ("unexpected", found - wanted))
        if names
    ]
    if faults:
        raise JaxmemError(f"{complaint}: {'; '.join(faults)}")
