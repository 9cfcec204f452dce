"""Refuses groups whose scores would differ for another reason than their texts."""

from collections.abc import Sequence

from jaxmem.core.columns import CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import RunOptions, ScoreOptions
from jaxmem.models.model import Model
from jaxmem.results.calibration import Calibration
from jaxmem.results.groups import Group
from jaxmem.results.metrics import metrics_of
from jaxmem.runs.procedure import check_same_model, check_same_reference
from jaxmem.runs.provenance import provenance, tokenizer_record
from jaxmem.study.pending import Input, PendingGroup
from jaxmem.study.reference import Reference


def check_complete(group: Group, *, guarded: bool) -> None:
    """Refuses a census's finished document if it lacks scores that its role or the rules need."""
    data, is_control = group.scores.data, group.role == CONTROL
    if is_control and (data.get("sampled") or "rank" in data.get("triage", {})):
        how = "triaged by rank" if group.triaged else "sampled"
        raise JaxmemError(f"{group.name} was {how}, so it cannot be a control")
    if not guarded and (group.scores.stopped_early or (is_control and group.triaged)):
        how = "stopped its searches early" if group.scores.stopped_early else "triaged it"
        raise JaxmemError(
            f"published rules need the scores of {group.name} below τ's floor, but its run {how}; "
            "take the census again with rules=published, which guarded rules can then analyse too"
        )


def check_same_verdict_metric(options: ScoreOptions, inputs: Sequence[Input]) -> None:
    """A finished calibration is tested by another score only if the user names that score."""
    now = metrics_of(options)[0]
    for each in inputs if not options.has("metric") else ():
        if isinstance(each.run, Calibration) and (before := each.run.metrics[0]) != now:
            raise JaxmemError(
                f"the run of the {each.role}s gave its verdicts by {before}, and here they would "
                f"be by {now}; choose with metric={before} or metric={now}"
            )


def check_comparable(
    new: Sequence[PendingGroup], finished: Sequence[Group], model: Model | None, options: RunOptions
) -> None:
    described = [group.described for group in new] + [group.scores.data for group in finished]
    if len(units := {data["unit"] for data in described}) > 1:
        raise JaxmemError(f"one group is made of {'s, another of '.join(sorted(units))}s")
    if len({data.get("chat_template") for data in described}) > 1:
        raise JaxmemError("the groups' prompts do not come from the same chat template")
    if len({data.get("templated_ids") for data in described}) > 1:
        raise JaxmemError("a template treats texts and token ids differently; give one form")

    records = [(group.name, group.scores.provenance) for group in finished]
    tokenizers = [record["tokenizer"] for _, record in records if record["tokenizer"]]
    is_tokenised = any(group.tokenised for group in new)
    if model and is_tokenised:
        tokenizers.append(tokenizer_record(model, options))
    # Token ids get no BOS, so beside texts that do, they must bring their own.
    cut_off = len(options.prefixes) > 1  # a shorter prefix of ids loses its first token
    for bos in {each.get("bos_added") for each in tokenizers} - {None}:
        for group in (each for each in new if not each.tokenised):
            if cut_off or group.sequences().store[0].tokens[0] != bos:
                raise JaxmemError("one group's texts get a BOS, which the other's token ids lack")
    if model and finished:
        records.insert(0, (model.name, provenance(model, described[0], is_tokenised, options)))
    check_same_model(records)


def check_references(finished: Sequence[Group], reference: Reference | None) -> None:
    """For a study that uses the reference's loss."""
    records = [(group.name, group.scores.provenance["reference"]) for group in finished]
    if reference and finished:
        records.insert(0, ("this run", reference.record))
    check_same_reference(records)
