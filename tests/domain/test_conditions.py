import subprocess
import sys

import pytest

from brainloop.domain.conditions import Unevaluable, condition, mistake_in, to_cel
from brainloop.domain.rewriting import COUNTS


def holds(source, **params):
    return condition(source).holds({"params": to_cel(params)})


@pytest.mark.parametrize(
    "source",
    [
        'params.to != "ops"',
        'params.to.endsWith("evil")',
        'params.to.matches("evil$")',
        "size(params.to) == 8",
        r'params.to.contains("\u0000")',
        r'params.to.contains("\x00") && !params.to.contains("\\x00")',
    ],
)
def test_text_is_not_cut_at_a_nul(source):
    assert holds(source, to="ops\0evil")


@pytest.mark.parametrize("n", [5, 5.0])
@pytest.mark.parametrize(
    "source",
    [
        "params.n * 1.1 > 5",
        "params.n + 1 == 6 && 6 - params.n == 1",
        "params.n / 2 == 2.5 && params.n % 2 == 1",
        "params.n in [4, 5]",
        "[0, 1, 2, 3, 4, 5][params.n] == 5",
        "sum([params.n, 1]) == 6",
        "size([1]) * params.n == 5",
    ],
)
def test_integers_and_doubles_rule_alike(source, n):
    assert holds(source, n=n)


def test_a_long_id_stays_exact():
    assert holds("params.a != params.b", a=2**60, b=2**60 + 1)


def test_maps_are_walked_in_the_order_of_their_keys():
    variables = {"params": dict.fromkeys("qwertyuiop", 1.0)}
    assert condition("params.map(k, k)").value(variables) == sorted("qwertyuiop")
    assert condition('params.filter(k, k > "t")').value(variables) == ["u", "w", "y"]


