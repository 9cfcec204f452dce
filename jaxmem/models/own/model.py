"""Wraps a researcher's function, parameters and tokenizer as a model."""

import contextlib
import functools
import hashlib
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
import transformers as hf
from jax.sharding import Mesh

from jaxmem.core.errors import JaxmemError, first_line
from jaxmem.models.cache import Step
from jaxmem.models.edits import Stamp, bytes_of, check_alive
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import make_mesh, platform, replicate
from jaxmem.models.model import Model
from jaxmem.models.own.checks import check
from jaxmem.models.own.forward import OwnForward, OwnHead, bind, run_cached
from jaxmem.models.own.split import SplitForward
from jaxmem.models.params import Unbound, arrays_of
from jaxmem.models.placement import mesh_under, on_mesh, split_over
from jaxmem.models.precision import Precision
from jaxmem.models.tokenizer_files import as_tokenizer
from jaxmem.text.tokenizer import Tokenizer

Params = TypeVar("Params")

_ROWS, _TIME = 3, 2  # of the tokens with which a function is traced


def wrap(
    function: Callable[..., jax.Array],
    params: Params,
    tokenizer: "str | os.PathLike | tokenizers.Tokenizer | hf.TokenizersBackend | None" = None,
    *,
    context: int,
    cached: bool = False,
    head: Callable[[Params, jax.Array], jax.Array] | None = None,
    name: str = "own model",
    devices: Sequence[jax.Device] | None = None,
) -> Model:
    """Makes a model of any JAX function, after trying it on a few tokens.

    Args:
        function: `(params, tokens)` to logits; (rows, time) to (rows, time, vocabulary).
        params: any pytree, such as Linen variables, or an NNX or Equinox module. Changes
            made to it in place, as by training an NNX module, are followed.
        tokenizer: from transformers or tokenizers, or the name or folder of one. Without it,
            the model takes only token ids.
        context: the most tokens that the function can take.
        cached: whether the function takes a third argument, a `jaxmem.Past`. That brings early
            exit and near-verbatim scores.
        head: `(params, features)` to logits; (positions, width) to (positions, vocabulary).
            With it, `function` returns features, and only the needed logits are computed.
        name: for the run's provenance.
        devices: by default, all, of every host. Each holds all the params.

    Example:
        >>> bigram_logits = np.zeros((10, 10))
        >>> jaxmem.wrap(lambda table, tokens: table[tokens], bigram_logits, context=128).vocabulary
        10
    """
    if not isinstance(context, numbers.Integral) or context < 2:
        raise JaxmemError(f"context must be a number of tokens, at least 2, not {context!r}")
    with _blaming(name):
        mesh = make_mesh(devices)
        opened = None if tokenizer is None else as_tokenizer(tokenizer)
    return Own(name, _Definition(function, params, head, cached), mesh, int(context), opened)


class _Definition(NamedTuple):
    """The researcher's own objects, which training may go on to change."""

    function: Callable[..., jax.Array]
    params: Any
    head: Callable[[Any, jax.Array], jax.Array] | None
    cached: bool


