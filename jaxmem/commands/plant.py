"""`jaxmem.plant`."""

import collections
import dataclasses
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmem.core import hosts
from jaxmem.core.errors import JaxmemError
from jaxmem.core.run_files import SUMMARY
from jaxmem.core.storage import is_remote, scratch_folder, upload, writing_to
from jaxmem.models import sizing
from jaxmem.models.model import Model
from jaxmem.models.opening import as_model
from jaxmem.models.pretrained import Pretrained
from jaxmem.models.shards import MODEL
from jaxmem.results.planting import FILES, MEMBERS, MODEL_FOLDER, Planting
from jaxmem.runs.folder import read_summary, write_run
from jaxmem.runs.outputs import refuse_taken
from jaxmem.runs.plan import Plan, Subject, check_hosts_agree, plan_of
from jaxmem.runs.progress import COMMAND, Progress, holding
from jaxmem.runs.provenance import launch_record, provenance
from jaxmem.scoring.loss import gradient_precision
from jaxmem.study.inputs import review_inputs
from jaxmem.text.lists import CANDIDATE
from jaxmem.text.sequences import Sequences, check_length
from jaxmem.text.source import Data, Source, paired
from jaxmem.text.splitting import split_rows
from jaxmem.training.checkpoints import Checkpoints
from jaxmem.training.corpus import Text, split_corpus, training_tokens, write_parts
from jaxmem.training.loop import fine_tune
from jaxmem.training.options import PlantOptions
from jaxmem.training.update import BYTES_PER_WEIGHT, Weights

_CHECKPOINTS, _STAGED = "checkpoints", "jaxmem-result"  # both in the folder of its progress


def plant(
    model: Model | str | os.PathLike,
    data: Data,
    *,
    out: str | os.PathLike,
    suffixes: Data | None = None,
    revision: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Planting:
    """Fine-tunes a copy of the model on a random part of the data, so that membership is known.

    Args:
        model: as for `score`. A loaded model is left as it is.
        data: the corpus, in any form that `score` reads.
        out: a folder for the model and the texts. An unfinished run in it goes on from its last
            checkpoint, and a finished one is returned.
        **options: the fields of `PlantOptions`. The other arguments are those of `score`.
    """
    settings = PlantOptions.of(options)
    if is_remote(out):
        raise JaxmemError("plant writes to a folder that every host sees, not to object storage")
    # Both are read twice.
    corpus = paired(
        *(list(each) if isinstance(each, Iterator) else each for each in (data, suffixes))
    )
    with holding(Path(out)) as run, scratch_folder() as scratch:
        base = _trainable(model, revision, settings)
        sequences = split_rows(corpus, base, settings.scoring)
        review_inputs([("data", sequences)], settings.scoring, progress)
        texts = split_corpus(sequences, settings)
        write_parts(source := Source(corpus, settings.scoring.layout), texts, scratch)
        if source.describe()["fingerprint"] != sequences.data["fingerprint"]:
            raise JaxmemError(f"{source.name} changed from one reading to the next")
        members = [text for text in texts.values() if text.part == MEMBERS]
        tokens = training_tokens(sequences, members, scratch, base, settings)

        record = provenance(base, sequences, settings.scoring)
        record["settings"] = dataclasses.asdict(settings)
        if finished := _begin(run, _plan(record)):
            return finished
        # The whole result waits there, so a clash or a kill at the last costs no training.
        staged = run.path / _STAGED
        if not hosts.on_first((staged / SUMMARY).exists):
            hosts.on_first(lambda: refuse_taken(run.folder, [MODEL_FOLDER, *FILES.values()]))
            repeats = np.array([text.repeats for text in members])
            weights, losses = fine_tune(
                base, tokens, repeats, settings, run.path / _CHECKPOINTS, progress=progress
            )
            record |= launch_record(base.forward(gradient_precision(base.mesh).value))
            summary = {"texts": _counts(sequences, texts), "losses": losses, "provenance": record}
            write_run(scratch, None, {"command": Planting.command, **summary})
            _stage(staged, base, weights, scratch)
        run.finish(lambda folder: _publish(staged, folder))
        return Planting(run.folder, _summary(run))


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


def _plan(record: dict[str, Any]) -> Plan:
    plan = plan_of(Planting.command, [Subject(CANDIDATE, record)])
    del plan["checkpoint_steps"]
    return plan | {"batch_size": record["settings"]["batch_size"]}  # here it changes the result


def _begin(run: Progress, plan: Plan) -> Planting | None:
    """The planting, if the folder already holds it. Refuses a folder that holds anything else."""
    check_hosts_agree(plan)
    if run.is_finished():
        summary = _summary(run)
        run.check({COMMAND: summary["command"]}, plan)
        run.accept_finished(_plan(summary["provenance"]), plan)
        return Planting(run.folder, summary)
    run.begin(plan)
    return None


def _stage(staged: Path, base: Pretrained, weights: Weights, scratch: Path) -> None:
    hosts.on_first(lambda: shutil.rmtree(staged, ignore_errors=True))  # what a killed launch left
    with writing_to(staged.parent):
        base.write(staged / MODEL_FOLDER, weights)
        hosts.on_first(lambda: upload(scratch, staged, last=SUMMARY))


def _publish(staged: Path, folder: Path) -> None:
    """Moves what is left of the result, with the summary last."""
    with writing_to(folder):
        Checkpoints(staged.with_name(_CHECKPOINTS)).remove()
        names = sorted((path.name for path in staged.iterdir()), key=lambda name: name == SUMMARY)
        refuse_taken(folder, names)
        for name in names:
            shutil.move(staged / name, folder / name)
        staged.rmdir()


def _summary(run: Progress) -> dict[str, Any]:
    return hosts.on_first(lambda: read_summary(run.folder))


def _counts(sequences: Sequences, texts: dict[int, Text]) -> dict[str, int]:
    parts = collections.Counter(text.part for text in texts.values())
    return {part: parts[part] for part in FILES} | {
        "duplicates": len(sequences.ids) - len(texts),
        "too_short": sequences.considered - len(sequences.ids),
    }
