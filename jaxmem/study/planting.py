"""A planting's work: the split of its texts, the training, and its files."""

import collections
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmem.core import hosts
from jaxmem.core.columns import CANDIDATE
from jaxmem.core.errors import JaxmemError
from jaxmem.core.layout import SaveFormat
from jaxmem.core.run_files import FILES, MEMBERS, MODEL_FOLDER, PROGRESS, SUMMARY
from jaxmem.core.storage import scratch_folder, upload, writing_to
from jaxmem.models import sizing
from jaxmem.models.opening import as_model
from jaxmem.models.pretrained import Pretrained
from jaxmem.models.shards import MODEL
from jaxmem.results.planting import Planting
from jaxmem.runs.folder import write_run
from jaxmem.runs.journal import Journal
from jaxmem.runs.outputs import refuse_taken
from jaxmem.runs.plan import Request, Subject
from jaxmem.runs.provenance import launch_record, provenance
from jaxmem.runs.run import running
from jaxmem.scoring.loss import gradient_precision
from jaxmem.study.curve import curve_watch
from jaxmem.study.inputs import review_inputs
from jaxmem.text.sequences import Sequences, check_length
from jaxmem.text.source import Data, Source
from jaxmem.text.splitting import split_rows
from jaxmem.training.checkpoints import Checkpoints
from jaxmem.training.corpus import Text, split_corpus, training_tokens, write_parts
from jaxmem.training.loop import fine_tune
from jaxmem.training.options import PlantOptions
from jaxmem.training.update import BYTES_PER_WEIGHT, Weights

_CHECKPOINTS, _STAGED = "checkpoints", "jaxmem-result"  # both in the folder of its progress


class _Staged(NamedTuple):
    """The whole result waits in this folder, so a clash or a kill at the last costs no training."""

    folder: Path

    def write(self, path: Path) -> None:
        """Moves what is left of it, with the summary last."""
        with writing_to(path):
            Checkpoints(self.folder.with_name(_CHECKPOINTS)).remove()
            names = sorted((p.name for p in self.folder.iterdir()), key=lambda n: n == SUMMARY)
            refuse_taken(path, names)
            for name in names:
                shutil.move(self.folder / name, path / name)
            self.folder.rmdir()


def plant_members(
    model: Any, revision: str | None, corpus: Data, options: PlantOptions, out: Path, progress: bool
) -> None:
    """`corpus` is read twice."""
    with running(out) as run, scratch_folder() as scratch:
        base = _trainable(model, revision, options)
        sequences = split_rows(corpus, base, options.scoring)
        review_inputs([("data", sequences.data, sequences.tokenised)], options, progress)
        texts = split_corpus(sequences, options)
        write_parts(source := Source(corpus, options.layout), texts, scratch)
        if source.describe()["fingerprint"] != sequences.data["fingerprint"]:
            raise JaxmemError(f"{source.name} changed from one reading to the next")
        members = [text for text in texts.values() if text.part == MEMBERS]
        tokens = training_tokens(sequences, members, scratch, base, options)
        record = provenance(base, sequences.data, sequences.tokenised, options)

        def train(journal: Journal) -> _Staged:
            staged, checkpoints = out / PROGRESS / _STAGED, out / PROGRESS / _CHECKPOINTS
            if hosts.on_first((staged / SUMMARY).exists):
                return _Staged(staged)
            hosts.on_first(lambda: refuse_taken(out, [MODEL_FOLDER, *FILES.values()]))
            repeats = np.array([text.repeats for text in members])
            watch = curve_watch(base, scratch, options, int(repeats.sum()))
            weights, history = fine_tune(
                base, tokens, repeats, options, checkpoints, watch, progress=progress
            )
            record.update(launch_record(base.forward(gradient_precision(base.mesh).value)))
            summary = {
                "texts": _counts(sequences, texts),
                **history._asdict(),
                "provenance": record,
            }
            write_run(scratch, None, {"command": Planting.command, **summary})
            _stage(staged, base, weights, options.save_format, scratch)
            return _Staged(staged)

        subject = Subject(role=CANDIDATE, provenance=record, exclusions=[])
        run.complete(Request(Planting.command, [subject], options=PlantOptions), train, _Staged)


def _trainable(model: Any, revision: str | None, settings: PlantOptions) -> Pretrained:
    """Opened with enough shards for training, which takes more memory than scoring."""
    opened = as_model(model, revision, settings.model_shards)
    if not isinstance(opened, Pretrained):
        raise JaxmemError(f"{opened.name}: only a model from jaxmem.load can be fine-tuned")
    check_length(settings.train_tokens or 0, opened, "the texts cut at train_tokens")
    devices, wanted = jax.devices(), settings.model_shards
    if is_loaded := opened is model:
        devices, wanted = list(opened.mesh.devices.flat), opened.mesh.shape[MODEL]
    try:
        shards = sizing.choose_shards(
            opened.architecture, BYTES_PER_WEIGHT, len(devices), sizing.free_bytes(devices), wanted
        )
    except JaxmemError as error:
        raise JaxmemError(f"{opened.name}, with Adam's state: {error}") from error
    return opened if is_loaded or wanted else Pretrained(opened.name, revision, None, shards)


def _stage(
    staged: Path, base: Pretrained, weights: Weights, format: SaveFormat, scratch: Path
) -> None:
    hosts.on_first(lambda: shutil.rmtree(staged, ignore_errors=True))  # what a killed launch left
    with writing_to(staged.parent):
        base.write(staged / MODEL_FOLDER, format, weights)
        hosts.on_first(lambda: upload(scratch, staged, last=SUMMARY))


def _counts(sequences: Sequences, texts: dict[int, Text]) -> dict[str, int]:
    parts = collections.Counter(text.part for text in texts.values())
    return {part: parts[part] for part in FILES} | {
        "duplicates": len(sequences.ids) - len(texts),
        "too_short": sequences.data["considered"] - len(sequences.ids),
    }
