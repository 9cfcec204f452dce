"""A tokenizer as its files define it.

transformers' `AutoTokenizer` rebuilds the pipeline from a class's name, and the result may give
other ids than the files do. So it serves only for the chat template and the special tokens' roles.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import tokenizers
import transformers
from huggingface_hub import errors as hub_errors

from jaxmem.core.errors import JaxmemError
from jaxmem.models.repository import CONFIG, Repository
from jaxmem.text.tokenizer import Tokenizer

_PIPELINE, _SENTENCEPIECE = "tokenizer.json", "tokenizer.model"
_VOCABULARIES = {_PIPELINE, _SENTENCEPIECE, "vocab.json", "tekken.json"}
_SETTINGS = {
    *("added_tokens.json", "chat_template.jinja", "merges.txt"),
    *("special_tokens_map.json", "tokenizer_config.json"),
}


def tokenizer_files(repository: Repository) -> list[str]:
    """Empty if it has no vocabulary: transformers would then make one that knows no words."""
    if not repository.files & _VOCABULARIES:
        return []
    return sorted(repository.files & (_VOCABULARIES | _SETTINGS))


def read_tokenizer(repository: Repository) -> Tokenizer:
    return Tokenizer(*_read(repository))


def _read(repository: Repository) -> tuple[Any, tokenizers.Tokenizer]:
    """transformers' tokenizer, and the pipeline of the files."""
    if not (files := tokenizer_files(repository)):
        raise JaxmemError(f"{repository.lacks('tokenizer files')}; token ids need none")
    # Left to fetch them itself, transformers would ask the hub about each file that it knows.
    for file in [*files, *(repository.files & {CONFIG})]:
        repository.fetch(file)

    def read(kind: Any, **settings: Any) -> Any:
        return kind.from_pretrained(
            repository.local or repository.name,
            revision=repository.commit,
            local_files_only=True,
            trust_remote_code=False,
            **settings,
        )

    if _PIPELINE not in files and _SENTENCEPIECE not in files:
        rebuilt = read(transformers.AutoTokenizer, mistral_format=False)
        return rebuilt, rebuilt.backend_tokenizer
    rebuilt = None
    with contextlib.suppress(Exception):  # the class may not fit the files, or none may be named
        rebuilt = read(transformers.AutoTokenizer, mistral_format=False)
    if not isinstance(rebuilt, transformers.TokenizersBackend):
        rebuilt = read(transformers.TokenizersBackend)

    if _PIPELINE not in files:
        # `legacy` is SentencePiece's own way with a leading space. Its models, such as Llama and
        # Gemma, have a BOS unless their settings say otherwise.
        adds_bos = rebuilt.init_kwargs.get("add_bos_token", True)
        published = read(transformers.TokenizersBackend, legacy=True, add_bos_token=adds_bos)
    elif type(rebuilt) is transformers.TokenizersBackend:
        published = rebuilt
    else:
        published = read(transformers.TokenizersBackend)
    return rebuilt, published.backend_tokenizer


def as_tokenizer(given: Any) -> Tokenizer:
    """From a name or a folder, or from an object of transformers or tokenizers."""
    if isinstance(given, str | os.PathLike):
        repository = Repository.locate(os.fspath(given), None)
        try:
            return read_tokenizer(repository)
        except JaxmemError as error:
            raise JaxmemError(f"{repository.name}: {error}") from error
    if isinstance(given, tokenizers.Tokenizer):
        # It has no notion of a BOS, but for what it puts before every text.
        encoding = given.encode("a")
        bos = encoding.tokens[0] if encoding.special_tokens_mask[:1] == [1] else None
        return Tokenizer(transformers.TokenizersBackend(tokenizer_object=given, bos_token=bos))
    if not hasattr(given, "backend_tokenizer"):
        raise JaxmemError(
            "the tokenizer must be a name, or come from transformers or tokenizers; "
            f"with a {type(given).__name__}, leave it out and give token ids"
        )
    return Tokenizer(given, _published_pipeline(given))


def _published_pipeline(given: Any) -> tokenizers.Tokenizer | None:
    """That of the files which `given` was read from, with any tokens or BOS that its user added.

    None if it came from no files, or if its user has changed how it splits text.
    """
    if type(given) is transformers.TokenizersBackend or not (folder := _origin(given)):
        return None
    now = json.loads(given.backend_tokenizer.to_str())
    as_read = json.loads(type(given).from_pretrained(folder).backend_tokenizer.to_str())
    if any(now[key] != as_read[key] for key in ("normalizer", "pre_tokenizer", "model")):
        return None
    additions = "added_tokens", "post_processor"
    changed = {key: now[key] for key in additions if now[key] != as_read[key]}
    _, published = _read(Repository.locate(str(folder), None))
    return tokenizers.Tokenizer.from_str(json.dumps(json.loads(published.to_str()) | changed))


def _origin(given: Any) -> Path | None:
    """The folder on this machine that a tokenizer of transformers was read from."""
    if not (name := given.name_or_path):
        return None
    # Only the paths of its files tell of a revision, a subfolder or another cache.
    files = [path for key, path in given.init_kwargs.items() if key.endswith("_file")]
    files.append(str(Path(name, _PIPELINE)))
    with contextlib.suppress(hub_errors.HFValidationError):
        files.append(huggingface_hub.try_to_load_from_cache(name, _PIPELINE))
    found = (Path(file) for file in files if isinstance(file, str))
    return next((file.parent for file in found if file.is_file()), None)
