import os
import shutil
import unicodedata
import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.commands import main
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import write_predictions
from cs_lightning.report.curves import charts, read_logs
from cs_lightning.report.highlights import DELETED, INSERTED, SUBSTITUTED, confusions, highlight
from cs_lightning.text.alignment import align_utterance
from cs_lightning.text.normalize import characters
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import AudioSpan

CHINESE, ARABIC = Pair("cmn", "eng"), Pair("ara", "eng")
ATTACK = "</script><script>document.title='x'</script><img src=//example.invalid/a onerror=alert(1)><!--"


def pieces(marked):
    text, ranges = marked
    return [(text[ranges[i] : ranges[i + 1]], ranges[i + 2]) for i in range(0, len(ranges), 3)]


def test_errors_are_marked_in_the_text_as_written():
    texts = "Well, 我的那个 Laptop 坏了。", "我的那个“Lap”坏了, OK?"
    spoken, written = highlight(*texts, align_utterance(*texts, CHINESE))
    assert pieces(spoken) == [("Well", DELETED), ("Laptop", SUBSTITUTED)]
    assert pieces(written) == [("Lap", SUBSTITUTED), ("OK", INSERTED)]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(max_size=20) | st.text("aİé 好ｶﾞ…㍿😀" + unicodedata.normalize("NFD", "한é"), max_size=20))
def test_marks_of_a_deleted_text_cover_all_of_it(text):
    spoken, _ = highlight(text, "", align_utterance(text, "", CHINESE))
    assert len(characters("".join(piece for piece, _ in pieces(spoken)))) == len(characters(text))


def test_confusions_are_those_at_a_switch():
    alignment = align_utterance("他们都说这个 deadline 太紧了吧", "她们都说这个期限太紧了吗", CHINESE)
    assert list(confusions(alignment)) == [("deadline", "期限")]


def write_logs(run, *versions):
    for number, text in versions:
        (run / f"logs/version_{number}").mkdir(parents=True)
        (run / f"logs/version_{number}/metrics.csv").write_text(text)


def test_a_resumed_runs_rows_win_and_a_later_validation_does_not(tmp_path):
    first = "step,train/loss,refine/loss,val/cer,val/cer/cmn-eng\n0,,,0.5,0.5\n1,3,4,,\n2,9,nan,,\n"
    write_logs(tmp_path, (9, first), (10, "step,train/loss\n2,2\n3,1\n"), (11, "step,val/cer\n0,0.1\n"))
    logs = read_logs(tmp_path)
    assert (logs["train/loss"], logs["refine/loss"], logs["val/cer"]) == (
        {1: 3, 2: 2, 3: 1},
        {1: 4},
        {0: 0.5},
    )
    assert [list(chart.lines) for chart in charts(logs)] == [["val/cer"], ["train/loss", "refine/loss"]]


@pytest.mark.parametrize("name", ["p.jsonl", "p.html"])
def test_an_input_is_never_overwritten(tmp_path, name):
    write_predictions(tmp_path / name, [Prediction("a", CHINESE, "好", "好")])
    content = (tmp_path / name).read_bytes()
    assert main(["report", str(tmp_path / name), "--output", str(tmp_path / name)]) == 2
    assert (tmp_path / name).read_bytes() == content


