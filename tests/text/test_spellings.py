"""Texts that say the same score 0 in `score`, the metrics and the rewards; texts that differ do not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.prediction import Prediction
from cs_lightning.report.highlights import highlight
from cs_lightning.scoring.counts import count, folded
from cs_lightning.text.alignment import align_utterance
from cs_lightning.text.edits import character_errors, mixed_errors, word_errors
from cs_lightning.text.marks import split_marks
from cs_lightning.text.markup import mask_markup, remove_markup
from cs_lightning.text.normalize import units
from cs_lightning.text.pairs import Pair

ZWJ = "\u200d"


def errors(pair, reference, hypothesis, folding=False):
    p = Prediction("a", Pair.parse(pair), reference, hypothesis)
    p = folded(p) if folding else p
    counts = [int(count([p])[f"{rate}_errors"][0]) for rate in ("cer", "wer", "mer")]
    plain = character_errors, word_errors, mixed_errors
    assert counts == [function(p.reference, p.hypothesis, p.pair)[0] for function in plain]
    return counts


@pytest.mark.parametrize(
    ("pair", "reference", "hypothesis"),
    [
        ("tur", "İzmir Işıkları", "izmir ışıkları"),
        ("tur-eng", "İzmir Işıkları ILIK Irak'ta ANKARA'YI", "izmir ışıkları ılık ırak'ta ankara'yı"),
        ("tur-eng", "I think It's In API KPI Instagram'ı", "i think it's in api kpi instagram'ı"),
        ("eng-tur", "Instagramda OpenAI SINIF", "instagramda openai sınıf"),
        ("aze-eng", "Işıq I think", "ışıq i think"),
        ("aze-rus", "QIZIL", "qızıl"),
        ("deu-tur", "Ich Irmak", "ich ırmak"),
        ("deu-eng", "İstanbul İzmir", "istanbul " + "İzmir".lower()),
        ("mal-eng", "അവൻ അവർ അവൾ കാൽ കൺ", f"അവന്{ZWJ} അവര്{ZWJ} അവള്{ZWJ} കാല്{ZWJ} കണ്{ZWJ}"),
        ("mal-eng", "എന്റെ എന്റെ", f"എൻ്റെ എന്{ZWJ}റെ"),
        ("ben-eng", "হঠাৎ", f"হঠাত্{ZWJ}"),
        ("mar-eng", "दऱ्या", f"दर्{ZWJ}या"),
        ("cmn-eng", "<|0.00|>开个<unk>会 [noise] ok<|3.20|>", "开个会 ok [Music]"),
    ],
)
def test_the_same_words_score_zero(pair, reference, hypothesis):
    assert errors(pair, reference, hypothesis) == errors(pair, hypothesis, reference) == [0, 0, 0]


@pytest.mark.parametrize(
    ("pair", "reference", "hypothesis"),
    [
        ("tur-eng", "sık", "sik"),
        ("tur-eng", "Işık", "işık"),
        ("mal-eng", f"അവന്{ZWJ}", "അവന്"),
        ("fas-eng", "یک", "يك"),
        ("eng", "He [Wales] said", "He said"),
    ],
)
def test_other_words_do_not(pair, reference, hypothesis):
    assert errors(pair, reference, hypothesis)[1] == 1


@pytest.mark.parametrize(
    ("pair", "reference", "hypothesis", "words"),
    [
        ("fas-eng", "یک کتابی ۱۲", "يك كتابى ١٢", 0),
        ("fas-eng", "خانۀ \ufb90تاب", "خانه\u0654 كتاب", 0),
        ("urd-eng", "یہ کیا", "يه كيا", 0),
        ("urd-eng", "بھائی", "بہائی", 1),
        ("arz-eng", "على", "علي", 1),
    ],
)
def test_folding_joins_keyboard_variants_but_not_letters(pair, reference, hypothesis, words):
    assert errors(pair, reference, hypothesis, folding=True)[1] == words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<|en|><|0.00|> Hello<|3.20|><|3.20|> world<|5.00|>", "Hello world"),
        ("哪些<FIL/>你", "哪些你"),
        ("so <v-noise>, we [NOISE] {laugh} go<unk>on (inaudible)", "so, we go on"),
        ("[00:01.000 --> 00:03.000]  [BLANK_AUDIO]", ""),
        (" He [Wales]  hears (music) if a<b and c>d <3 《三体》 ", None),
    ],
)
def test_markup_goes_and_speech_stays(text, expected):
    assert remove_markup(text) == (text if expected is None else expected)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<unk>", "[noise]", "<|1.20|>", " ", "a", "会", ",", "[b]"])).map("".join))
def test_removing_or_masking_markup_first_changes_no_score(text):
    assert units(text) == units(remove_markup(text)) == units(mask_markup(text))
    assert len(mask_markup(text)) == len(text)


def test_marks_and_highlights_hold_around_markup():
    reference, marks = split_marks("<|0.00|> ein **gutes <unk> Date** [noise] heute")
    alignment = align_utterance(reference, "ein gutes [noise] Datum heute", Pair("deu", "eng"), marks)
    assert alignment.labels == "meem"
    sides = highlight(reference, "ein gutes [noise] Datum heute", alignment)
    assert [text[start:end] for text, (start, end, _) in sides] == ["e", "um"]


def test_highlights_hold_after_a_composed_letter():
    reference, hypothesis = f"<unk> അവന്{ZWJ} came home", "അവൻ went home"
    sides = highlight(reference, hypothesis, align_utterance(reference, hypothesis, Pair("mal", "eng")))
    assert [text[start:end] for text, (start, end, _) in sides] == ["came", "went"]


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        *(
            (text, [])
            for text in ("f**k … s**t", "sh** and a**", "m**f**ker", "f**k这个s**t", "бл**ь и с**а")
        ),
        ("f**k das **meeting** s**t", ["meeting"]),
        ("太**cool**了", ["cool"]),
        ("**meeting**e ال**meeting** ge**cancel**t", ["meeting", "meeting", "cancel"]),
    ],
)
def test_censored_words_are_not_marks(text, marked):
    plain, marks = split_marks(text)
    assert [plain[start:end] for start, end in marks or ()] == marked
    assert len(plain) == len(text) - 4 * len(marked)
