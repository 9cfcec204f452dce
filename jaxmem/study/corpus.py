"""What a training corpus says of a run's sequences: their repetitions, and contamination."""

import itertools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from tqdm.auto import tqdm

from jaxmem.core import hosts
from jaxmem.core.columns import CONTAMINATED, CONTROL, REPETITIONS
from jaxmem.core.errors import JaxmemError
from jaxmem.core.options import Settings
from jaxmem.core.provenance import Provenance
from jaxmem.results.scores import Scores
from jaxmem.study.inputs import check_layout_used
from jaxmem.study.notices import announce
from jaxmem.study.recovery import by_row
from jaxmem.text.contamination import PROBE_TOKENS, NearDuplicates
from jaxmem.text.corpus import Cuts, scan
from jaxmem.text.records import Record
from jaxmem.text.repetitions import MatchCounter, TokenCounter
from jaxmem.text.sequences import Language, Sequences
from jaxmem.text.source import Data, Source


class CorpusFindings:
    """Reads the corpus once, to count the suffixes of `counted` and to look for `controls`."""

    def __init__(
        self,
        corpus: Data,
        language: Language,
        options: Settings,
        *,
        counted: Sequence[Sequences] = (),
        controls: Sequence[Sequences] = (),
        progress: bool,
    ):
        counter: MatchCounter | TokenCounter | None = None
        if counted:
            counter = (
                MatchCounter(counted, options.target) if options.target else TokenCounter(counted)
            )
        probed = Cuts(controls, PROBE_TOKENS) if controls else None
        # A target near the start of its text has few tokens before it. It stays, to be safe.
        unsearched = 0 if probed is None else probed.too_short
        if unsearched and not options.target and options.group_by != REPETITIONS:
            raise JaxmemError(
                f"a search of the corpus needs controls of at least {PROBE_TOKENS} tokens"
            )
        duplicates = NearDuplicates(probed) if probed else None

        source, quiet = Source(corpus, options.corpus_layout), not (progress and hosts.is_first())
        rest = _records(source)
        first = next(rest)  # a corpus may take hours, so its layout is checked at once
        check_layout_used(options.corpus_layout, [source.describe()], corpus=True)
        records = tqdm(itertools.chain([first], rest), "corpus", unit=" documents", disable=quiet)
        scan(records, language, [each for each in (counter, duplicates) if each])
        self._described = source.describe()
        announce("training corpus", self._described, progress)
        self._counted, self._controls = counted, controls
        self._sought = {"searched_for": "contamination", "controls_too_short_to_search": unsearched}
        self._counts = counter.counts() if counter else {}
        self._reasons = {}
        if probed and duplicates:
            found = duplicates.found.items()
            self._reasons = {
                probed.hash(i): f"near-duplicate of {source.without_folder(at)}" for i, at in found
            }

    def noted_in(self, provenance: Provenance, role: str) -> Provenance:
        if role != CONTROL and not self._counted:
            return provenance
        sought = self._sought if role == CONTROL else {"searched_for": REPETITIONS}
        settings = provenance["settings"] | {"training_corpus": {**self._described, **sought}}
        return provenance | {"settings": settings}

    def added_to(self, scores: Scores, role: str) -> Scores:
        """Controls get their contamination, on top of any found before, and others their counts."""
        table, groups = scores.table, self._controls if role == CONTROL else self._counted
        if not groups:
            return scores
        fingerprint = scores.data["fingerprint"]
        sequences = next(each for each in groups if each.data["fingerprint"] == fingerprint)
        # Not the table's own hashes: an older run's were made with another key, or with none.
        own = by_row(scores, sequences, sequences.hashes()[sequences.indices])
        hashes = pa.array(own).cast(pa.string())
        if role == CONTROL:
            name, column = CONTAMINATED, _by_hash(hashes, self._reasons, pa.string())
            column = pc.coalesce(table[name], column) if name in table.column_names else column
        else:
            name, column = REPETITIONS, _by_hash(hashes, self._counts, pa.int64()).fill_null(0)
        table = scores.without(name).append_column(name, column)
        return Scores(table, self.noted_in(scores.provenance, role))


def _records(corpus: Source) -> Iterator[Record]:
    """The readers advise the data's flags, and the corpus has its own."""
    try:
        yield from corpus
    except JaxmemError as error:
        message = re.sub(r"--text_column(, or two with .*)?", "--corpus_column", str(error))
        raise JaxmemError(message.replace("--format", "--corpus_format")) from error


def _by_hash(hashes: pa.Array, values: dict, kind: pa.DataType) -> pa.Array:
    places = pc.index_in(hashes, pa.array(list(values), pa.string()))
    return pa.array(list(values.values()), kind).take(places)
