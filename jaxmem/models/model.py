"""What the commands need of a model, be it pretrained or a researcher's own."""

import abc
import contextlib
from typing import TYPE_CHECKING, Any

from jaxmem.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # commands name this class before they need JAX
    from jax.sharding import Mesh

    from jaxmem.models.forward import Forward


class Model(abc.ABC):
    """What `jaxmem.load` and `jaxmem.wrap` return."""

    name: str
    mesh: "Mesh"
    vocabulary: int
    context: int
    end_tokens: tuple[int, ...]

    @property
    @abc.abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abc.abstractmethod
    def forward(self, precision: str) -> "Forward": ...

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """As JSON: its `name`, its `revision`, a `fingerprint` of its weights, and their origin."""

    def unchanging(self) -> contextlib.AbstractContextManager[None]:
        """Within this, it need not look for changes to its weights at each use."""
        return contextlib.nullcontext()
