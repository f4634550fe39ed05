"""What the pages name exists, and their reference tables are whole."""

import re
from itertools import groupby

import click
import pytest

import brainloop
from brainloop.cli.main import main
from brainloop.domain import errors, limits
from brainloop.domain.envelope import Envelope
from brainloop.projections.kpis import SECTIONS
from brainloop.server.problems import problem_of
from tests.manual.pages import PAGES, blocks, prose
from tests.support import ROOT

every_page = pytest.mark.parametrize("page", PAGES)


def quoted(page):
    return [" ".join(it.split()) for it in re.findall(r"`([^`]+)`", prose(page))]


def command_lines(page):
    shell = (it.code for it in blocks(page) if it.language in ("sh", "console"))
    return re.findall(r"(?:^|[ /])brainloop ([^&<>#\n]+)", "".join(shell), re.M)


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
def test_the_methods_on_a_page_exist(page):
    for name in re.findall(r"\bclient\.(\w+)", PAGES[page]):
        assert hasattr(brainloop.Client, name), name
    for name in re.findall(r"\bbrainloop\.(\w+)\(", PAGES[page]):
        assert hasattr(brainloop, name), name


@every_page
def test_the_links_and_paths_on_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in titles]
    folders = "|".join(it.name for it in ROOT.iterdir() if it.is_dir() and it.name[0].isalpha())
    paths = re.findall(rf"(?<![\w./-])((?:{folders})/[\w./-]+\.(?:py|sql|yaml|md))\b", PAGES[page])
    assert [it for it in paths if not (ROOT / it).exists()] == []


def test_the_readme_lists_every_page():
    assert [it for it in [*PAGES][1:] if f"]({it}) |" not in PAGES["README.md"]] == []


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


def test_the_events_page_has_the_members_of_an_event_in_order():
    section = PAGES["docs/events.md"].partition("| Member |")[2].partition("| Streams |")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.M)
    members = [*re.findall(r"`(\w+)`", "".join(cells)), "cipher", "archive", "withheld"]
    assert tuple(members) == Envelope.__struct_fields__
