"""The HTML report, read back by a parser."""

import re
import shlex
import subprocess
from html.parser import HTMLParser

import pytest
from tiny_models import write_draft, write_model

FIGURES = ["speedup", "speed", "shapes", "rounds", "verify", "ranks", "confidence", "validation"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def figures(self):
        return [attributes["id"] for tag, attributes in self.elements if tag == "figure"]

    def assert_self_contained(self):
        assert not {tag for tag, _ in self.elements} & {"script", "link", "img", "image", "iframe"}
        ids = [attributes["id"] for _, attributes in self.elements if "id" in attributes]
        assert len(ids) == len(set(ids))
        for _, attributes in self.elements:
            for key, value in attributes.items():
                assert key != "src"
                assert not key.startswith("on")
                links = [value] if key.endswith("href") else re.findall(r"url\((.*?)\)", value)
                assert all(link[0] == "#" and link[1:] in ids for link in links)


@pytest.fixture(scope="module")
def database(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_model(folder / "the target", "llama")
    write_draft(folder / "draft", folder / "the target")
    line = [build / "draftune", "calibrate", "--target", folder / "the target", "--draft", folder / "draft"]
    options = "--batch 1,4 --temperature 0.7 --max-tokens 16 --max-shape 3,2,8 --budget 2"
    subprocess.run([*line, *options.split(), "--db", folder / "runs.db"], check=True, capture_output=True)
    return folder / "runs.db"


def report(build, database, path, **options):
    line = [build / "draftune", "report", "--db", database, "--out", path]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def test_names_and_start_up_files_run_nothing(build, tmp_path, monkeypatch):
    (tmp_path / ".gnuplot").write_text("system 'touch hit'\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    name = b"org/<script>x</script> a_b&c \"`touch hit`\" $(touch hit)'\nEND\nsystem 'touch hit'\n\xff"
    html = subprocess.check_output([build / "tests" / "probe_reports", "page", name], cwd=tmp_path)
    page = Page(html.decode())
    page.assert_self_contained()
    assert page.figures() == FIGURES
    assert any(text.startswith("Target: org/<script>x</script> a_b&c") for text in page.texts)
    assert {"3,1,4", "5,4,8"} <= set(page.texts)
    assert "5,8,64" not in page.texts
    assert not (tmp_path / "hit").exists()


def test_the_page_holds_a_command_that_repeats_the_run(build, database, tmp_path):
    assert report(build, database, tmp_path / "report.html").returncode == 0
    page = Page((tmp_path / "report.html").read_text())
    page.assert_self_contained()
    assert set(FIGURES[:6]) <= set(page.figures())
    assert any("se this draft." in text for text in page.texts)
    (command,) = (shlex.split(text) for text in page.texts if text.startswith("draftune calibrate"))
    again = [build / "draftune", *command[1:], "--budget", "1", "--no-validate", "--db", tmp_path / "new.db"]
    subprocess.run(again, check=True, capture_output=True)


def test_no_gnuplot_is_one_line_with_the_fix(build, database, tmp_path):
    result = report(build, database, tmp_path / "report.html", env={"PATH": str(tmp_path)})
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "install gnuplot" in line
    assert not (tmp_path / "report.html").exists()
