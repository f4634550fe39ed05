"""The pages' examples run, and what the pages name exists."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import groupby

import click
import pytest
from click.testing import CliRunner

import brainloop
from brainloop.cli.main import main
from brainloop.domain import errors, limits
from brainloop.domain.envelope import Envelope
from brainloop.domain.policy_file import parse_policy
from brainloop.projections.kpis import SECTIONS
from brainloop.projections.sla.file import parse_sla
from brainloop.server.problems import problem_of
from tests.support import ROOT, eventually

NAMES = ["README.md", "CONTRIBUTING.md", "examples/README.md"]
NAMES += sorted(f"docs/{it.name}" for it in (ROOT / "docs").glob("*.md"))
PAGES = {name: (ROOT / name).read_text() for name in NAMES}
FENCE = re.compile(r"(?:^`(\S+)`\n\n)?^```(\w*)\n(.*?)^```", re.S | re.M)
every_page = pytest.mark.parametrize("page", PAGES)


def blocks(page, *languages):
    return [code for _, language, code in FENCE.findall(PAGES[page]) if language in languages]


def quoted(page):
    return [" ".join(it.split()) for it in re.findall(r"`([^`]+)`", FENCE.sub("", PAGES[page]))]


def command_lines(page):
    lines = (line for code in blocks(page, "sh", "console") for line in code.splitlines())
    return [it for line in lines for it in re.findall(r"(?:^|[ /])brainloop ([^&<>#]+)", line)]


def run(line, codes=(0,)):
    """In this process, since starting Python costs more than most commands."""
    done = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
    assert done.exit_code in codes, f"{line}\n{done.output}"
    return " ".join(done.output.split())


def flags_of(command):
    return {"--help", *(flag for it in command.params for flag in (*it.opts, *it.secondary_opts))}


def commands_in(group):
    for it in group.commands.values():
        yield from commands_in(it) if isinstance(it, click.Group) else [it]


def unknown_in(line):
    """The subcommand or the flags that do not exist. `a\\|b` names two subcommands."""
    words, found = line.partition(" -- ")[0].split(), [main]
    while words and words[0][0].islower() and isinstance(found[0], click.Group):
        names = words.pop(0).split("\\|")
        if missing := [it for it in names if it not in found[0].commands]:
            return missing
        found = [found[0].commands[it] for it in names]
    flags = re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words))
    return [it for it in flags if not any(it in flags_of(command) for command in found)]


def test_the_check_of_commands_finds_what_is_wrong():
    lines = ["kpi --by day", "kpis", "policy aply FILE", "legal-hold place\\|lift", "list [--fals]"]
    assert list(map(unknown_in, lines)) == [[], ["kpis"], ["aply"], ["lift"], ["--fals"]]


@every_page
def test_the_commands_and_flags_on_a_page_exist(page):
    spans = quoted(page)
    lines = [it.removeprefix("brainloop ") for it in spans if it.startswith("brainloop ")]
    lines += [it for it in spans if it.split()[0] in main.commands and re.search(r"[ \[]-", it)]
    assert {it: unknown_in(it) for it in lines + command_lines(page) if unknown_in(it)} == {}
    known = flags_of(main).union(*map(flags_of, commands_in(main)))
    for script in ROOT.glob("benchmarks/*.py"):
        known.update(re.findall(r"--[\w-]+", script.read_text()))
    assert {it.split()[0] for it in spans if re.match(r"--[a-z]", it)} - known == set()


@every_page
def test_the_python_and_yaml_on_a_page_are_valid(page):
    for code in blocks(page, "python"):
        imports = [it for it in ast.parse(code).body if isinstance(it, ast.ImportFrom)]
        exec("\n".join(ast.unparse(it) for it in imports if "brainloop" in it.module))
    for name in re.findall(r"\bclient\.(\w+)", PAGES[page]):
        assert hasattr(brainloop.Client, name), name
    for name in re.findall(r"\bbrainloop\.(\w+)\(", PAGES[page]):
        assert hasattr(brainloop, name), name
    for code in blocks(page, "yaml"):
        if code.startswith("name:"):
            (parse_sla if "objectives:" in code else parse_policy)(code)


@every_page
def test_the_links_and_paths_on_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", PAGES[page])):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in titles]
    folders = "|".join(it.name for it in ROOT.iterdir() if it.is_dir() and it.name[0].isalpha())
    paths = re.findall(rf"(?<![\w./-])((?:{folders})/[\w./-]+\.(?:py|sql|yaml|md))\b", PAGES[page])
    assert [it for it in paths if not (ROOT / it).exists()] == []


def test_the_readme_lists_every_page():
    assert [it for it in NAMES[1:] if f"]({it}) |" not in PAGES["README.md"]] == []


def test_the_kpi_page_holds_the_definitions():
    tables = []
    for section, kpis in SECTIONS.items():
        rows = [
            f"| {', '.join(f'`{kpi.name}`' for kpi in alike)} | {meaning} |\n"
            for meaning, alike in groupby(kpis, key=lambda kpi: kpi.meaning)
        ]
        tables.append(f"## {section}\n\n| KPI | Meaning |\n|---|---|\n{''.join(rows)}")
    assert PAGES["docs/kpis.md"].endswith("\n".join(tables)), "\n".join(tables)


def test_the_api_page_has_each_error_limit_and_method():
    page = PAGES["docs/api.md"]
    for code in errors.KINDS:
        [status] = re.findall(rf"^\| (\d*) ?\| [^|]*`{code}`", page, re.M) or [code]
        assert status in ("", str(problem_of(brainloop.BrainLoopError(code, "")).status))
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+)( MiB)? \|", page, re.M)
    stated = {name: int(n.replace(",", "")) * (limits.MIB if mib else 1) for name, n, mib in rows}
    real = {name: it for name, it in vars(limits).items() if name.isupper()}
    assert stated == {name: it for name, it in real.items() if name not in ("MIB", "LAST_NS")}
    methods = re.findall(r"`(\w+)`", page.partition("## Methods")[2].partition("## ")[0])
    assert set(methods) - {"Reflex"} == {it for it in dir(brainloop.Client) if it[0] != "_"}


def test_the_architecture_page_has_the_members_of_an_event_in_order():
    section = PAGES["docs/architecture.md"].partition("| Member |")[2].partition("| Streams |")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.M)
    members = [*re.findall(r"`(\w+)`", "".join(cells)), "cipher", "archive", "withheld"]
    assert tuple(members) == Envelope.__struct_fields__


def test_the_readme_s_agent_prints_what_its_comments_say(folder):
    [program] = blocks("README.md", "python")
    environment = os.environ | {"BRAINLOOP_DATA": str(folder)}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert printed.decode().splitlines() == re.findall(r"print\(.*# (.*)", program)


def test_the_tutorial_goes_as_it_says(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    for name, _, text in FENCE.findall(PAGES["docs/tutorial.md"]):
        if name:
            (tmp_path / name).write_text(text)
    session = re.split(r"^\$ ", "".join(blocks("docs/tutorial.md", "console")), flags=re.M)
    with brainloop.open() as client:
        client.kpis(only=["intents"])  # so that the commands share one ClickHouse
        for line, *shown in map(str.splitlines, session[1:]):
            if line == "python agent.py &":
                agent = subprocess.Popen([sys.executable, "agent.py"])
                request.addfinalizer(agent.kill)
                eventually(lambda: client.intents(waiting=True), seconds=120)
            elif line == "wait":
                assert agent.wait(120) == 0
            else:
                printed = run(line.removeprefix("brainloop "), [int("exits with 1" in line)])
                assert [it for it in shown if " ".join(it.split()) not in printed] == [], printed
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")


# The reader's own ids and files, and what stands for them here.
STAND_INS = {
    "refund-1042": "demo-backups-2",
    "fixed.policy.yaml": "examples/demo/backups.fixed.yaml",
    " policy.yaml": " examples/demo/backups.policy.yaml",
    "FILE": "examples/demo/backups.fixed.yaml",
}


def test_the_other_pages_examples_run_on_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/inspection.sla.yaml", ".")
    run("demo --no-serve")
    with brainloop.open() as client:
        client.kpis(only=["intents"])
        (tmp_path / "january.txt").write_text(client.checkpoint().text)
        run("report inspection.sla.yaml -o report.html", (0, 1))
        for name in ("incidents", "kpis", "sla", "dashboard", "policies", "audit"):
            page = f"docs/{name}.md"
            for line in command_lines(page):
                for theirs, ours in STAND_INS.items():
                    line = line.replace(theirs, ours)
                if not line.startswith(("webhooks", "demo")):  # the former name other hosts
                    run(line, (0, 1) if line.startswith("report") else (0,))
            for code in blocks(page, "python") if name in ("kpis", "sla") else ():
                exec(code, {"client": client})
        for line in command_lines("examples/README.md"):
            run(line)
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "report.html").read_bytes()
