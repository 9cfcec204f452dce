"""What a family's table holds, and the pieces that tables share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmem.core.errors import JaxmemError
from jaxmem.models.architecture import Architecture, Layer
from jaxmem.models.decoder import ACTIVATIONS
from jaxmem.models.formats import Tensors, transposed

TABLE, HEAD = "embedding.tokens.weight", "head.output.weight"

Config = Any  # a transformers config
Cut = Callable[[np.ndarray, Layer], np.ndarray]  # a view, which may keep an axis for the heads


@dataclass(frozen=True)
class Family:
    architecture: Callable[[Config], Architecture]
    root: str  # a pattern for the start of a tensor's name, which a checkpoint may leave out
    # Our modules' stored names, with {} for the layer's number, and a cut for those stored fused.
    modules: Mapping[str, str | tuple[str, Cut]]
    skipped: str = ""  # a pattern for the stored tensors that are not this model's weights
    inputs_first: str = ""  # a pattern for the matrices that are stored as (inputs, outputs)
    aliases: tuple[tuple[str, str], ...] = ()  # (a stored module, the name that `modules` uses)
    saved_root: str = "model."  # the start that transformers gives all names but the head's
    # From a config.json to that of the language model alone, where it holds others too.
    text_config: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def standardise(self, stored: Tensors) -> Tensors:
        """The weights among stored tensors, named as in `modules`, as (outputs, inputs)."""
        tensors = {}
        for name, read in stored.items():
            name = re.sub(f"^(?:{self.root})", "", name)
            for alias, module in self.aliases:
                name = re.sub(rf"^{alias}\.", f"{module}.", name)
            if not re.fullmatch(self.skipped, name):
                tensors[name] = transposed(read) if re.fullmatch(self.inputs_first, name) else read
        return tensors

    def source(self, weight: str) -> tuple[str, Cut | None]:
        """The tensor that holds one of the decoder's weights, and the cut that takes it out."""
        module, leaf = weight.rsplit(".", 1)
        entry = self.modules[re.sub(r"\d+", "{}", module)]
        stored, cut = (entry, None) if isinstance(entry, str) else entry
        return f"{stored}.{leaf}".format(*re.findall(r"\d+", module)), cut

    def saved_as(self, name: str) -> tuple[str, bool]:
        """Undoes `standardise`: the name under which transformers saves a tensor, and whether it
        is transposed."""
        is_transposed = bool(re.fullmatch(self.inputs_first, name))
        root = "" if name == self.source(HEAD)[0] else self.saved_root
        for alias, module in self.aliases:
            name = re.sub(rf"^{module}\.", f"{alias}.", name)
        return root + name, is_transposed


def stack(config: Config, layers: Sequence[Layer], **differences: Any) -> Architecture:
    """The architecture of these layers, with what all configs name alike."""
    if layers[0].activation not in ACTIVATIONS:
        raise JaxmemError(f"the activation {layers[0].activation} is not implemented")
    usual = {
        "vocabulary": config.vocab_size,
        "context": config.max_position_embeddings,
        "tied_head": config.tie_word_embeddings,
        "token_width": layers[0].width,
    }
    return Architecture(layers=tuple(layers), **usual | differences)


def full_heads(config: Config) -> dict[str, Any]:
    """The sizes of a layer whose heads divide its width, and have a key each."""
    width, heads = config.hidden_size, config.num_attention_heads
    return {"width": width, "heads": heads, "key_heads": heads, "head_size": width // heads}
