"""The pages of a sweep and its runs in a browser and in print, and their LaTeX."""

import csv
import json
import re
import subprocess
from collections import Counter
from html import unescape
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest

import sre
from sre.cli import execute_command
from sre.report.builder import ReportBuilder, Section
from sre.report.formatting import ResultFormatter
from sre.report.multirun.sweep_tables import SweepTables
from sre.report.provenance import describe_commit, format_title, get_corpus_label
from sre.report.summary import summarise_results
from sre.report.tables import GroupedHeading, ReportTable, render_documents
from tests.experiment.conftest import ExperimentRunner
from tests.experiment.test_report import SPECIAL_TEXT
from tests.figures import draw_and_check_layout, get_legend_labels
from tests.pages import read_page_command, require_program, run_browser

SYSTEMS = ["gmm_ubm", "eigenchannel"]
NORMS = ["none", "z", "t", "zt"]
MEASUREMENT_SCRIPT = """<body onload="document.body.textContent = JSON.stringify(
    Array.from(document.querySelectorAll('iframe'), frame => {
        const page = frame.contentDocument;
        page.querySelectorAll('details').forEach(details => details.open = true);
        const list = (selector, read) => Array.from(page.querySelectorAll(selector), read);
        return {
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            images: list('img', image => image.naturalWidth),
            links: list('a', link => link.href),
            cells: list('td', cell => cell.textContent),
            tables: page.querySelectorAll('h3').length - page.querySelectorAll('pre').length,
            scripts: page.scripts.length,
            background: frame.contentWindow.getComputedStyle(page.body).backgroundColor,
            answer: page.getElementById('answer').getBoundingClientRect().bottom,
            plot: page.images[0].getBoundingClientRect().bottom,
        };
    }))">"""


@pytest.fixture(scope="module")
def sweep(synthetic_corpus_directory, tmp_path_factory):
    """A rank sweep of two systems under four norms. All its figures are one real plot."""
    runner = ExperimentRunner(
        tmp_path_factory.mktemp("pages"), SimpleNamespace(readouterr=lambda: ("", ""))
    )
    synthetic_corpus_directory.copy(runner.data_directory)
    for name in ("enrolments", "trials"):
        runner.edit_table(name, lambda table: table.assign(model=SPECIAL_TEXT + table["model"]))
    render_plot = sre.report.plots.render_plot
    plots = []
    files = []

    def record_plot(plot, formats):
        if not plots:
            files.extend(render_plot(plot, formats))
        plots.append(plot)
        return [data + bytes(len(plots)) for data in files]  # a viewer ignores the suffix

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("sre.report.plots.render_plot", record_plot)
        settings = f"systems=[{','.join(SYSTEMS)}]", f"norms=[{','.join(NORMS)}]", "name=a b"
        directory = runner.run("-m", "rank=0,3", *settings)
    run = directory.with_name("a b_rank-3")
    return SimpleNamespace(directory=directory, run=run, plots=plots)


def test_pages_link_to_files_and_fit_viewports(sweep, tmp_path):
    pages = [directory / "report.html" for directory in (sweep.run, sweep.directory)]
    frames = (
        f'<iframe width={width} height=720 src="{page.as_uri()}"></iframe>'
        for page in pages
        for width in (1280, 360)
    )
    (path := tmp_path / "frames.html").write_text(
        f'<meta charset="utf-8">{MEASUREMENT_SCRIPT}{"".join(frames)}'
    )
    dark_mode = "--blink-settings=preferredColorScheme=0"
    stdout = run_browser(path, "--dump-dom", "--allow-file-access-from-files", dark_mode)
    views = json.loads(unescape(re.search(r">(\[.*\])</body>", stdout)[1]))
    for view, other_page in zip(views, [pages[1], pages[1], pages[0], pages[0]], strict=True):
        targets = [Path(unquote(urlsplit(link).path)) for link in view["links"]]
        assert [target for target in targets if not target.is_file()] == []
        assert other_page in targets
        counts = Counter(target.suffix for target in set(targets))
        assert counts[".csv"] == counts[".tex"] == view["tables"] > 5
        assert counts[".pdf"] == len(view["images"]) > 2
        assert all(view["images"])
        assert view["overflow"] == view["scripts"] == 0
        assert view["background"] == "rgb(26, 26, 26)"
    wide, narrow = views[:2]
    assert any(cell.startswith(SPECIAL_TEXT) for cell in wide["cells"])
    assert max(wide["answer"], wide["plot"]) < 720
    assert narrow["answer"] < 720


