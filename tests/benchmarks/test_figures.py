import numpy as np
import pytest

from benchmarks.figures import BenchmarkError, Figure, check_answers, take_turns

ANSWER = np.float32([[1, -100, 3]])


def test_rounding_passes_the_check_of_answers():
    assert check_answers({"y": ANSWER + 1e-3}, {"y": ANSWER}) is None


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ({"y": ANSWER + np.float32([0.1, 0, 0])}, ANSWER),
        ({"y": ANSWER * np.float32([np.nan, 1, 1])}, ANSWER),
        ({"y": ANSWER[0]}, ANSWER),
        ({"z": ANSWER}, ANSWER),
        ({"y": ANSWER**0}, ANSWER**0),
    ],
    ids=["value", "NaN", "shape", "name", "constant reference"],
)
def test_a_wrong_or_uncheckable_answer_fails_the_benchmark(got, want):
    with pytest.raises(BenchmarkError):
        check_answers(got, {"y": want})


def test_the_median_round_is_held_to_the_target():
    assert "met >= 1.5" in str(Figure("speed", [0.1, 1.6, 1.7], "x", "", at_least=1.5))
    assert "MISSED >= 1.5" in str(Figure("speed", [1.3, 1.4, 9.0], "x", "", at_least=1.5))
    assert "MISSED < 10" in str(Figure("time", [10.0], "s", "", under=10))


def test_contestants_alternate_in_going_first():
    assert "".join(take_turns("ab", rounds=3)) == "abbaab"
