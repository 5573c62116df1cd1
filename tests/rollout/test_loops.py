"""A window that loops is decoded again, and still counts as a failure."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning import metrics
from cs_lightning.prediction_files import read_predictions, write_predictions
from cs_lightning.rollout.generation import SequenceState
from cs_lightning.rollout.loops import loops, without_repeats
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.saving.pretrained import load_family, resolve_model
from cs_lightning.scoring.comparison import System, compare
from cs_lightning.scoring.scores import score
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import Utterance
from tests.plain_models import noise

LOOP = "guten Tag" + " de" * 200


@pytest.fixture(scope="module")
def family(tiny_whisper):
    return load_family(resolve_model(str(tiny_whisper)))


def sample(family, text, limit=100, log_prob=-1.0):
    tokens = list(family.target(text))
    return SequenceState(0, 0, 4, limit, None, tokens[:limit], [log_prob], len(tokens) <= limit)


def transcribed(family, seconds, answer, redecode=True):
    """`answer(seconds, temperature)` lists the texts of a clip's samples, the likeliest last."""

    class Generator:
        def __call__(self, prompts, limits, uniforms=None, temperature=0):
            groups = (answer(len(prompt.audio) / 16000, temperature) for prompt in prompts)
            return [[sample(family, text, log_prob=n) for n, text in enumerate(texts)] for texts in groups]

    recognizer = Recognizer(family, DecodingOptions(max_new_tokens=100, redecode_loops=redecode))
    recognizer.encoder, recognizer.generator = lambda clips: list(map(torch.tensor, clips)), Generator()
    recognizer.generator.family = family
    utterance = Utterance("u", (), "guten Tag", Pair("deu", "eng"))
    (transcript,) = recognizer.transcribe([(utterance, [noise(seconds)])])
    return transcript


def test_a_short_window_takes_the_likeliest_sample_that_does_not_loop(family, tmp_path):
    texts = {0: [LOOP], 0.4: [LOOP] * 4, 0.8: ["gute Nacht", "guten Tag", LOOP]}
    prediction = transcribed(family, 3, lambda _, temperature: texts[temperature]).prediction()
    assert (prediction.hypothesis, prediction.looped) == ("guten Tag", True)

    write_predictions(tmp_path / "p.jsonl", [prediction])
    rows = read_predictions(tmp_path / "p.jsonl")
    assert (score(rows)["overall"]["cer"], score(rows)["overall"]["hallucination"]) == (0, 1)
    assert compare([System("", {"": rows})])["systems"][0]["overall"]["hallucination"]["mean"] == 1
    assert metrics.LoopRate()(rows)["loop"] == metrics.FailureRates()(rows)["hallucination"] == 1


def test_a_long_window_is_halved(family):
    transcript = transcribed(family, 20, lambda seconds, _: [LOOP if seconds > 15 else "ja"])
    assert (transcript.text, transcript.looped, transcript.segments[-1].end) == ("ja ja", True, 20)


def test_a_loop_that_stays_loses_its_repeats(family):
    assert transcribed(family, 3, lambda *_: [LOOP]).text == "guten Tag de"


def test_one_greedy_pass_keeps_its_loop(family):
    transcript = transcribed(family, 3, lambda *_: [LOOP], redecode=False)
    assert transcript.text.count("de") > 20 and not transcript.looped


@pytest.mark.parametrize(
    ("text", "expected"),
    [("nein nein nein nein, das geht nicht", False), ("a b c d e f " * 2, False), ("ja " * 25, True)],
)
def test_speech_that_repeats_a_little_is_no_loop(family, text, expected):
    assert loops(family, sample(family, text)) == expected


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 30), st.integers(1, 9), st.integers(60, 99))
def test_cutting_repeats_keeps_the_start_and_one_round(start, period, length):
    tokens = [*range(100, 100 + start), *(n % period for n in range(length))]
    assert without_repeats(SequenceState(0, 0, 4, 200, None, tokens)).tokens == tokens[: start + period]
