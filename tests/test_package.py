"""The main job, the data sets, the import, and the examples in the docs."""

import doctest
import http.server
import importlib
import os
import pkgutil
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tmlepy as tp
from tmlepy import datasets
from tmlepy.__main__ import main

ROOT = Path(__file__).parent.parent
MODULES = ["tmlepy", *(module.name for module in pkgutil.walk_packages(tp.__path__, "tmlepy."))]


def test_main_job_is_near_the_published_estimate(capsys):
    main([])
    line = re.search(r"^ate .*", capsys.readouterr().out, re.MULTILINE)[0]
    assert float(line.split()[-1]) == pytest.approx(3.5, abs=0.25)


def test_import_and_glms_leave_heavy_libraries_alone():
    code = (
        "import sys, tmlepy as tp;"
        "str(tp.tmle('fev ~ smoke | age', tp.datasets.load('fev')).fit('glm'));"
        "print({'sklearn', 'xgboost', 'pygam', 'matplotlib', 'statsmodels'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", datasets.available().index.drop("rhc"))
def test_shipped_data_are_as_described(name):
    assert datasets.describe(name).startswith(f"{len(datasets.load(name)):,} ")


def rhc_file():
    columns = [pair.split(":")[0] for pair in datasets._RHC_COLUMNS.split()]
    raw = pd.DataFrame(0, index=[0, 1], columns=columns).assign(
        cat1=["MOSF w/Sepsis", "Coma"], ca=["No", "Yes"], age=[49.9, 80], death=["No", "Yes"]
    )
    raw = raw.assign(sadmdte=10, dschdte=[15, None], dthdte=[None, 12], swang1=["RHC", "No RHC"])
    return raw.iloc[np.arange(5735) % 2].assign(ptid=range(5735)).to_csv().encode()


@pytest.fixture
def replies(monkeypatch):
    """A local server in place of the real one, which sends these files in turn."""
    queue = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if queue else 404)
            self.end_headers()
            self.wfile.write(queue.pop(0) if queue else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "RHC_URL", f"http://127.0.0.1:{server.server_port}/rhc.csv")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield queue
        server.shutdown()


def test_rhc_is_downloaded_once(tmp_path, monkeypatch, replies):
    replies.append(rhc_file())
    rhc = datasets.load("rhc", cache=tmp_path / "cache")
    monkeypatch.setenv("TMLEPY_DATA", str(tmp_path / "cache"))
    pd.testing.assert_frame_equal(datasets.load("rhc"), rhc)
    assert rhc[["los", "rhc", "disease_category", "age"]].head(2).to_numpy().tolist() == [
        [5, 1, "MOSF", "under 50"],
        [2, 0, "Other", "80 and over"],
    ]


def test_part_of_rhc_is_never_cached_or_loaded(tmp_path, replies):
    whole = rhc_file()
    replies += [whole[: len(whole) // 2], whole[:-12], b"<html>Moved</html>"]
    with pytest.raises(tp.TmlepyError, match=r"could not be downloaded.*5,735 rows"):
        datasets.load("rhc", cache=tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "rhc_raw.csv").write_bytes(whole[:9000])
    replies += [b"", whole]
    assert len(datasets.load("rhc", cache=tmp_path)) == 5735
    assert (tmp_path / "rhc_raw.csv").read_bytes() == whole


@pytest.mark.parametrize(
    ("stream", "disable", "shown"),
    [("log", "", False), ("terminal", "", True), ("notebook", "", True), ("terminal", "1", False)],
)
def test_a_progress_bar_shows_only_where_it_is_watched(stream, disable, shown):
    code = f"""
import io, sys
from tmlepy.parallel import Resources
class Stream(io.StringIO):
    __module__ = {"ipykernel.iostream" if stream == "notebook" else "io"!r}
    def isatty(self): return {stream == "terminal"}
sys.stderr = Stream()
print(not Resources(progress=True).bar(1, "fit").disable)"""
    env = {k: v for k, v in (os.environ | {"TQDM_DISABLE": disable}).items() if v}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [b"%r" % shown]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    module = importlib.import_module(name)
    outcome = doctest.testmod(module)
    assert not outcome.failed
    assert outcome.attempted >= Path(module.__file__).read_text(encoding="utf-8").count(">>> ")


@pytest.mark.parametrize("module", [tp, tp.learners, tp.scenarios, tp.datasets, tp.book])
def test_public_names_have_examples(module):
    docstrings = {name: getattr(module, name).__doc__ or "" for name in module.__all__}
    example = re.compile(r"Examples\n *-{8}\n.*>>> ", re.DOTALL)
    assert [name for name, text in docstrings.items() if not example.search(text)] == []


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"::: tmlepy\.(\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert {*tp.__all__, *(f"learners.{name}" for name in tp.learners.__all__)} <= set(listed)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_docs_run_and_their_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    # Under any other label, Python code would not be run.
    assert set(re.findall(r"```(\w+)", text)) <= {"python", "r", "sh", "text"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "docs"})
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
