"""Marks from word frequencies, and near misses in the report. The sentences are model-written."""

import pytest

from cs_lightning import metrics
from cs_lightning.prediction import Prediction
from cs_lightning.report.highlights import DELETED, INSERTED, SUBSTITUTED, highlight
from cs_lightning.scoring.comparison import System, compare
from cs_lightning.scoring.scores import score
from cs_lightning.scoring.summaries import describe_comparison, describe_scores
from cs_lightning.text.alignment import align_utterance
from cs_lightning.text.automatic_marks import automatic_marks
from cs_lightning.text.pairs import Pair

GERMAN = Pair("deu", "eng")


@pytest.mark.parametrize(
    ("pair", "text", "words"),
    [
        ("deu-eng", "Ich habe [noise] heute ein Meeting, you know?", ["Meeting", "you", "know"]),
        ("qvi-spa", "Ñukaka Escuelaman rini, pero kanka wasipi.", ["Escuelaman", "pero"]),
        ("spa-qvi", "no hay lista", None),
        ("cmn-eng", "这个 deadline", None),
        ("deu", "ein Meeting", None),
    ],
)
def test_the_embedded_words_are_found_where_a_list_can_tell(pair, text, words):
    marks = automatic_marks(text, Pair.parse(pair))
    assert words == (marks and [text[start:end] for start, end in marks])


def test_only_a_pair_without_any_marks_gets_them_and_the_output_says_so():
    rows = [Prediction("a", GERMAN, "ich habe nothing", "ich habe nichts")]
    assert score(rows)["overall"]["pier"] == metrics.PointOfInterestErrorRate()(rows)["pier"] == 1
    assert "marked automatically" in describe_scores(score(rows))
    assert "marked automatically" in describe_comparison(compare([System("", {"": rows})]))

    rows.append(Prediction("b", GERMAN, "ein Date", "ein Date", embedded=((4, 8),)))
    assert score(rows)["overall"]["pier"] == metrics.PointOfInterestErrorRate()(rows)["pier"] == 0
    assert "automatically" not in describe_scores(score(rows))


def test_one_files_own_marks_outrank_automatic_ones_in_a_comparison():
    bare = Prediction("a", GERMAN, "ich habe nothing", "ich habe nichts")
    result = compare([System("x", {"x": [bare]}), System("y", {"y": [bare._replace(embedded=((0, 3),))]})])
    assert result["systems"][0]["overall"]["pier"]["mean"] == 0 and not result["automatic_marks"]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "spoken", "written"),
    [
        ("Wasikunapi tiyan", "wasi kunabi tian", [("p", SUBSTITUTED), ("y", DELETED)], [("b", SUBSTITUTED)]),
        ("shamuni", "shamunimi", [], [("mi", INSERTED)]),
        ("ari mama", "ari tayta", [("mama", SUBSTITUTED)], [("tayta", SUBSTITUTED)]),
        ("kay pacha", "kaypacha", [("kay pacha", SUBSTITUTED)], [("kaypacha", SUBSTITUTED)]),
        ("പറയുന്നത്", "പറയിന്നത്", [("യു", SUBSTITUTED)], [("യി", SUBSTITUTED)]),
    ],
)
def test_a_near_miss_shows_its_letters(reference, hypothesis, spoken, written):
    sides = highlight(reference, hypothesis, align_utterance(reference, hypothesis, Pair("qvi", "spa")))
    shown = [[(text[r[n] : r[n + 1]], r[n + 2]) for n in range(0, len(r), 3)] for text, r in sides]
    assert shown == [spoken, written]