def build_wide_table():
    headings = (GroupedHeading(f"system {n // 3}", f"metric {n % 3}") for n in range(36))
    rows = [["id", *(f"{row}.{n:02} ({row}.11–{row}.99)" for n in range(36))] for row in (71, 72)]
    return ReportTable("Wide", ["id", *headings], rows)


@pytest.mark.parametrize("page", ["sweep", "wide"])
def test_a4_print_keeps_every_cell(sweep, tmp_path, page):
    directory = sweep.directory
    if page == "wide":
        directory = tmp_path
        builder = ReportBuilder(ResultFormatter(), [])
        long_id = ReportTable("Ids", ["id", "score"], [["x" * 300, "98.76"]])
        builder.add_section(Section("All", tables=[build_wide_table(), long_id], is_collapsed=True))
        (directory / "report_tables").mkdir()
        for name, contents in builder.render_files("title", "results").items():
            (directory / name).write_text(contents)
    html = (directory / "report.html").read_text()
    (path := tmp_path / "a4.html").write_text(html.replace("<style>", "<style>@page {size: A4}"))
    run_browser(path, f"--print-to-pdf={tmp_path}/a4.pdf")
    text = subprocess.check_output([require_program("pdftotext"), tmp_path / "a4.pdf", "-"])
    expected = Counter(
        number
        for table in directory.glob("report_tables/*.csv")
        for row in csv.reader(table.read_text().splitlines())
        for number in re.findall(r"\d+\.\d+", " ".join(row))
    )
    assert len(expected) > 50
    assert expected - Counter(re.findall(r"\d+\.\d+", text.decode())) == Counter()


def test_latex_compiles_and_fits_page(sweep, tmp_path):
    pdflatex = require_program("pdflatex")
    rows = [["* " + SPECIAL_TEXT, "1.00 ± 0.10", "2.00 (1.00–3.00)"]] * 100
    header = ["x", GroupedHeading("a", "raw minDCF × 100"), GroupedHeading("a", "tr(d²)")]
    table = ReportTable(SPECIAL_TEXT, header, rows, name=SPECIAL_TEXT)
    body = render_documents("t", "", [table, table, build_wide_table()], [SPECIAL_TEXT])["t.tex"]
    summary = (sweep.directory / "summary.tex").read_text()
    start = r"\documentclass{article}\usepackage{booktabs}\textwidth=178mm\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{body}\\clearpage\n{summary}\\end{{document}}\n")
    log = subprocess.check_output([pdflatex, "-halt-on-error", "t.tex"], cwd=tmp_path, input=b"")
    assert b"too large" not in log
    assert b"Overfull" not in log
    labels = re.findall(r"newlabel\{(.*?)\}", (tmp_path / "t.aux").read_text())
    assert len(set(labels)) == 3 + summary.count(r"\label")


def test_rank_sweep_shows_every_norm(sweep):
    results = sre.read_results(sweep.directory).query("set == 'eval' and system == 'eigenchannel'")
    table = pd.read_csv(sweep.directory / "report_tables/summary-eval.csv")
    actual = table.set_index(["norm", "rank"])["eigenchannel, EER"].to_dict()
    expected = 100 * results.set_index(["norm", "rank"])["eer"]
    assert actual == pytest.approx(expected.to_dict(), abs=0.0051)
    differences = pd.read_csv(sweep.directory / "report_tables/differences-eval.csv")
    assert differences["system"].str.startswith("eigenchannel").tolist() == [True] * 4
    assert [row[0].title for row in sweep.plots[-1].rows] == [
        f"mine, eval: {norm}" for norm in ("no norm", "Z-norm", "T-norm", "ZT-norm")
    ]
    assert list(sweep.plots[-1].legend) == SYSTEMS


