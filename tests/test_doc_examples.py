"""The manual works as typed, its links lead somewhere, and its reference is up to date."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from mmengine import DefaultScope

from shiftvit_mm.apis import demo
from shiftvit_mm.checkpoint.download import OfflineError
from shiftvit_mm.cli import build_parser, main
from shiftvit_mm.tasks import task_named

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
HEREDOC = re.compile(r"(?ms)^cat > (\S+) <<'END'\n(.*?)^END\n")


def blocks(page):
    return BLOCK.findall((ROOT / page).read_text("utf-8"))


def command_lines(script):
    lines = HEREDOC.sub("", script).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(language, text):
    if language == "python":
        with DefaultScope.overwrite_default_scope("mmengine"):
            exec(text, {})
        return
    for name, content in HEREDOC.findall(text):
        Path(name).write_text(content)
    for program, *arguments in command_lines(text):
        assert (program, main(arguments)) == ("shiftvit-mm", 0), arguments


@pytest.fixture
def guide(tmp_path, monkeypatch):
    """The guide's blocks, in the folder that its first block leaves."""
    (_, set_up), *rest = blocks("docs/guide.md")
    (copy,) = (words for words in command_lines(set_up) if words[0] == "cp")
    shutil.copy(ROOT / copy[1], tmp_path / Path(copy[2]).name)
    monkeypatch.chdir(tmp_path)
    return rest


def test_the_pretrained_model_names_the_photo(guide, monkeypatch, capsys):
    try:
        follow(*guide[0])
    except OfflineError as error:
        pytest.skip(str(error))
    monkeypatch.chdir(ROOT)
    follow(*next(block for block in blocks("README.md") if block[0] == "python"))
    assert re.fullmatch(r"espresso 0\.\d+\nespresso\n", capsys.readouterr().out)


def test_the_rest_of_the_guide_works_as_typed(guide, monkeypatch):
    # The one difference: the demo draws 6 training images and takes 2 steps.
    task = task_named("detection")
    short = replace(task, demo=replace(task.demo, images=6, steps=2))
    monkeypatch.setattr(demo, "task_named", lambda name: short)
    for block in [*guide[1:], *blocks("docs/predict.md")]:
        follow(*block)
    prose = BLOCK.sub("", (ROOT / "docs/guide.md").read_text("utf-8"))
    named = re.findall(r"`((?:demo|run|predictions|work_dirs)/\S+|\w+\.jpg)`", prose)
    assert len(named) > 5
    assert [name for name in named if not Path(name).exists()] == []


def test_every_command_in_the_docs_parses():
    parser = build_parser()
    scripts = [text for page in PAGES for language, text in blocks(page) if language == "bash"]
    lines = [words for text in scripts for words in command_lines(text) if "shiftvit-mm" in words]
    assert len(lines) > 40
    for words in lines:
        parser.parse_args(words[words.index("shiftvit-mm") + 1 :])


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)", BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_and_every_page_named_in_the_source_exists():
    links = [
        (page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(
            r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', page.read_text("utf-8")
        )
    ]
    for folder in ("shiftvit_mm", "configs", "benchmarks", "tools"):
        for source in (*ROOT.glob(f"{folder}/**/*.py"), *ROOT.glob(f"{folder}/*.yml")):
            names = re.findall(r"\bdocs/[\w/]+\.md", source.read_text("utf-8"))
            links += [(ROOT / name, "") for name in names]
    assert len(links) > 200
    assert [
        f"{path}#{anchor}"
        for path, anchor in links
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


def test_the_reference_has_not_drifted():
    pages = runpy.run_path(str(ROOT / "benchmarks/reference.py"))["pages"]()
    assert len(pages) == 5
    for path, text in pages.items():
        assert path.read_text("utf-8") == text, "Run `python benchmarks/reference.py`."
