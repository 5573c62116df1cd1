import pytest

from cs_lightning.text.transcript import extract_transcript, is_well_formed


@pytest.mark.parametrize(
    ("raw", "transcript", "well_formed"),
    [
        ("<answer>太 good 了</answer>", "太 good 了", True),
        (" <answer>\n two\nlines </answer>\n", "two\nlines", True),
        ("<answer></answer>", "", True),
        ("Sure. <answer>a</answer>", "a", False),
        ("<answer>a</answer><answer>b</answer>", "a", False),
        ("<answer>cut of", "cut of", False),
        ("no tags", "no tags", False),
        ("The original content of this audio is: '我的 laptop'", "我的 laptop", False),
        ("The original content of this audio is:'it's 好'", "it's 好", False),
        ("这段音频的原始内容是：“开个 meeting”", "开个 meeting", False),
        ("Sure, here's the transcription: 好 idea", "好 idea", False),
        ("The answer is: forty two", "The answer is: forty two", False),
        ("The transcript is wrong", "The transcript is wrong", False),
    ],
)
def test_transcript_and_format(raw, transcript, well_formed):
    assert (extract_transcript(raw), is_well_formed(raw)) == (transcript, well_formed)
