"""The tests' folders mirror the package, and what tests share is in modules that hold no test."""

import ast
import collections
import re

from tests.support.paths import ROOT

TESTS = ROOT / "tests"


def imported_names(path):
    """Each part of each dotted name that a file imports."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from alias.name.split(".")


def test_nothing_imports_a_test_module():
    modules = {path.stem for path in TESTS.rglob("test_*.py")}
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in TESTS.rglob("*.py")
        for name in imported_names(path)
        if name in modules
    ]
    assert found == []


def test_each_folder_of_tests_is_named_after_a_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    assert [folder for folder in folders if not (ROOT / "jaxmem" / folder).is_dir()] == []


def test_no_type_name_is_defined_twice():
    homes = collections.defaultdict(list)
    for file in (ROOT / "jaxmem").rglob("*.py"):
        for name in re.findall(
            r"^(?:class )?([A-Z][a-z]\w*)(?:[(:]| = )", file.read_text("utf-8"), re.M
        ):
            homes[name].append(file.name)
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
