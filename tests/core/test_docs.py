"""The docs' commands run, their flags exist, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys

import click
import pytest

import assay as api
from assay.audit.launch import engine_command, launch
from assay.cli import cli
from docs import generate
from tests.docs.pages import PAGES, ROOT, blocks, command_lines, follow


def commands(command=cli, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), (*path, name))


def test_every_command_s_help_has_an_example():
    assert [path for path, command in commands() if not re.search(r"Examples?:\s+\S", command.help)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_exist_and_links_resolve(page):
    known = dict(commands())
    for line in command_lines(page):
        if line.startswith("assay "):
            words = shlex.split(line, comments=True)[1:]
            command = known.get(tuple(words[:2])) or known[words[0],]
            flags = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
            own = words[: words.index("--")] if "--" in words else words
            assert {word.partition("=")[0] for word in own if re.fullmatch(r"--\S+", word)} <= flags, line
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []


def test_pages_that_the_code_names_exist():
    files = [path for folder in ("src", "examples") for path in (ROOT / folder).rglob("*.*")]
    texts = (path.read_text() for path in files if path.suffix in (".py", ".toml", ".yaml"))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    named |= {f"docs/reference/{area.page}" for area in generate.areas().values() if area.page}
    assert [name for name in sorted(named) if not (ROOT / name).exists()] == []


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generate.pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "Run: python docs/generate.py"


def test_shell_completion():
    env = {"_ASSAY_COMPLETE": "bash_complete", "COMP_WORDS": "assay check --reasoning", "COMP_CWORD": "2"}
    assert "--reasoning-effort" in subprocess.check_output(
        [sys.executable, "-m", "assay"], env=env, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["tutorial", "guides/speculation", "guides/soak", "guides/provider", "guides/pull-request"]
)
def test_a_page_works_as_written(page, tmp_path):
    follow(f"docs/{page}.md", tmp_path)


@pytest.mark.e2e
@pytest.mark.parametrize("page", ["quantisation", "new-architecture"])
def test_a_guide_for_llama_cpp_works_as_written(page, gguf, tmp_path):
    (tmp_path / "model.gguf").symlink_to(gguf("canary"))
    follow(f"docs/guides/{page}.md", tmp_path)


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with launch(engine_command("scripted-plain"), tmp_path / "engine.log") as engine:

        def local(page):
            return blocks(page, "python")[0].replace("http://127.0.0.1:8000", engine.url)

        exec(local("docs/reference/python.md"), {})
        exec(local("docs/architecture.md"), example := {})
        result = api.check(engine.url, custom=[example["PROBE"]], out="limit")
        assert result.find("limit.obeyed").status == "pass"
        (tmp_path / "test_server.py").write_text(local("docs/guides/pull-request.md"))
        assert "1 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], text=True)


def test_another_package_adds_a_probe_with_its_own_flag(mock, tmp_path):
    (tmp_path / "limit_probe.py").write_text(blocks("docs/architecture.md", "python")[0])
    (metadata := tmp_path / "limit_probe-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: limit-probe\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[assay.probes]\nlimit = limit_probe:PROBE\n")
    command = [
        sys.executable,
        "-m",
        "assay",
        "check",
        mock().url,
        "--probes",
        "limit",
        "--limit-cases",
        "7",
        "--all",
    ]
    assert "within max_tokens: 7 of 7" in subprocess.check_output(command, cwd=tmp_path, text=True)
