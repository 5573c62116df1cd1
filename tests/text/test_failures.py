import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.prediction import Prediction
from cs_lightning.scoring.scores import score
from cs_lightning.text.failures import MODES, failure_modes, has_loop
from cs_lightning.text.pairs import Pair
from cs_lightning.text.pier import switch_point_errors

CHINESE, GERMAN = Pair("cmn", "eng"), Pair("deu", "eng")
SAID = "我们明天要开 a very long meeting 讨论预算"
MARKED, MARKS = "Wir haben morgen ein long, long Meeting im Büro", ((21, 26), (27, 39))


@pytest.mark.parametrize(
    ("hypothesis", "modes", "lost"),
    [
        (SAID, [], None),
        ("我門名天要開 a very long meting 討論雨傘", [], None),
        ("Tomorrow we will have a very long meeting about the budget", ["translation"], "cmn"),
        ("我们明天要开一个很长的会议讨论预算", ["translation"], "eng"),
        ("我们明天要开讨论预算", ["omission"], "eng"),
        ("a very long meeting", ["omission"], "cmn"),
        ("", ["omission"], "cmn"),
        (SAID + "预算" * 6, ["hallucination"], None),
        (SAID + " thanks for watching and please subscribe to my channel", ["hallucination"], None),
        ("我们明天要开 아 베리 롱 미팅 讨论预算", ["wrong_script"], None),
    ],
)
def test_failure_modes(hypothesis, modes, lost):
    failures = failure_modes(SAID, hypothesis, CHINESE)
    assert ([mode for mode in MODES if getattr(failures, mode)], failures.lost) == (modes, lost)


def test_a_repetition_that_was_spoken_is_no_hallucination():
    said = "他说 never never never never 再来"
    assert has_loop(said)
    assert not failure_modes(said, said.replace("他", "她"), CHINESE).hallucination


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.text("abc", max_size=14),
    st.text("abc", min_size=1, max_size=7),
    st.integers(1, 12),
    st.text("abc", max_size=6),
)
def test_the_loop_search_equals_brute_force(before, phrase, times, after):
    text = before + phrase * times + after
    assert has_loop(text) == bool(re.search(r"(.{3,})\1{3}|(..)\2{5}", text))


def test_a_shared_script_without_marks_gives_null():
    assert failure_modes(MARKED, "Wir haben кофе", GERMAN) == (None, None, False, True, None)
    assert switch_point_errors(MARKED, MARKED, GERMAN) is None


@pytest.mark.parametrize(
    ("hypothesis", "expected", "pier"),
    [
        ("Wir haben morgen ein sehr ausgedehntes Treffen im Büro", (True, False, "eng"), (3, 3)),
        ("Wir haben morgen ein im Büro", (False, True, "eng"), (3, 3)),
        ("Wir haben morgen ein lang lang Meetings im Büro", (False, False, None), (3, 3)),
        ("Wir haben morgen ein wonk tronk Nieding im Büro", (False, False, None), (3, 3)),
        ("Wer kann sorgen fein long, long Meeting und Hütte", (False, False, None), (0, 3)),
        ("We are having a long, long meeting at work", (True, False, "deu"), (0, 3)),
        ("q q q q q q q q q", (False, False, None), (3, 3)),
        ("Wir hatten morgen ein long long meeting im Haus", (False, False, None), (0, 3)),
    ],
)
def test_marks_tell_the_languages_apart(hypothesis, expected, pier):
    failures = failure_modes(MARKED, hypothesis, GERMAN, MARKS)
    assert (failures.translation, failures.omission, failures.lost) == expected
    assert switch_point_errors(MARKED, hypothesis, GERMAN, MARKS) == pier


def test_translation_is_null_without_a_word_list_but_omission_is_not():
    zulu = Pair("zul", "eng")
    failures = failure_modes("Sine long meeting kusasa", "Sine kusasa", zulu, ((5, 17),))
    assert (failures.translation, failures.omission) == (None, True)
    scores = score([Prediction("a", zulu, "Sine long meeting kusasa", "Sine kusasa", embedded=((5, 17),))])
    assert (scores["overall"]["translation"], scores["overall"]["omission"]) == (None, 1)


def test_a_mark_inside_a_word_marks_that_word_alone():
    assert switch_point_errors("„Ich“ habe gedownloadet heute", "ich x y z", GERMAN, ((13, 21),)) == (1, 1)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("我的 laptop 坏了", "你的 laptop 好了", (0, 1)),
        ("我的 laptop 坏了", "我的 lap top 坏了", (2, 1)),
        ("我的 laptop 坏了", "我的 um laptop 坏了", (1, 1)),
        ("我的 laptop 坏了", "我的 laptop um 坏了", (0, 1)),
        ("我的 old laptop", "我的 old laptop 啊", (1, 2)),
        ("我的电脑", "my laptop", None),
        ("my laptop", "我的电脑", None),
        ("", "啊", None),
    ],
)
def test_pier(reference, hypothesis, expected):
    assert switch_point_errors(reference, hypothesis, CHINESE) == expected
