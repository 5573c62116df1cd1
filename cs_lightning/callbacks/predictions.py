"""Writing each evaluation's predictions into the run's folder."""

import msgspec

from cs_lightning.callbacks.base import SpeechCallback
from cs_lightning.prediction import Prediction
from cs_lightning.prediction_files import write_predictions
from cs_lightning.support.distributed import gather
from cs_lightning.support.files import keeping_earlier, replacing, write_atomically
from cs_lightning.utterance import REPLAY


class Predictions(SpeechCallback):
    """Writes `split.json`, and a file in `predictions/` for each validation and each test set."""

    def on_fit_start(self, *_: object) -> None:
        if self.trainer.is_global_zero and hasattr(self.data, "split"):
            write_atomically(self.run.split, [msgspec.json.format(msgspec.json.encode(self.split))])

    def evaluated(self, name: str, predictions: list[Prediction]) -> None:
        everyone = sorted((p for share in gather(predictions) for p in share), key=lambda p: p.id)
        if self.trainer.is_global_zero:
            if self.stage == "fit":
                writing = replacing(self.run.validation(self.trainer.global_step, name == REPLAY))
            else:
                writing = keeping_earlier(self.run.evaluation(self.stage, name))
            with writing as partial:
                write_predictions(partial, everyone)