def test_page_command_repeats_one_run_of_sweep(sweep):
    arguments = read_page_command(sweep.run)
    assert {"rank=3", "name=a b_rank-3"} <= set(arguments)
    record = execute_command(arguments)
    assert record.directory == sweep.run
    assert not any(counts.computed for counts in record.step_counts.values())
    assert "rank=0,3" in read_page_command(sweep.directory)
    for directory in (sweep.run, sweep.directory):
        page = (directory / "report.html").read_text()
        assert "<dd>12 in training, 6 in dev, 6 in eval</dd>" in page
        assert re.search(r"<dt>Date</dt><dd>20\d\d-\d\d-\d\d", page)


def test_compare_many_systems_has_panel_per_experiment(sweep, runner, tmp_path, monkeypatch):
    monkeypatch.setattr("sre.report.metric_sections.MAX_CURVES", 3)
    comparison = sre.compare(sweep.directory, by=[], resamples=100)
    comparison.write(tmp_path / "out")
    figure = draw_and_check_layout(runner.plots[1])
    assert [axes.get_title() for axes in figure.axes] == [f"mine, eval: rank={n}" for n in (0, 3)]
    assert [label.partition(",")[0] for label in get_legend_labels(figure)] == SYSTEMS


def build_difference(system, baseline, difference, **columns):
    bounds = {"": difference, "_low": difference - 0.01, "_high": difference + 0.01}
    values = {m + suffix: value for m in ("min_dcf", "eer") for suffix, value in bounds.items()}
    norms = {"norm": "none", "baseline_norm": "none"}
    return {"set": "eval", "system": system, "baseline": baseline} | norms | values | columns


@pytest.mark.parametrize(("difference", "line_count"), [(0.02, 2), (0.005, 0), (-0.02, 0)])
def test_summary_names_significantly_better_system(difference, line_count):
    results = pd.DataFrame(
        {
            "set": ["dev", "dev", "eval", "eval"],
            "system": ["a", "b"] * 2,
            "min_dcf": [0.02, 0.01, 0.03, 0.03 + difference],
        }
    ).assign(norm="none", role="", corpus="", eer=0.1, act_dcf=0.1, calibrated_cllr=0.1)
    comparisons = pd.DataFrame([build_difference("b", "a", difference)])
    lines = summarise_results(results, comparisons, ResultFormatter()).format_lines()
    assert lines[0] == "b is best on dev."
    prefix = "On eval, a is significantly better than the selected system"
    better_lines = [line for line in lines if line.startswith(prefix)]
    assert len(better_lines) == line_count
    assert all("-2.00 (-3.00 to -1.00)" in line for line in better_lines)


INTERVAL_NOTE = "Parentheses give 95% confidence intervals."


def summarise_system(sets, **columns):
    """Return the summary of one system on `sets`, a dict of their roles."""
    metrics = dict.fromkeys(["min_dcf", "eer", "act_dcf", "calibrated_cllr"], 0.1)
    labels = {"set": list(sets), "role": list(sets.values()), "system": "vectors", "norm": "none"}
    results = pd.DataFrame(labels | {"corpus": "mine"} | metrics | columns)
    return summarise_results(results, pd.DataFrame(), ResultFormatter())