def test_a_long_list_is_mapped_in_little_memory():
    peak = "import resource; peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss"
    script = f"""{peak}
from brainloop.domain.conditions import condition
doubled, before = condition("params.n.map(x, x * 2)"), peak()
assert doubled.value({{"params": {{"n": list(range(9000))}}}}) == list(range(0, 18000, 2))
assert peak() < 2 * before"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "source",
    [
        "[1, 2, 3].map(x, x > 1, x * 2) == [4, 6] && [].map(x, x) == []",
        "[[1], [2, 3]].map(l, l.filter(x, x != size(')'))) == [[], [2, 3]]",
        "['2026-01-01T00:00:00Z'].map(t, timestamp(t))[0] + duration('1h') > timestamp(0)",
        "['1h'].map(t, duration(t))[0] == duration('60m') && ['a'].map(t, bytes(t)) == [b'a']",
        "['1h', '1s'].map(t, duration(t)).filter(d, d > duration('1m')) == [duration('60m')]",
        "[timestamp('2026-01-01T00:00:00.000000001Z')].map(t, string(t))[0].endsWith('01Z')",
        "2 in [1].map(x, x * 2) && ![true].filter(x, x)[0] == false && -[1].map(x, x)[0] == -1",
        "{'a': [1].map(x, x)}.map(k, k) + (true ? ['b'] : []) . // so\n map(k, k) == ['a', 'b']",
        "[[1]].all(list, [2].all(lists, list.map(math, math + lists) == [3]))",
        "['A'].all(params, params.lowerAscii() == 'a') && ['a'].all(x, 'A'.lowerAscii() == x)",
        "!has(params.absent) || ['a'].exists(w, params.absent.lowerAscii().contains(w))",
    ],
)
def test_map_and_filter_mean_what_they_do_in_cel(source):
    assert holds(source)


def test_a_list_passes_through_a_macro_unchanged():
    items = [None, True, 1, 1.5, "a\0", {"k": [None, {}]}, []]
    assert condition("params.map(x, x)").value({"params": to_cel(items)}) == items


@pytest.mark.parametrize(
    "source",
    ["params.absent", "params.n", '"true"', "null", "params.n / 0 > 1", 'sum(["a"]) > 0'],
)
def test_only_a_boolean_is_an_answer(source):
    with pytest.raises(Unevaluable):
        holds(source, n=1)


@pytest.mark.parametrize(
    ("source", "name"),
    [("parms.n > 1", "parms"), ("sise(params)", "sise"), ("lists.range(9) == []", "lists")],
)
def test_a_misspelt_name_is_found_before_the_rule_runs(source, name):
    assert name in mistake_in(source)


@pytest.mark.parametrize(
    "source",
    [
        "params.m.map(k, k) // it's sorted\n + params.m.map(k, k) + ['it']",
        "['''it's'''].filter(x, false) + params.m.map(k, k) + params.m.map(k, k) + ['it']",
    ],
)
def test_an_apostrophe_in_a_comment_or_a_text_hides_no_code(source):
    variables = {"params": {"m": dict.fromkeys("qwertyuiop", 1.0)}}
    assert condition(source).value(variables) == [*sorted("qwertyuiop") * 2, "it"]
    assert condition("true // it's\n && intent.goal != 'x'").needs == {"intent": {"goal"}}


def test_a_macro_s_variable_may_have_the_name_of_another():
    assert condition("params['all'].all(step, step.ok)").names == {"params": {"all"}}


LARGE = to_cel({"text": "a" * 2**20, "many": list(range(5000)), "few": ["a", "b"]})


@pytest.mark.parametrize(
    "source",
    [
        "params.many.all(n, params.text + 'b' != '')",
        "params.many.filter(n, params.text + 'b' != '') == []",
        "params.many.all(n, params.filter(k, true) != [])",
        "(params.few + [params.text]).filter(t, true).all(t, params.many.all(n, t + t != ''))",
        "params.many.map(n, params.text).join() == ''",
        "params.many.map(n, params.text).map(t, 1) == []",
        "params.many.map(n, params.text.upperAscii()) == []",
        "params.many.map(n, {'k': params}) == []",
        "params.many.map(n, 'a').join(params.text) == ''",
        "params.many.all(n, params[params.text])",
        "params.many.all(n, params.%s)" % ("k" * 90_000),
        "[params.text].all(t, params.many.all(n, (n > 1 ? t : '') + t != ''))",
        "params.text.replace('a', params.text) == ''",
        "params.text.split('').map(c, params.text + c) == []",
        "[" + "params.text, " * 3000 + "].join() == ''",
        "strings.quote(" * 12 + "params.text" + ")" * 12 + " == ''",
    ],
    ids=lambda source: source[:60],
)
def test_what_could_take_gigabytes_is_not_run(source):
    with pytest.raises(Unevaluable, match="256 MiB"):
        condition(source).holds({"params": LARGE})


def test_what_would_on_any_input_is_a_mistake():
    assert "256 MiB" in mistake_in(
        "['ab']" + ".map(a, a + a + a + a + a + a + a + a)" * 8 + " == []"
    )


@pytest.mark.parametrize(
    "source",
    [
        "['x', 'A'].exists(w, params.text.upperAscii().contains(w))",
        "'x,A'.split(',').exists(w, params.text.upperAscii().contains(w))",
        "params.text" + ".replace('-', ' ')" * 10 + ".split(' ')[0] != ''",
        "params.text" + ".split('/')[0]" * 6 + " != ''",
        "params.many.all(n, n + params.many[1] > 0 && params.text != '')",
        "results.look.exists(r, r.body.lowerAscii().contains('aa'))",
        "sum(results.look.filter(r, r.id in params.few).map(r, r.total)) == 0",
        "params.few.all(f, results.look.exists(r, r.id + f != params.text))",
        "results.look.exists(r, r.id == 'W7' && !params.text.upperAscii().contains(r.id))",
        "results.look.filter(r, r.id == 'W7').all(r, r.tags.all(t, r.id + t == 'W7new'))",
        "(results.look + results.look).all(r, r.tags.all(t, r.id + t != ''))",
        "size(results.look.filter(r, r.tags.map(t, t).filter(t, true).map(t, t) != [])) == 2000",
        "results.look.map(r, duration('1h')).filter(d, d > duration('1m')).size() == 2000",
    ],
)
def test_ordinary_conditions_run_on_large_values(source):
    look = {"total": 1.0, "tags": ["new"], "body": "b" * 1000}
    looks = [look | {"id": f"W{n}"} for n in range(2000)]
    looks[-1]["body"] = LARGE["text"] * 4
    assert condition(source).holds({"params": LARGE, "results": {"look": looks}})


def test_a_count_of_results_needs_none_of_them():
    counting = condition("size(results.pay) + size(results.look) == 3 && 'size(results.x)' != ''")
    assert counting.needs == {COUNTS: {"pay", "look"}}
    assert counting.holds({COUNTS: {"pay": 1, "look": 2}})


def test_a_macro_may_call_its_own_variable_results():
    assert holds("params.all.all(results, size(results.pay) == 2)", all=[{"pay": [1, 2]}])


def test_the_counts_are_not_a_variable_of_policies():
    assert "not a known variable" in mistake_in(f"{COUNTS}.pay > 0")
