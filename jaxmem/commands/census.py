"""`jaxmem census`."""

import functools
from dataclasses import KW_ONLY, dataclass

from jaxmem.commands.command import Command, described_fields, showing, takes
from jaxmem.core.columns import CANDIDATE, CONTROL
from jaxmem.core.errors import JaxmemError
from jaxmem.core.fields import argument
from jaxmem.core.options import GUARDED, CensusOptions
from jaxmem.report.support import census_support
from jaxmem.results.census import Census
from jaxmem.results.result import RunResult
from jaxmem.results.shelf import shelved
from jaxmem.runs.journal import Journal
from jaxmem.runs.run import running
from jaxmem.study.arguments import EXCLUDE, StudyCall
from jaxmem.study.comparability import check_complete
from jaxmem.study.notices import say
from jaxmem.study.originals import original_document
from jaxmem.study.pairing import check_documents_differ, lengths, pair_up
from jaxmem.study.pending import Input, NewDocument
from jaxmem.study.study import Study, checked_call
from jaxmem.text.documents import Document, path_of
from jaxmem.text.lists import read_exclusions
from jaxmem.text.source import Data

Documents = Data | Document | RunResult

_OLD_RANK = 200  # what `triage` alone once meant, so a folder that was begun with it keeps it


@dataclass
class CensusCall(CensusOptions, StudyCall):
    data: Documents | None = argument(
        "A text, EPUB, PDF, DOCX or HTML file, a folder or glob of them, or a finished census. "
        "In Python, also a Document, or a list of Paths and Documents."
    )
    controls: Documents | None = argument(
        "A matched document that the model never saw, or a pool of them, in the same forms. "
        "Without any, nothing is claimed."
    )
    _: KW_ONLY
    pairs: Data | None = argument(
        "In place of those two, a table with the columns data and controls."
    )
    exclude: Data | None = argument(EXCLUDE)


@takes(CensusCall, checked=False)
def census(call: CensusCall) -> Census:
    """Scores every window of a document, against the best that an unseen one reaches.

    If every document is a finished run, the model may be None and the settings left out.

    Example:
        >>> model, windows = "EleutherAI/pythia-70m", {"prefix": 16, "suffix": 16, "stride": 100}
        >>> result = jaxmem.census(model, "book.txt", "control.txt", **windows)
        >>> result.verdict(), round(result.p_value(), 3)
        ('inconclusive', 0.217)
    """
    named = set(filter(call.has, ("data", "controls", "pairs")))
    if named not in ({"data"}, {"data", "controls"}, {"pairs"}):
        raise JaxmemError("census needs either data, with or without controls, or pairs")
    inputs, pairs, table = pair_up(call.data, call.controls, call.pairs, call.out)
    if call.training_corpus is not None and all(each.role == CANDIDATE for each in inputs):
        raise JaxmemError("training_corpus is searched for controls, and there are none")
    call = checked_call(call, inputs)
    if call.triage and call.triage_rank:
        _check_rank(call, call.triage_rank)
    inputs = [_ready(each, number, call) for number, each in enumerate(inputs, 1)]
    exclusions = read_exclusions(call.exclude)

    def with_texts(result: Census) -> Census:
        if not call.show_text:
            return result
        given = {g: [] if i.group else [i.data] for g, i in zip(result.groups, inputs, strict=True)}
        return result.with_texts(lambda group: original_document(group.scores, given[group]).text)

    with running(call.out) as run:
        if call.triage and run.begun_with("triage") and run.begun_with("triage_rank") == _OLD_RANK:
            call = call.inheriting({"triage_rank": _OLD_RANK})
        read = functools.partial(NewDocument, options=call)
        study = Study(call, inputs, read, exclusions, pairs=table)
        if call.rules == GUARDED:
            check_documents_differ(study.pending, pairs)
        census_support(lengths(study, pairs), call).announce(call.progress)

        def work(journal: Journal) -> Census:
            if call.progress and not call.triage:
                _suggest_triage(study, call)
            return with_texts(Census(shelved(study.scored(journal), len(inputs)), pairs))

        request = study.request(Census.command, pairs)
        return run.complete(request, work, lambda folder: with_texts(Census.open(folder)))


def _suggest_triage(study: Study, options: CensusCall) -> None:
    if study.model and (new := [each for each in study.pending if isinstance(each, NewDocument)]):
        from jaxmem.study.forecast import triage_forecast

        texts = [(each.role, each.described["characters"]) for each in new]
        for line in triage_forecast(study.model, texts, options).splitlines():
            say(line, options.progress)


def _ready(given: Input, number: int, options: CensusOptions) -> Input:
    """Checks a finished run, and names a text that is no file."""
    if group := given.group:
        check_complete(group, guarded=options.rules == GUARDED)
        if options.show_text:
            original_document(group.scores, [])  # fails now rather than after the scoring
    elif path_of(given.data) is None:
        name = f"{'document' if given.role == CANDIDATE else CONTROL} {number}"
        return given._replace(data=Document.read(given.data, options.layout, name))
    return given


def _check_rank(options: CensusOptions, rank: int) -> None:
    """A bad rank foretells a score of zero only where every token must be in some top k."""
    if options.epsilon:
        raise JaxmemError("triage_rank takes no epsilon: an edit can replace a badly ranked token")
    for decoding in (each for each in options.decodings if not each.greedy):
        if decoding.top_k is None:
            raise JaxmemError(
                f"triage_rank needs top_k in every decoding, and {decoding.name} has none"
            )
        if decoding.top_k > rank:
            raise JaxmemError(
                f"triage_rank={rank} would skip windows that {decoding.name} can "
                "produce; set it to several times top_k"
            )


COMMAND = Command(
    showing(census),
    "Find how much of a document, or of each in a folder, is memorized, against a control.",
    described_fields(CensusCall),
    required=("out",),
)
