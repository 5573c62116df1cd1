"""What every datamodule does with its utterances: measure, split, filter, order and load them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from lightning.pytorch import LightningDataModule

from cs_lightning.corpora.measuring import Limits, measure
from cs_lightning.corpora.packed import take
from cs_lightning.corpora.splitting import hold_out, sentence
from cs_lightning.datamodules.loading import BatchLoader, EvaluationSteps, TrainingSteps
from cs_lightning.errors import UserError
from cs_lightning.text.normalize import characters
from cs_lightning.utterance import Utterance

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]
Utterances = Sequence[Utterance]
LISTED = 50  # Rows named in one message.


class SpeechDataModule(LightningDataModule):
    """The base of all datamodules. A subclass needs only `read`.

    Args:
        batch_size: Utterances per update, over all ranks together.
        eval_batch_size: Utterances that each rank decodes at once.
        val_fraction: The share of the training data to hold out where there is no validation set.
        max_val_utterances: Hold out about this many at most.
        skip_unreadable: Evaluate without the rows whose audio cannot be read, naming them, instead of
            stopping. Training always names them and goes on.
        num_workers: Processes that read audio for each rank. By default 2 beside a GPU, else none.
        seed: Decides the order of the data and any random draw from it, but not what is held out.
    """

    def __init__(
        self,
        batch_size: int = 64,
        eval_batch_size: int = 16,
        val_fraction: float = 0.05,
        max_val_utterances: int = 500,
        skip_unreadable: bool = False,
        num_workers: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(
            batch_size=batch_size, eval_batch_size=eval_batch_size, max_val_utterances=max_val_utterances
        )
        if not 0 < val_fraction < 1:
            raise UserError(f"`val_fraction` is {val_fraction}; give a share between 0 and 1, such as 0.05.")
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self.val_fraction = val_fraction
        self.max_val_utterances = max_val_utterances
        self.skip_unreadable = skip_unreadable
        self.num_workers = num_workers
        self.seed = seed
        self.train_set: Utterances = ()
        self.val_set: Utterances = ()
        self.test_sets: Mapping[str, Utterances] = {}

    def read(self, split: Split) -> Utterances:
        """The split's utterances, or none. Without any for "val", some of "train" are held out."""
        raise NotImplementedError(f"{type(self).__name__} must define read(split).")

    def read_tests(self) -> Mapping[str, Utterances]:
        """The test sets by name. Override it to offer several."""
        return {"test": self.read("test")}

    @property
    def limits(self) -> Limits:
        """The lengths that the model being trained hears whole."""
        module, usual = self.trainer and self.trainer.lightning_module, Limits()
        return Limits(
            getattr(module, "min_seconds", usual.shortest), getattr(module, "max_seconds", usual.longest)
        )

    def training_sets(self) -> tuple[Utterances, Utterances]:
        """The measured training and validation utterances. A datamodule made of others overrides this."""
        train, val = self._readable("train", self.read("train")), self._readable("val", self.read("val"))
        if train and not val:
            size = min(max(round(len(train) * self.val_fraction), 1), self.max_val_utterances)
            return hold_out(self._trainable(train), size)
        if shared := len({sentence(u) for u in val}.intersection(map(sentence, train))):
            self._say(logging.WARNING, f"val: {shared} of its sentences are also in the training data.")
        return self._trainable(train) if train else train, val

    def evaluation_sets(self) -> Mapping[str, Utterances]:
        """The measured test sets. A datamodule made of others overrides this."""
        return {name: self._readable(name, rows) for name, rows in self.read_tests().items() if rows}

    def adopt(self, part: "SpeechDataModule") -> "SpeechDataModule":
        """Give a datamodule that this one is made of the same model, rank and seed."""
        part.trainer, part.seed = self.trainer, self.seed
        part.skip_unreadable |= self.skip_unreadable
        return part

    def prepare_data(self) -> None:
        # One rank downloads and measures while the others wait; they then find everything cached.
        if self.trainer and self.trainer.world_size > 1 and self.trainer.state.fn:
            self.setup(self.trainer.state.fn.value)

    def setup(self, stage: str) -> None:
        name = type(self).__name__
        if stage == "test" and not self.test_sets:
            self.test_sets = self.evaluation_sets()
            if not self.test_sets:
                raise UserError(f"{name} has no test data; name some, such as with --data.test FILE.")
            self._describe(self.test_sets)
        elif stage != "test" and not self.val_set:
            self.train_set, self.val_set = self.training_sets()
            if not self.val_set or (stage == "fit" and not self.train_set):
                raise UserError(f"{name} has no training data; name some, such as with --data.train FILE.")
            self._describe({"train": self.train_set, "val": self.val_set})

    def train_dataloader(self) -> BatchLoader:
        if not self.train_set:
            raise UserError("no utterance is left to train on; see the messages above.")
        steps = TrainingSteps(
            self.train_set, self.batch_size, *self._place, seed=self.seed, batches_done=self._batches_done
        )
        return BatchLoader(steps, "train", self._workers, self.limits.longest)

    def val_dataloader(self) -> BatchLoader:
        return self._evaluation_loader("val", self.val_set)

    def test_dataloader(self) -> list[BatchLoader]:
        return [self._evaluation_loader(name, utterances) for name, utterances in self.test_sets.items()]

    def _evaluation_loader(self, name: str, utterances: Utterances) -> BatchLoader:
        rank, world_size = self._place
        steps = EvaluationSteps(utterances, self.eval_batch_size * world_size, rank, world_size)
        return BatchLoader(steps, name, self._workers)

    @property
    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    @property
    def _workers(self) -> int:
        if self.num_workers is not None:
            return max(self.num_workers, 0)
        return 2 if self.trainer and self.trainer.strategy.root_device.type == "cuda" else 0

    def _batches_done(self) -> int:
        return getattr(self.trainer and self.trainer.lightning_module, "batches_done", 0)

    def _say(self, level: int, message: str) -> None:
        if self._place[0] == 0:
            log.log(level, "%s", message)

    def _describe(self, sets: Mapping[str, Utterances]) -> None:
        for name, utterances in sets.items():
            ids, seconds = set(), 0.0
            for utterance in utterances:
                if utterance.id in ids:
                    raise UserError(f'{name}: two utterances have the id "{utterance.id}"; make ids unique.')
                ids.add(utterance.id)
                seconds += utterance.seconds or 0.0
            self._say(logging.INFO, f"{name}: {len(ids):,} utterances, {seconds / 3600:.2f} hours.")

    def _readable(self, name: str, utterances: Utterances) -> Utterances:
        readable, failures = measure(utterances, self.limits)
        if failures:
            count = f"{name}: the audio of {len(failures):,} of {len(utterances):,} utterances is unreadable"
            if len(failures) > len(readable):  # A wrong folder or a missing disk, not a few bad files.
                raise UserError(f"{count}.{_listing(failures)}")
            if name != "train" and not self.skip_unreadable:
                remedy = "mend them, or set `skip_unreadable` to score the rest"
                raise UserError(f"{count}; {remedy}.{_listing(failures)}")
            self._say(logging.WARNING, f"{count}; they are left out.{_listing(failures)}")
        return readable

    def _trainable(self, utterances: Utterances) -> Utterances:
        limits, kept, reasons, examples = self.limits, [], Counter[str](), dict[str, str]()
        for index, utterance in enumerate(utterances):
            if not limits.admit(utterance):
                long = (utterance.seconds or 0) > limits.longest
                reason = f"over {limits.longest:g} s" if long else f"under {limits.shortest:g} s"
            elif not (characters(utterance.reference[:1]) or characters(utterance.reference)):
                reason = "with an empty reference"
            else:
                kept.append(index)
                continue
            reasons[reason] += 1
            examples.setdefault(reason, utterance.id)
        counts = ", ".join(f'{n:,} {reason} (such as "{examples[reason]}")' for reason, n in reasons.items())
        if not kept:
            raise UserError(
                f'no utterance can be trained on: {counts}. Cut long ones with "start" and "end".'
            )
        if reasons:
            self._say(logging.WARNING, f"train: left out {counts}.")
        return take(utterances, kept)


def require_positive(**settings: float | None) -> None:
    """Refuse a size that is zero or less. None passes."""
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise UserError(f"`{name}` is {value}; give a number above 0.")


def _listing(failures: list[str]) -> str:
    more = [f"and {len(failures) - LISTED:,} more; `cs-lightning check --json` lists them all."]
    return "".join(f"\n  {line}" for line in failures[:LISTED] + more * (len(failures) > LISTED))
