"""A new code or state cannot arrive without a test that names it."""

import re
from pathlib import Path

from brainloop.domain.lifecycle import STATES

HERE = Path(__file__).parent
DOMAIN = HERE.parents[1] / "domain"


def read(paths, but):
    return "".join(path.read_text(encoding="utf-8") for path in paths if path.name not in but)


# errors.py also lists the codes that only the outer layers raise.
SOURCE = read(DOMAIN.glob("*.py"), but={"errors.py"})
TESTS = read(HERE.parent.rglob("test_*.py"), but={"test_simulation.py", Path(__file__).name})


def test_every_code_has_a_test():
    written = set(re.findall(r'"((?:ERR|ASK)_[\w{}]+)"', SOURCE))
    codes = {it.replace("{noun}", noun) for it in written for noun in ("PARAM", "CONSTRAINT")}
    assert len(codes) > 40
    assert {it for it in codes if not re.search(rf'"{it}(?:"|_[a-z{{])', TESTS)} == set()


def test_every_state_has_a_test():
    assert [state for state in STATES if f'"{state}"' not in TESTS] == []
