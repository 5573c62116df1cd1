import json
import random
import subprocess
import sys

import numpy as np
import pytest

from cs_lightning.commands import main
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import write_predictions
from cs_lightning.scoring import bootstrap
from cs_lightning.scoring.scores import score
from cs_lightning.text.pairs import Pair

# Nothing can mark the words of the second: it has one script, and there is no word list of Sorbian.
CHINESE, GERMAN = Pair("cmn", "eng"), Pair("deu", "hsb")
ROWS = [
    Prediction("a", CHINESE, "我的 app 坏了", "我的应用坏了"),  # 3 of 7 letters, 2 of 5 units
    Prediction("b", CHINESE, "好 ok", "好 OK!"),  # 0 of 3, 0 of 2
    Prediction("c", CHINESE, "", "да"),  # 2 letters and 1 unit inserted
    Prediction("d", GERMAN, "ein Date", "ein"),  # 4 of 7, 1 of 2
]


def test_a_hand_worked_corpus():
    scores = score(ROWS)
    overall, chinese, german = scores["overall"], *scores["pairs"].values()
    assert overall["cer"] == 9 / 17
    assert overall["cer_mean"] == pytest.approx((3 / 7 + 0 + 4 / 7) / 3)
    assert scores["pair_mean"]["cer"] == pytest.approx((5 / 10 + 4 / 7) / 2)
    assert overall["edits"]["mer"] == {
        "substitutions": 1,
        "deletions": 1,
        "insertions": 2,
        "errors": 4,
        "length": 9,
    }
    assert (overall["utterances"], overall["shr"], overall["translation"]) == (4, 1 / 4, 1 / 3)
    assert (chinese["lost"], german["lost"]) == (
        {"matrix": 0, "embedded": 1},
        {"matrix": None, "embedded": None},
    )
    assert [german[rate] for rate in ("pier", "translation", "omission", "hallucination")] == [
        None,
        None,
        None,
        0,
    ]
    assert scores["pair_mean"]["pier"] == overall["pier"] == chinese["pier"] == 2 / 2
    languages = {code: (block["mer"], block["translation"]) for code, block in scores["languages"].items()}
    assert languages == {"cmn": (0, 0), "deu": (None, None), "hsb": (None, None), "eng": (1, 1 / 2)}


def test_row_order_changes_nothing():
    assert score(ROWS) == score(ROWS[::-1])


def test_only_empty_references_give_null():
    overall = score([ROWS[2]])["overall"]
    assert (overall["cer"], overall["intervals"]["cer"], overall["edits"]["cer"]["insertions"]) == (
        None,
        None,
        2,
    )


def test_one_utterance_has_no_interval_but_stays_in_the_mean_over_pairs():
    scores = score([ROWS[1], ROWS[1]._replace(id="e"), ROWS[3]])
    assert scores["pairs"]["deu-hsb"]["intervals"]["cer"] is None
    assert scores["pair_mean"]["intervals"]["cer"] == pytest.approx([2 / 7, 2 / 7])


def test_folding_is_announced_and_signed():
    rows = [Prediction("a", CHINESE, "开会 ok", "開會 no"), *ROWS]
    plain, folding = score(rows), score(rows, folding=True)
    assert (plain["overall"]["cer"], plain["cer_if_folded"], folding["overall"]["cer"]) == (
        13 / 21,
        11 / 21,
        11 / 21,
    )
    assert plain["normalization"] != folding["normalization"]
    assert score(ROWS)["cer_if_folded"] is None


def coin_flips(count, chance, speaker=lambda n: None):
    generator = random.Random(1)
    return [
        Prediction(f"{n}", CHINESE, "a", "b" if generator.random() < chance(n) else "a", speaker=speaker(n))
        for n in range(count)
    ]


@pytest.mark.parametrize("count", [400, 3 * bootstrap.MAX_CLUSTERS])
def test_the_interval_matches_the_normal_approximation(count):
    overall = score(coin_flips(count, lambda n: 0.3))["overall"]
    margin = 1.96 * (overall["cer"] * (1 - overall["cer"]) / count) ** 0.5
    assert overall["intervals"]["cer"] == pytest.approx(
        overall["cer"] + np.array([-margin, margin]), abs=0.12 * margin
    )


def test_speakers_widen_the_interval():
    def width(speaker):
        overall = score(coin_flips(400, lambda n: n % 2, speaker))["overall"]
        return np.ptp(overall["intervals"]["cer"]), overall["resampled"]

    assert width(lambda n: None) == (pytest.approx(0.098, abs=0.01), "utterances")
    assert width(lambda n: f"s{n % 20}") == (pytest.approx(0.44, abs=0.07), "speakers")
    # One speaker, or two who happen to score alike, must not make the interval vanish.
    assert width(lambda n: "s")[0] == width(lambda n: f"s{n // 200}")[0] == width(lambda n: None)[0]


def test_intervals_by_speaker_cover_the_truth():
    generator, speakers = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    covered = 0
    for _ in range(100):
        errors = generator.binomial(20, generator.beta(2, 6, 40)[speakers])
        estimate = bootstrap.estimate(np.array([[errors, np.full(400, 20)]], dtype=float), speakers)
        low, high = bootstrap.interval(estimate.resampled[..., 0])
        covered += low <= 0.25 <= high
    assert 88 <= covered <= 99


def test_the_command_prints_json_without_importing_torch(tmp_path):
    write_predictions(tmp_path / "p.jsonl", ROWS)
    code = "import sys, cs_lightning.commands as c; c.main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "score", str(tmp_path / "p.jsonl"), "--json"]
    assert json.loads(subprocess.run(command, check=True, capture_output=True).stdout) == score(ROWS)


def test_the_text_says_what_was_left_out(tmp_path, capsys):
    write_predictions(tmp_path / "p.jsonl", ROWS)
    assert main(["score", str(tmp_path / "p.jsonl")]) == 0
    output = capsys.readouterr().out
    assert "52.94" in output
    assert "of deu-hsb: one script" in output
