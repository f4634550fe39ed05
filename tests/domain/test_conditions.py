import pytest

from brainloop.domain.conditions import COUNTS, Unevaluable, condition, mistake_in, to_cel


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


@pytest.mark.parametrize(("source", "name"), [("parms.n > 1", "parms"), ("sise(params)", "sise")])
def test_a_misspelt_name_is_found_before_the_rule_runs(source, name):
    assert name in mistake_in(source)


def test_a_count_of_results_needs_none_of_them():
    counting = condition("size(results.pay) + size(results.look) == 3 && 'size(results.x)' != ''")
    assert counting.needs == {COUNTS: {"pay", "look"}}
    assert counting.holds({COUNTS: {"pay": 1, "look": 2}})


def test_a_macro_may_call_its_own_variable_results():
    assert holds("params.all.all(results, size(results.pay) == 2)", all=[{"pay": [1, 2]}])


def test_the_counts_are_not_a_variable_of_policies():
    assert "not a known variable" in mistake_in(f"{COUNTS}.pay > 0")
