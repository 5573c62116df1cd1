import json

import pytest

from cs_lightning.commands import main
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import write_predictions
from cs_lightning.text.pairs import Pair

PAIRS = Pair("cmn", "eng"), Pair("deu", "eng")


@pytest.fixture
def system(tmp_path):
    def write(name, errors, reference="a" * 10):
        """A file whose n-th utterance has `errors[n]` wrong letters of ten."""
        rows = [Prediction(f"u{n}", PAIRS[n % 2], reference, "a" * (10 - e)) for n, e in enumerate(errors)]
        write_predictions(tmp_path / name, rows)
        return str(tmp_path / name)

    return write


@pytest.fixture
def compare(capsys):
    def run(*arguments):
        assert main(["compare", *arguments]) == 0
        output = capsys.readouterr().out
        return json.loads(output)["systems"] if "--json" in arguments else output

    return run


def test_pairing_finds_a_gain_that_separate_intervals_hide(system, compare):
    before, after = compare(system("a", [1, 9, 2, 8] * 5), system("b", [0, 8, 1, 7] * 5), "--json")
    figure = after["overall"]["cer"]
    assert figure["interval"][1] > before["overall"]["cer"]["mean"]
    assert figure["difference_interval"] == pytest.approx([-0.1, -0.1])
    assert figure["p_value"] < 0.002


def test_a_system_does_not_differ_from_itself(system, compare):
    path = system("a", [1, 9, 2, 8])
    after = compare(path, path, "--json")[1]
    assert (after["overall"]["cer"]["p_value"], after["most_improved"], after["most_worsened"]) == (1, [], [])


def test_one_utterance_proves_nothing(system, compare):
    files = system("a", [9]), system("b", [0])
    assert compare(*files, "--json")[1]["overall"]["cer"]["p_value"] is None
    assert main(["report", *files, "--output", f"{files[0]}.html"]) == 0
    assert "-90.00" in compare(*files)


def test_the_largest_changes_come_first(system, compare):
    files = system("a", [5, 5, 5, 5, 5]), system("b", [4, 0, 9, 5, 6])
    after = compare(*files, "--json")[1]
    assert [[row["id"] for row in after[key]] for key in ("most_improved", "most_worsened")] == [
        ["u1", "u0"],
        ["u2", "u4"],
    ]
    assert after["overall"]["cer"]["p_value"] > 0.5
    assert "u1: 5 -> 0 errors" in compare(*files)


def test_seeds_give_mean_and_deviation_in_each_format(system, compare):
    seeds = [system(f"s{seed}", [seed, 4]) for seed in (1, 2, 3)]
    arguments = "--system", "base", system("base", [5, 5]), "--system", r"a_b|\input{x}", *seeds

    def cells(line, separator):
        return [cell.strip() for cell in line.split(separator)]

    assert "20.00 ± 10.00  40.00 ± 0.00" in compare(*arguments)
    markdown = compare(*arguments, "--format", "markdown").splitlines()
    assert cells(markdown[0], "|")[1:-1] == ["CER %", "cmn-eng", "deu-eng", "pair mean", "overall"]
    assert cells(markdown[3], " | ")[:2] == [r"| a\_b\|\\input{x}", "20.00 ± 10.00"]
    latex = compare(*arguments, "--format", "latex").splitlines()
    assert cells(latex[-3], "&")[:2] == [r"a\_b\textbar{}\textbackslash{}input\{x\}", r"20.00 $\pm$ 10.00"]


@pytest.mark.parametrize(
    ("errors", "reference", "message"),
    [
        ([1], "a" * 10, 'no row for id "u1"'),
        ([1, 1, 1], "a" * 10, '"u2"'),
        ([1, 1], "b", "another reference"),
    ],
)
def test_different_test_sets_are_refused(system, capsys, errors, reference, message):
    assert main(["compare", system("a", [1, 1]), system("b", errors, reference)]) == 2
    assert message in capsys.readouterr().err