def test_the_callback_reports_the_last_logged_step(tmp_path):
    import torch
    from lightning.pytorch import Trainer
    from lightning.pytorch.demos.boring_classes import BoringModel
    from lightning.pytorch.loggers import CSVLogger

    from cs_lightning.callbacks.report import Report

    class Model(BoringModel):
        def on_train_batch_end(self, *_):
            self.logger.log_metrics({"train/loss": torch.tensor(1000.0 - self.global_step)}, self.global_step)

    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    logger = CSVLogger(tmp_path, "logs")
    trainer = Trainer(
        accelerator="cpu", max_steps=3, default_root_dir=tmp_path, logger=logger, callbacks=Report(), **quiet
    )
    trainer.fit(Model())
    assert ">997<" in (tmp_path / "report.html").read_text(encoding="utf-8")
    write_predictions(tmp_path / "predictions/test-held.jsonl", [Prediction("a", CHINESE, "好", "好")])
    trainer.test(Model(), verbose=False)
    assert "Test: held" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    with wave.open(str(run / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(32_000) / 5)).astype("<i2").tobytes())
    after = [
        Prediction("attack<b>", CHINESE, "好 idea", ATTACK, audio=(AudioSpan(str(run / "tone.wav"), 0.5),)),
        Prediction("gone", CHINESE, "😀 开个 meeting", "😀 开个", audio=(AudioSpan(str(run / "gone.wav")),)),
        Prediction("arabic", ARABIC, "Meeting عندي اليوم", "Meeting عندي اليوم"),
        *(Prediction(f"plain{n:02}", CHINESE, "我的 app 坏了", "我的 app 坏了") for n in range(60)),
    ]
    before = [p._replace(hypothesis="اجتماع عندي اليوم") if p.id == "arabic" else p for p in after]
    for name, rows in {
        "step-000000": before,
        "step-000005": [],
        "step-000010": after,
        "test-<i>": after[2:4],
    }.items():
        write_predictions(run / f"predictions/{name}.jsonl", rows)
    write_logs(run, (0, "step,train/loss\n1,3\n2,2\n"))
    assert main(["report", str(run)]) == 0
    return (run / "report.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium, on PATH or in $CHROMIUM")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, report):
    """The report. Every test that uses it fails if the page made a request or logged an error."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, events.append)
    page.goto(report)
    yield page
    page.close()
    assert events == [report]


def ids(page):
    return page.locator("article header b").all_inner_texts()


def test_filters_search_and_pages(page):
    assert (len(ids(page)), ids(page)[:2], page.inner_text("#count")) == (
        50,
        ["attack<b>", "gone"],
        "63 of 63",
    )
    page.click("#next")
    assert len(ids(page)) == 13
    page.select_option("#mode", "omission")
    assert ids(page) == ["gone"]
    assert page.locator("article mark.deleted").all_inner_texts() == ["meeting", "meeting"]
    page.select_option("#pair", "ara-eng")
    page.select_option("#mode", "translation")
    assert ids(page) == []
    page.select_option("#system", "step 0")
    assert ids(page) == ["arabic"]
    page.select_option("#mode", "")
    page.select_option("#pair", "")
    page.select_option("#order", "improved")
    assert ids(page)[0] == "arabic"
    for query, found in {"MEETING 开": ["gone"], "plain07": ["plain07"], "alert(1": ["attack<b>"]}.items():
        page.fill("#search", query)
        assert ids(page) == found
    page.fill("#search", "")
    page.select_option("#set", "Test: <i>")
    assert ids(page) == ["arabic", "plain00"]


def test_markup_in_a_hypothesis_shows_as_text(page):
    assert page.locator("article").first.locator("p").last.inner_text() == ATTACK
    assert page.title() != "x"
    assert (page.locator("img, i").count(), page.locator("script").count()) == (0, 2)


def test_arabic_reads_right_to_left_even_after_an_english_word(page):
    page.select_option("#pair", "ara-eng")
    first_word, line = (page.locator(f"article {part}").first.bounding_box() for part in ("mark", "p"))
    assert first_word["x"] + first_word["width"] == pytest.approx(line["x"] + line["width"], abs=2)


def test_headline_curve_and_audio(page):
    assert page.locator("[data-rate=translation] p").first.inner_text().startswith("-1.59 from 3.17")
    assert page.locator("#curves polyline").get_attribute("points").split() == ["0.0,0.0", "240.0,100.0"]
    assert page.locator("audio").count() == 1
    play = "async audio => { audio.muted = true; await audio.play(); return audio.duration; }"
    assert page.locator("audio").evaluate(play) == pytest.approx(1.5, abs=0.15)
