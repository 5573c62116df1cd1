"""The closing table."""

from cs_lightning.callbacks.base import SpeechCallback
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import read_predictions
from cs_lightning.saving.checkpoint import find_checkpoint
from cs_lightning.saving.export import improved
from cs_lightning.scoring.layout import TITLES, percent, percent_range, text_table
from cs_lightning.scoring.scores import Block, score
from cs_lightning.scoring.summaries import REPLAY_NOTE, interval_note, mark_notes
from cs_lightning.support.console import one_line
from cs_lightning.text.edits import character_errors


class Summary(SpeechCallback):
    """Prints the scores before and after `fit` with a few corrected transcripts, and those of an evaluation.

    Args:
        examples: How many corrected transcripts to show.
    """

    def __init__(self, examples: int = 3) -> None:
        self.examples = examples

    def on_fit_end(self, *_: object) -> None:
        files = self.run.validations()
        if not self.trainer.is_global_zero or len(files) < 2:
            return
        before, after = read_predictions(files[0]), read_predictions(files[-1])
        columns = {f"before ({files[0].stem})": before, f"after ({files[-1].stem})": after}
        print("", _table(columns), *self.split.notes, "", self._forgetting(), sep="\n")
        for old, new in _corrected(before, after)[: self.examples]:
            texts = {"said  ": new.reference, "before": old.hypothesis, "after ": new.hypothesis}
            print("", *(f"{label}  {one_line(text)[:200]}" for label, text in texts.items()), sep="\n")
        print(f"\nThe run is in {self.run}.")
        if (chosen := find_checkpoint(self.run.root)) and chosen.folder.name != files[-1].stem:
            print(f"Its best checkpoint, which `test` and `export` use, is {chosen.folder.name}.")
        if chosen and not improved(chosen):
            print("No checkpoint validated better than the untrained model: try more data or another rate.")

    def _forgetting(self) -> str:
        if len(files := self.run.validations(replay=True)) < 2:
            return "Forgetting was not measured: --data.replay FILE measures it, and guards against it."
        before, after = (_figure(score(read_predictions(path)), "cer") for path in (files[0], files[-1]))
        return f"Replay CER: {before} before, {after} after.\n{REPLAY_NOTE}"

    def on_test_end(self, *_: object) -> None:
        files = [self.run.evaluation(self.stage, name) for name in self.module.predictions]
        if self.trainer.is_global_zero and files:
            print(f"\n{_table({path.stem: read_predictions(path) for path in files})}")
            print(f"\nThe predictions are in {self.run.predictions}.")

    def on_validation_end(self, *_: object) -> None:
        if self.stage == "validate":
            self.on_test_end()


def _figure(scores: Block, rate: str) -> str:
    overall = scores["overall"]
    return f"{percent(overall[rate])} {percent_range(overall['intervals'][rate])}".strip()


def _table(columns: dict[str, list[Prediction]]) -> str:
    scores = list(map(score, columns.values()))
    rows = [["%", *columns]]
    rows += [[title, *(_figure(s, key) for s in scores)] for key, title in TITLES.items()]
    pairs = sorted({pair for s in scores for pair in s["pairs"]})
    if len(pairs) > 1:
        rows += [
            [f"CER {pair}", *(percent(s["pairs"].get(pair, {}).get("cer")) for s in scores)] for pair in pairs
        ]
    last = scores[-1]
    return "\n".join(
        [text_table(rows), interval_note(last["overall"]["speakers"]), *mark_notes(last["automatic_marks"])]
    )


def _corrected(before: list[Prediction], after: list[Prediction]) -> list[tuple[Prediction, Prediction]]:
    """Transcripts that improved, the cleanest and most changed first, with the pairs taking turns."""
    earlier = {prediction.id: prediction for prediction in before}
    improved = []
    for new in after:
        old = earlier.get(new.id, new)
        was, now = (character_errors(p.reference, p.hypothesis, p.pair)[0] for p in (old, new))
        if now < was:
            improved.append((now, -was, old, new))
    turns: dict[object, int] = {}
    ranked = []
    for *_, old, new in sorted(improved, key=lambda entry: entry[:2]):
        turns[new.pair] = turns.get(new.pair, 0) + 1
        ranked.append((turns[new.pair], old, new))
    return [(old, new) for _, old, new in sorted(ranked, key=lambda entry: entry[0])]
