"""Wraps a researcher's function, parameters and tokenizer as a model."""

import functools
import hashlib
import numbers
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import tokenizers
import transformers
from jax.sharding import Mesh

from jaxmem.errors import JaxmemError, first_line
from jaxmem.models.cache import Step
from jaxmem.models.forward import Forward, Readout
from jaxmem.models.mesh import make_mesh, platform, replicate
from jaxmem.models.model import Model
from jaxmem.models.own.checks import check
from jaxmem.models.own.forward import (
    OwnForward,
    OwnHead,
    bind,
    is_array,
    run_cached,
    run_plain,
)
from jaxmem.models.precision import Precision
from jaxmem.models.repository import Repository
from jaxmem.text.tokenizer import Tokenizer

_PROBE = Step(*[np.zeros((3, 2), np.int32)] * 3)


def wrap(
    function: Callable[..., jax.Array],
    params: Any,
    tokenizer: Any = None,
    *,
    context: int,
    cached: bool = False,
    head: Callable[[Any, jax.Array], jax.Array] | None = None,
    name: str = "own model",
    devices: Sequence[jax.Device] | None = None,
) -> Model:
    """Makes a model of any JAX function, after trying it on a few tokens.

    Args:
        function: `(params, tokens)` to logits; (rows, time) to (rows, time, vocabulary).
        params: any pytree, such as Linen variables, or an NNX or Equinox module.
        tokenizer: from transformers or tokenizers, or the name or folder of one. Without it,
            the model takes only token ids.
        context: the most tokens that the function can take.
        cached: whether the function takes a third argument, a `jaxmem.Past`. That brings early
            exit and near-verbatim scores.
        head: `(params, features)` to logits; (positions, width) to (positions, vocabulary).
            With it, `function` returns features, and only the needed logits are computed.
        name: for the run's provenance.
        devices: by default, all, of every host. Each holds all the params.
    """
    if not isinstance(context, numbers.Integral) or context < 2:
        raise JaxmemError(f"context must be a number of tokens, at least 2, not {context!r}")
    try:
        mesh = make_mesh(devices)
        params = jax.tree.map(lambda x: replicate(x, mesh) if is_array(x) else x, params)
        forward = _forward(function, params, head, mesh, cached=cached)
        check(forward, context)
        return Own(name, forward, int(context), _pretrained_tokenizer(tokenizer))
    except JaxmemError as error:
        raise JaxmemError(f"{name}: {error}") from error
    except Exception as error:
        raise JaxmemError(f"{name}: {type(error).__name__}: {first_line(error)}") from error


class Own(Model):
    def __init__(self, name: str, forward: OwnForward, context: int, tokenizer: Any | None):
        self.name, self.context, self._forward = name, context, forward
        self.mesh, self.vocabulary = forward.mesh, forward.vocabulary
        self._tokenizer = None if tokenizer is None else Tokenizer(tokenizer)
        end = getattr(tokenizer, "eos_token_id", None)
        self.end_tokens = () if end is None else (end,)

    def __repr__(self) -> str:
        return f"Model({self.name}: a function, on {self.mesh.size} {platform(self.mesh)})"

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise JaxmemError(f"{self.name}: give jaxmem.wrap a tokenizer, or use token ids")
        return self._tokenizer

    def forward(self, precision: str) -> Forward:
        if precision not in ("auto", "float32"):
            raise JaxmemError(f"{self.name}: precision={precision} is only for loaded models")
        return self._forward

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "revision": None, "fingerprint": self._fingerprint}

    @functools.cached_property
    def _fingerprint(self) -> str:
        """Of the params and of the program, since a change to either makes another model."""
        forward = self._forward
        run = run_cached if forward.cell else run_plain

        def logits(function: Any, readout: Readout) -> jax.Array:
            return readout.logits(run(function, _PROBE, None)[0][0])

        bound = forward.function, forward.readout
        # Bare shapes, so that the mesh leaves no mark on the program.
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), bound)
        program = jax.jit(logits).lower(*shapes)
        digest = hashlib.sha256(program.as_text().encode())
        for array in jax.tree.leaves(forward.function):
            if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
                # An array keeps its copy on the host, so that is taken from a passing one.
                digest.update(np.asarray(array.copy()).tobytes())
        return digest.hexdigest()


def _forward(
    function: Callable, params: Any, head: Callable | None, mesh: Mesh, *, cached: bool
) -> OwnForward:
    """Learns the vocabulary and the cache's shapes by tracing the function."""
    bound, own_head = bind(function, params), OwnHead(bind(head, params) if head else None)
    rows_and_time = np.shape(_PROBE.tokens)
    if cached:
        output, stored = jax.eval_shape(run_cached, bound, _PROBE, None)
    else:
        output, stored = jax.eval_shape(lambda f: f(_PROBE.tokens), bound), []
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
    features = jax.ShapeDtypeStruct(shape[1:], output.dtype)
    readout = Readout(own_head, Precision.FLOAT32)
    _, vocabulary = jax.eval_shape(Readout.logits, readout, features).shape
    cell = tuple(jax.ShapeDtypeStruct(part.shape[2:], part.dtype) for part in stored)
    return OwnForward(mesh, Precision.FLOAT32, vocabulary, bound, own_head, cell)


def _pretrained_tokenizer(tokenizer: Any) -> Any | None:
    if isinstance(tokenizer, str | os.PathLike):
        repository = Repository.locate(os.fspath(tokenizer), None)
        if (found := repository.tokenizer()) is None:
            raise JaxmemError(f"{repository.name}: {repository.lacks('tokenizer files')}")
        return found
    if isinstance(tokenizer, tokenizers.Tokenizer):
        # It has no notion of a BOS, but for what it puts before every text.
        encoding = tokenizer.encode("a")
        bos = encoding.tokens[0] if encoding.special_tokens_mask[:1] == [1] else None
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=bos)
    if tokenizer is not None and not hasattr(tokenizer, "backend_tokenizer"):
        raise JaxmemError(
            "the tokenizer must be a name, or come from transformers or tokenizers; "
            f"with a {type(tokenizer).__name__}, leave it out and give token ids"
        )
    return tokenizer