@pytest.mark.parametrize(
    ("first_role", "columns", "expected"),
    [
        ("development", {"overlap": False}, "Set eval of mine, held out"),
        ("development", {"overlap": True}, "Set eval of mine"),
        ("development", {"overlap": False, "pretrained": True}, "Set eval of mine"),
        ("validation", {"overlap": False}, "Set eval of mine"),
    ],
)
def test_summary_calls_set_held_out_only_if_that_was_checked(first_role, columns, expected):
    summary = summarise_system({"dev": first_role, "eval": "validation"}, **columns)
    assert summary.set_description == expected


def test_summary_of_one_system_names_it_without_selection():
    summary = summarise_system({"eval": "validation"})
    assert summary.headline == "Evaluated system: vectors."
    assert summary.set_description == "Set eval of mine"


@pytest.mark.parametrize(
    ("columns", "has_intervals"),
    [
        ({"eer_low": 0.05, "eer_high": 0.2}, True),
        ({"eer_low": float("nan"), "eer_high": float("nan")}, False),
        ({"eer_low": 0.05, "eer_high": 0.15, "eer_std": 0.05}, False),
    ],
)
def test_summary_explains_parentheses_only_if_it_has_any(columns, has_intervals):
    summary = summarise_system({"eval": "validation"}, **columns)
    assert ("(" in " ".join(summary.format_lines())) == has_intervals
    assert summary.interval_notes == ([INTERVAL_NOTE] if has_intervals else [])
    assert (INTERVAL_NOTE in summary.note) == has_intervals


def test_run_explains_parentheses_after_summary_and_not_under_table(runner):
    runner.run()
    *_, table, summary = runner.stdout.strip().split("\n\n")
    assert "minDCF" in table
    assert "(" not in table
    assert "Parentheses" not in table
    assert INTERVAL_NOTE in summary.splitlines()


def test_describe_effects_reports_all_norms():
    settings = pd.DataFrame({"set": "eval", "system": "a", "norm": ["none", "t", "z"]})
    runs = {"run": "rank=9", "baseline_run": "rank=0"}
    comparisons = pd.DataFrame(
        build_difference("a", "a", difference, norm=norm, baseline_norm=norm, **runs)
        for norm, difference in {"none": -0.02, "t": 0.005, "z": 0.03}.items()
    )
    texts = {"rank=0": {"rank": "0"}, "rank=9": {"rank": "9"}}
    tables = SweepTables(settings, comparisons, texts, ResultFormatter(), is_comparable=True)
    assert tables.describe_effects("eval") == [
        "a: rank=9 is better than rank=0, raw minDCF × 100 -2.00 (-3.00 to -1.00).",
        "a, Z-norm: rank=0 is better than rank=9, raw minDCF × 100 -3.00 (-4.00 to -2.00).",
        "No significant effect: a, T-norm.",
    ]


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        ({"name": "folder", "root": "/data/calls/"}, "calls: x"),
        ({"name": "folder", "root": "/data/vox1/wav"}, "vox1/wav: x"),
        ({"name": "manifest", "root": "/data/calls/all.csv"}, "calls: x"),
        ({"name": "kaldi", "test": "/data/sre16_test"}, "sre16_test: x"),
        ({"name": "librispeech", "root": "/data/audio"}, "librispeech: x"),
        ({"name": "synthetic"}, "demo on synthetic: x"),
    ],
)
def test_title_names_corpus_directory(corpus, expected):
    assert format_title("demo", get_corpus_label({"corpus": corpus}), "x") == expected


def test_describe_commit_only_in_checkout_root(tmp_path):
    git = [require_program("git"), "-c", "user.name=a", "-c", "user.email=a@example.org"]
    (tmp_path / "package").mkdir()
    (tmp_path / "file").write_text("first")
    for command in ("init -q", "add file", "commit -qm first", "rev-parse HEAD"):
        stdout = subprocess.check_output([*git, *command.split()], cwd=tmp_path, text=True)
    (tmp_path / "file").write_text("second")
    assert describe_commit(tmp_path) == f", commit {stdout[:10]} with uncommitted changes"
    assert describe_commit(tmp_path / "package") == ""
