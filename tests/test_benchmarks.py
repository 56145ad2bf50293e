"""The benchmarks' studies, and their tables in the docs."""

import importlib
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(not (ROOT / "benchmarks").is_dir(), reason="not in an sdist")


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    importlib.import_module("benchmarks.studies")
    importlib.import_module("benchmarks.tables")
    return importlib.import_module("benchmarks")


def read(docs):
    return "".join(page.read_text(encoding="utf-8") for page in sorted(docs.glob("*.md")))


def test_each_study_has_one_pair_of_markers_and_the_reverse(benchmarks):
    text, studies = read(ROOT / "docs"), sorted(benchmarks.studies.discover())
    assert sorted(re.findall(r"<!-- study (\S+)", text)) == studies
    assert sorted(block[2] for block in benchmarks.tables.BLOCK.finditer(text)) == studies


def test_writing_replaces_only_its_own_table(benchmarks, tmp_path):
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    # This name begins another study's, which has its table earlier on the same page.
    name = "speed/largest"
    start, end = f"<!-- study {name} -->", f"<!-- end {name} -->"
    before, after = read(docs).partition(start)[0], read(docs).partition(end)[2]
    benchmarks.tables.write(name, [("Work", "n"), ("a | b", 1000)], docs)
    table = "| Work | n |\n|---|--:|\n| a \\| b | 1,000 |"
    assert read(docs) == f"{before}{start}\n\n{table}\n\n{end}{after}"
    with pytest.raises(LookupError, match="speed/absent"):
        benchmarks.tables.write("speed/absent", [("Work",)], docs)
