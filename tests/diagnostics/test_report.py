import base64
import json
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import subpool_dgl as sp
from subpool_dgl.diagnostics.report import Report
from subpool_dgl.evaluation.job import Job
from subpool_dgl.evaluation.methods import METHODS
from subpool_dgl.evaluation.run import run_once
from tests.estimators.test_estimators import name_classes
from tests.graphs import edited, pair
from tests.tables import Tables

NAMES = [
    "<script>document.write('r'+'an')</script>",
    "$\\frac{a$",
    '"><img src=x>',
    "{{ 7*7 }} 詐欺",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def values(self, attribute):
        return [found[attribute] for _, found in self.elements if attribute in found]


def write_report(path, method, is_labeled=True):
    source, target = (replace(name_classes(data, NAMES), name="</title><b>jan") for data in pair())
    if not is_labeled:
        target = replace(target, graph=edited(target, label=None))
    job = Job([source], target, {"epochs": 5, "finetune_epochs": 5})
    run = run_once(job, METHODS[method], 0, keep_model=True, verdict=True)
    Report(method, run.model, [source], target, run.held_out, run.verdict, job.metric).write(path)
    return run


@pytest.mark.parametrize(
    ("method", "is_labeled"), [("auto", True), ("auto", False), ("erm", True), ("sp", False)]
)
def test_page_is_complete_and_self_contained(tmp_path, method, is_labeled):
    run = write_report(tmp_path / "report.html", method, is_labeled)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    sections = ["ranking", "lengths", "top", "changes", "verdict", "research"]
    sections += ["candidates"] * (method == "auto") + ["graphs", "embeddings"]
    sections += ["curves"] * bool(run.model.history_) + ["classes"]
    assert page.values("id") == sections and not page.values("href")
    pictures = [
        base64.b64decode(address.removeprefix("data:image/png;base64,"))
        for address in page.values("src")
    ]
    assert [picture[:4] for picture in pictures] == [b"\x89PNG"] * (2 + ("curves" in sections))
    assert run.verdict.evidence in page.texts and any("CMD" in text for text in page.texts)


def test_queue_sections_come_first_and_charts_are_collapsed(tmp_path, subpool):
    source, target = Tables(1, class_prior=(0.8, 0.2)), Tables(2, 0.5, class_prior=(0.8, 0.2))
    later = target.write(tmp_path / "later", a=target.nodes["a"] + 1)
    files = "--report", tmp_path / "r.html", "--json", tmp_path / "r.json", "--save", tmp_path / "m"
    subpool("transfer", "--source", source.write(tmp_path / "earlier"), "--target", later, *files)
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    result = json.loads((tmp_path / "r.json").read_text())
    assert f"{result['mean']:.1f}%" in page.texts
    assert any("{:.1f} to {:.1f}".format(*result["interval"]) in text for text in page.texts)
    queue = sp.load_model(tmp_path / "m").queue(sp.load(later), top=10)
    assert next(text for text in page.texts if text in {*queue["id"]}) == queue["id"][0]
    assert {*queue["id"], *queue["reasons"][0].split("; ")} <= set(page.texts)
    assert "a" in page.texts and "b" not in page.texts
    assert ("details", {"id": "research"}) in page.elements


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_user_names_as_text(tmp_path):
    def inject_markup(tables):
        names = {"a": NAMES[2], "amount": NAMES[3]}
        nodes = tables.nodes.rename(columns=names).replace({"ok": NAMES[0], "bad": NAMES[1]})
        return replace(sp.from_tables(nodes, tables.edges), name="</title><b>jan")

    job = Job([inject_markup(Tables(1))], inject_markup(Tables(2, 0.5, prefix="<b>")), {})
    run = run_once(job, METHODS["auto"], 0, keep_model=True, verdict=True)
    findings = run.held_out, run.verdict, job.metric
    Report("auto", run.model, job.sources, job.target, *findings).write(tmp_path / "report.html")
    flags = [
        "--headless",
        "--no-sandbox",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
    ]
    shown = subprocess.run(
        ["chromium", *flags, (tmp_path / "report.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=True,
    )
    page = Page(shown.stdout)
    assert {*NAMES[:2], "Transfer to </title><b>jan"} <= set(page.texts)
    assert all(any(text.startswith(name) for text in page.texts) for name in ("<b>", *NAMES[2:]))
    assert not {"script", "b"} & {tag for tag, _ in page.elements} and len(page.values("src")) == 2
