"""What a report or a terminal is shown of a user's names."""

import unicodedata

import numpy as np
import pytest

from jaxmem.core.names import escaped, public_name, public_names, without_folders


@pytest.fixture(autouse=True)
def _home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/home/ann/case 7/book.txt", "book.txt"),
        ("/scratch/ann/pythia/", "pythia"),
        ("/home/ann", "~"),
        ("/", "/"),
        ("../../ann/*.txt", "*.txt"),
        ("s3://key:secret@bucket/rows.jsonl", "rows.jsonl"),
        ("EleutherAI/pythia-70m", "EleutherAI/pythia-70m"),
        ("/tmp/a\x1b[2J\n.txt", r"a\x1b[2J\n.txt"),
    ],
)
def test_a_public_name(path, shown):
    assert public_name(path) == shown


def test_public_names_tell_paths_apart_and_never_name_the_home_folder():
    paths = ["/home/ann/a/model", "/home/ann/b/model", "/home/ann/model", "model", "/srv/x/base"]
    assert public_names(paths) == ["a/model", "b/model", "model", "model (2)", "base"]
    assert public_names(["/scratch/ann/model", "/data/ann/model"]) == ["model", "model (2)"]
    rng = np.random.default_rng(0)
    for _ in range(200):
        roots = rng.choice(["/home/ann", "/srv", "here"], 6)
        paths = ["/".join([root, *rng.choice(list("ab"), rng.integers(3))]) for root in roots]
        names = public_names(paths)
        assert len(set(names)) == len(set(paths)) and "ann" not in "".join(names)


def test_a_message_loses_its_folders_and_nothing_else():
    message = "/home/Ann O'Neil/a.csv, line 3: not ('/srv/x y/b.csv') or ../c/d.txt"
    assert without_folders(message) == "a.csv, line 3: not ('b.csv') or d.txt"
    kept = "3 / 4 of org/model and/or https://example.org/a/b"
    assert without_folders(kept) == kept


def test_every_control_character_is_escaped_and_no_letter():
    everything = "".join(map(chr, range(0x10000)))
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, escaped(everything)))
    assert escaped("é 漢字 👩‍👩‍👧 τ") == "é 漢字 👩‍👩‍👧 τ"
