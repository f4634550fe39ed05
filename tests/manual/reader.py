"""Does what a page's blocks say. Commands run in this process, since starting Python is slow."""

import ast
import asyncio
import inspect
import re
import shlex
from pathlib import Path

from click.testing import CliRunner

import brainloop
from brainloop.cli.main import main
from brainloop.domain.policy_file import parse_policy
from brainloop.projections.sla.file import parse_sla


def squeezed(text):
    return " ".join(text.split())


def assert_shown(shown, printed):
    """A page may leave lines out, and need not keep the columns."""
    lines = [squeezed(it) for it in shown if it != "…"]
    assert [it for it in lines if it not in squeezed(printed)] == [], printed


class Reader:
    def __init__(self, client, request):
        self.client, self.fixture = client, request.getfixturevalue
        self.setenv = self.fixture("monkeypatch").setenv
        self.scope = {"brainloop": brainloop, "client": client}
        self.stand_ins = {}  # the reader's own ids and addresses, to text or a function giving it
        self.blocks = {}  # text that picks out a block, to what follows that block
        self.lines = {}  # a shell line that is no plain command, to what does it
        self.may_exit_1 = ()
        self.printed = {}

    def follow(self, block):
        if block.file:
            Path(block.file).write_text(block.code)
            return
        usual = {
            "sh": self.shell,
            "console": self.session,
            "python": self.python,
            "yaml": self.yaml,
        }
        own = [follow for text, follow in self.blocks.items() if text in block.code]
        assert own or block.language in usual, f"Nothing follows this block:\n{block.code}"
        (own[0] if own else usual[block.language])(block.code)

    def as_ours(self, text):
        for theirs, ours in self.stand_ins.items():
            if theirs in text:
                text = text.replace(theirs, ours() if callable(ours) else ours)
        return text

    def python(self, code, **scope):
        self.scope |= scope
        program = compile(self.as_ours(code), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(program, self.scope)):
            asyncio.run(result)

    def yaml(self, code):
        (parse_sla if "objectives:" in code else parse_policy)(code)

    def session(self, code):
        for line, *shown in map(str.splitlines, re.split(r"^\$ ", code, flags=re.M)[1:]):
            assert_shown(shown, self.line(line))

    def shell(self, code):
        for line in filter(None, code.splitlines()):
            self.line(line)

    def line(self, line):
        bare = line.partition("  #")[0].strip()
        if bare in self.lines:
            return self.lines[bare]() or ""
        codes = [1] if "exits with 1" in line else [0, *[1] * line.startswith(self.may_exit_1)]
        for part in self.as_ours(line).split(" && "):
            program, *words = shlex.split(part, comments=True)
            if program == "export":
                self.setenv(*words[0].split("=", 1))
            else:
                assert program == "brainloop", f"Nothing runs this line: {line}"
                self.printed[bare] = self.command(words, codes)
        return self.printed.get(bare, "")

    def command(self, words, codes=(0,)):
        given = None
        if words[-2:-1] == ["<"]:
            words, given = words[:-2], Path(words[-1]).read_text()
        outside = [it for it in words if re.match(r"https?://(?!127\.0\.0\.1:(?!847))", it)]
        assert not outside, "A page's address needs a stand-in that the test has set up."
        done = CliRunner().invoke(main, words, given, catch_exceptions=False)
        assert done.exit_code in codes, f"{shlex.join(words)}\n{done.output}"
        return done.stdout