class Own(Model):
    """A wrapped function. Each use picks up any change to the function or its params."""

    _forward: OwnForward

    def __init__(
        self,
        name: str,
        definition: _Definition,
        mesh: Mesh,
        context: int,
        tokenizer: Tokenizer | None,
    ):
        self.name, self.mesh, self.context = name, mesh, context
        self._definition, self._tokenizer = definition, tokenizer
        self.end_tokens = (tokenizer.eos_id,) if tokenizer and tokenizer.eos_id is not None else ()
        self._stamps: list[Stamp] = []
        self._arrays: list[jax.Array] = []  # the params' arrays, on every device
        self._program = ""
        self._fingerprint: str | None = None
        self._is_unchanging = False
        arrays = arrays_of(definition.params)
        if split_over(arrays) is None:
            self._refresh()
            self.vocabulary = self._forward.vocabulary
            return
        # They may not fit on one device, so they are gathered only when a command needs that.
        with _blaming(name), jax.set_mesh(None):
            check(forward := _placed(_forward(definition, mesh), arrays), context)
        self.vocabulary = forward.vocabulary

    def __repr__(self) -> str:
        return f"Model({self.name}: a function, on {self.mesh.size} {platform(self.mesh)})"

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise JaxmemError(f"{self.name}: give jaxmem.wrap a tokenizer, or use token ids")
        return self._tokenizer

    def forward(self, precision: str) -> Forward:
        self._check_precision(precision)
        self._refresh()
        return self._forward

    def unbound(self, precision: str) -> Unbound:
        self._check_precision(precision)
        with _blaming(self.name):
            if not arrays_of(self._definition.params):
                raise JaxmemError("its params have no arrays; wrap it with its weights as params")
            forward = _forward(self._definition, self.mesh)
        if self._arrays:  # training will leave these behind, and needs their memory
            self._forward = self._forward.with_arrays(_shapes(self._arrays))
            self._arrays, self._stamps = [], []
        return Unbound(lambda: self._definition.params, functools.partial(_placed, forward))

    def _check_precision(self, precision: str) -> None:
        if precision not in ("auto", "float32"):
            raise JaxmemError(f"{self.name}: precision={precision} is only for loaded models")

    def describe(self) -> dict[str, Any]:
        self._refresh()
        self._fingerprint = self._fingerprint or self._hash()
        return {"name": self.name, "revision": None, "fingerprint": self._fingerprint}

    def _hash(self) -> str:
        """Of the params and of the program, since a change to either makes another model."""
        digest = hashlib.sha256(_lowered(self._forward, keep_unused=False).encode())
        for array in self._arrays:
            if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
                digest.update(bytes_of(array))
        return digest.hexdigest()

    @contextlib.contextmanager
    def unchanging(self) -> Iterator[None]:
        self._refresh()
        self._is_unchanging = True
        try:
            yield
        finally:
            self._is_unchanging = False

    def _refresh(self) -> None:
        if self._is_unchanging:
            return
        with _blaming(self.name), jax.set_mesh(None):
            self._place_arrays()
            # Traced anew, since the function may close over weights, or a module change its mode.
            forward = _forward(self._definition, self.mesh).with_arrays(self._arrays)
            program = hashlib.sha256(_lowered(forward, keep_unused=True).encode()).hexdigest()
            if program == self._program:
                self._forward = self._forward.with_arrays(self._arrays)  # stays compiled
                return
            if forward.vocabulary != getattr(self, "vocabulary", forward.vocabulary):
                raise JaxmemError("its vocabulary has changed; wrap it again")
            check(forward, self.context)
            self._forward, self._program, self._fingerprint = forward, program, None

    def _place_arrays(self) -> None:
        leaves = jax.tree.leaves_with_path(self._definition.params)
        arrays = arrays_of(self._definition.params)
        named = {f"params{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}
        check_alive(named, "wrap the step's result")
        if len(arrays) != len(self._stamps) or not all(map(Stamp.matches, self._stamps, arrays)):
            self._arrays = replicate(arrays, self.mesh)
            self._stamps, self._fingerprint = list(map(Stamp, arrays)), None


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except JaxmemError as error:
        raise JaxmemError(f"{name}: {error}") from error
    except Exception as error:
        raise JaxmemError(f"{name}: {type(error).__name__}: {first_line(error)}") from error


def _lowered(forward: OwnForward, *, keep_unused: bool) -> str:
    """The program's text. With `keep_unused`, it has an argument for every array of the params."""

    def logits(function: Any, readout: Readout) -> jax.Array:
        return readout.logits(forward.runner(function, _blank_step(_ROWS), None)[0][0])

    bound = forward.function, forward.readout
    # Bare shapes, so that the mesh leaves no mark on the program.
    return jax.jit(logits, keep_unused=keep_unused).lower(*_shapes(bound)).as_text()


def _blank_step(rows: int) -> Step:
    return Step(*[np.zeros((rows, _TIME), np.int32)] * 3)


def _shapes(arrays: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)


def _placed(forward: OwnForward, arrays: list[Any]) -> Forward:
    """With these arrays, on the devices where they lie."""
    if home := split_over(arrays):
        return SplitForward.of(forward, arrays, home)
    mesh = mesh_under(arrays, forward.mesh)
    return replace(forward, mesh=mesh).with_arrays([on_mesh(each, mesh) for each in arrays])


def _forward(definition: _Definition, mesh: Mesh) -> OwnForward:
    """With only the shapes of its params."""
    arrays = arrays_of(definition.params)
    with jax.set_mesh(split_over(arrays)):  # which the function may name
        return _traced(definition, mesh).with_arrays(_shapes(arrays))


def _traced(definition: _Definition, mesh: Mesh) -> OwnForward:
    """Learns the vocabulary and the cache's shapes by tracing the function."""
    function, params, head, cached = definition
    bound, own_head = bind(function, params), OwnHead(bind(head, params) if head else None)
    # So many rows that any axis of the function's own mesh divides them.
    rows = _ROWS * (jax.sharding.get_abstract_mesh().size or 1)
    rows_and_time = rows, _TIME
    step = _blank_step(rows)
    if cached:
        output, stored = jax.eval_shape(run_cached, bound, step, None)
    else:
        output, stored = jax.eval_shape(lambda f: f(jnp.asarray(step.tokens)), bound), []
    if (shape := getattr(output, "shape", ()))[:-1] != rows_and_time:
        raise JaxmemError(
            f"for tokens of shape {rows_and_time}, the function must return one array of shape "
            f"(rows, time, {'width' if head else 'vocabulary'}), "
            f"not {shape or type(output).__name__}"
        )
    if cached and {part.shape[:2] for part in stored} != {rows_and_time}:
        raise JaxmemError(
            "a cached function must give past.extend arrays of shape (rows, time, ...)"
        )
    features = jax.ShapeDtypeStruct((rows, output.shape[-1]), output.dtype)
    readout = Readout(own_head, Precision.FLOAT32)
    _, vocabulary = jax.eval_shape(Readout.logits, readout, features).shape
    slot = tuple(jax.ShapeDtypeStruct(part.shape[2:], part.dtype) for part in stored)
    return OwnForward(mesh, Precision.FLOAT32, vocabulary, bound, own_head, slot)
