"""Joins a paragraph's lines, and the words that their ends have split."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable

# Chinese and Japanese, with their punctuation, which put no space between words.
UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")

_WORD = re.compile(r"\w+(?:-\w+)*")
# Around a line's end, where no space was: at a dash, a slash or a soft hyphen.
_TIGHT = re.compile(rf"\S[-—–\u00ad]\n|\S/\n[^A-Z]|\n—\S|{UNSPACED.pattern}\n|\n{UNSPACED.pattern}")
_SUSPENDED = {"and", "or"}  # as in "pre- and post-war"
_ALWAYS_HYPHENATED = {"self", "well", "non"}


class Vocabulary:
    """A document's own words, which are the evidence for whether a hyphen is the author's."""

    def __init__(self, lines: Iterable[str]):
        self._counts: Counter[str] = Counter()
        splits = []
        for before, line in itertools.pairwise(["", *lines]):
            words = _WORD.findall(line.lower())
            if split := _split_word(before, line):
                splits.append(split)
                words = words[1:]
            if line.endswith("-"):
                words = words[:-1]
            for word in words:
                parts = word.split("-")
                self._counts.update(parts + [f"{a}-{b}" for a, b in itertools.pairwise(parts)])
        known = [self._is_known_compound(*split) for split in splits]
        # Of a split word that occurs nowhere else: how many of its halves must be words for the
        # hyphen to stay. Most word processors and browsers add no hyphen of their own.
        if known.count(False) > known.count(True) / 4:
            self._halves_needed = 2
        else:
            self._halves_needed = 0 if known.count(True) > 1 else 1

    def join(self, lines: list[str]) -> str:
        joined = (self._ending(line, following) for line, following in itertools.pairwise(lines))
        return "".join(joined) + lines[-1]

    def after_initial(self, initial: str, line: str) -> str:
        """The line with its drop capital, which may be a word by itself."""
        word = initial[-1] + "".join(_WORD.findall(line)[:1])
        alone = initial[-1] in "AI" and word.lower() not in self._counts
        return f"{initial} {line}" if alone else initial + line

    def _ending(self, line: str, following: str) -> str:
        """The line as it stands in its paragraph, with any space after it."""
        if split := _split_word(line, following):
            head, tail = split
            if tail in _SUSPENDED and not self._counts[(head + tail).lower()]:
                return line + " "
            chained = line.endswith(f"-{head}-") or following.startswith(f"{tail}-")
            return line if self._is_compound(head, tail, chained) else line[:-1]
        return line if _TIGHT.search(f"{line[-2:]}\n{following[:2]}") else line + " "

    def _is_compound(self, head: str, tail: str, chained: bool) -> bool:
        """`chained` says that the word has another hyphen, as "state-of-the-art" does."""
        if (known := self._is_known_compound(head, tail)) is not None:
            return known
        if not (head + tail).isalpha() or (tail[0].isupper() != head[-1].isupper()):
            return True
        words = sum(len(half) > 2 and half.lower() in self._counts for half in (head, tail))
        evidence = words + 1 if chained else words
        return head.lower() in _ALWAYS_HYPHENATED or evidence >= self._halves_needed

    def _is_known_compound(self, head: str, tail: str) -> bool | None:
        """Which way the document more often spells the word within a line, if it ever does."""
        hyphenated = self._counts[f"{head}-{tail}".lower()]
        solid = self._counts[f"{head}{tail}".lower()]
        return hyphenated > solid if hyphenated or solid else None


def _split_word(line: str, following: str) -> tuple[str, str] | None:
    """The two halves of a word, if a hyphen at the line's end splits one."""
    if not line.endswith("-"):
        return None
    head, tail = re.match(r"-(\w+)", line[::-1]), re.match(r"\w+", following)
    return (head[1][::-1], tail[0]) if head and tail else None
