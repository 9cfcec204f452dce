"""What the commands need of a model, be it pretrained or a researcher's own."""

import abc
import contextlib
from typing import TYPE_CHECKING, Any

from jaxmem.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # commands name this class before they need JAX
    from jax.sharding import Mesh

    from jaxmem.models.forward import Forward
    from jaxmem.models.outline import DecoderOutline
    from jaxmem.models.params import Unbound


class Model(abc.ABC):
    """A model on its devices, as `jaxmem.load` and `jaxmem.wrap` return it.

    Attributes:
        name: as the results record it.
        mesh: its devices, as replicas × shards.
        vocabulary: the number of token ids.
        context: the most tokens that it can read.
        end_tokens: the ids that end a text.

    Example:
        >>> model = jaxmem.load("EleutherAI/pythia-70m")
        >>> model.vocabulary, model.end_tokens
        (50304, (0,))
    """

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
    def unbound(self, precision: str) -> "Unbound":
        """For scoring other values of its weights, with programs that stay compiled."""

    def outline(self, precision: str) -> "DecoderOutline | None":
        """A stand-in for `forward`, if that would have to wait for the weights."""
        return None

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """As JSON: its `name`, its `revision`, a `fingerprint` of its weights, and their origin."""

    def unchanging(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the caller changes no weight, so that they are checked only once."""
        return contextlib.nullcontext()
