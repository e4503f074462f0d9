import pytest

from onnxtools.verify.precision_search import find_precise


def summed(harms):
    return lambda precise: sum(harm for node, harm in enumerate(harms) if node not in precise)


@pytest.mark.parametrize("ranked", [False, True])
def test_two_nodes_that_each_ruin_the_outputs(ranked):
    found = find_precise(range(64), lambda precise: float(not {5, 40} <= precise), max_error=0, ranked=ranked)
    assert list(found) == [5, 40]


def test_the_budget_goes_to_the_most_harmless():
    assert list(find_precise(range(100), summed(range(100)), max_error=45, ranked=True)) == list(range(10, 100))


def test_a_limit_on_each_step():
    found = find_precise(range(4), summed([2, 2, 2, 7]), max_added_error=3)
    assert {node: trial.added_error for node, trial in found.items()} == {3: 7}


@pytest.mark.parametrize("trials", range(1, 12))
def test_a_search_that_runs_out_stays_within_the_limit(trials):
    error_of = summed([3, 1, 4, 1, 5, 9, 2, 6])
    assert error_of(find_precise(range(8), error_of, max_error=10, most_trials=trials)) <= 10


def test_a_limit_that_nothing_meets():
    assert list(find_precise("ab", lambda precise: 1.0, max_error=0.5)) == ["a", "b"]
