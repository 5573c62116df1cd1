"""What every datamodule does with its utterances: measure, split, filter, order and load them."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from statistics import fmean
from typing import ClassVar, Literal

from lightning.pytorch import LightningDataModule

from cs_lightning.corpora import holdout, holdout_v1, read_utterances
from cs_lightning.corpora.measuring import Limits, measure
from cs_lightning.corpora.overlap import Recordings, shared
from cs_lightning.corpora.packed import take
from cs_lightning.corpora.split_record import SPLIT_VERSION, EarlierSplit, SplitRecord, digests, sharing_notes
from cs_lightning.datamodules.loading import BatchLoader, EvaluationBatchSampler, TrainingBatchSampler
from cs_lightning.datamodules.replay import Replay, ReplayOrder
from cs_lightning.errors import UserError
from cs_lightning.support.checks import require_range
from cs_lightning.support.configurable import Configurable
from cs_lightning.text.automatic_marks import training_marks
from cs_lightning.text.normalize import characters
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import REPLAY, Utterance

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]
Utterances = Sequence[Utterance]
MOST_REPEATS = 0.05  # The share of an evaluation set that may be other cuts of training audio.
LISTED = 50  # Rows named in one message.


class SpeechDataModule(Configurable, LightningDataModule):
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
        replay: Speech that the model already handles, to mix into training so that it is not forgotten:
            a manifest, whose texts are optional, or a folder of recordings. Part of it is held out.
        replay_pair: The language, such as eng, or the pair of the replay rows that name none.
        replay_share: Seconds of replay for each second of training speech.
        switched_repeats: In a pair of one script, the share of the utterances with embedded words that each
            epoch draws twice.
    """

    # A published corpus, whose splits share no audio, and are not downloaded just to compare them.
    published_splits: ClassVar[bool] = False

    def __init__(
        self,
        batch_size: int = 64,
        eval_batch_size: int = 16,
        val_fraction: float = 0.05,
        max_val_utterances: int = 500,
        skip_unreadable: bool = False,
        num_workers: int | None = None,
        seed: int = 0,
        replay: str | None = None,
        replay_pair: str | None = None,
        replay_share: float = 0.15,
        switched_repeats: float = 0.0,
    ) -> None:
        super().__init__()
        require_range("data", 1, batch_size=batch_size, eval_batch_size=eval_batch_size)
        require_range("data", 1, max_val_utterances=max_val_utterances)
        require_range("data", 0, 1, strict=True, val_fraction=val_fraction)
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self.val_fraction = val_fraction
        self.max_val_utterances = max_val_utterances
        self.skip_unreadable = skip_unreadable
        self.num_workers = num_workers
        self.seed = seed
        require_range("data", 0, 10, replay_share=replay_share)
        require_range("data", 0, 1, switched_repeats=switched_repeats)
        self.switched_repeats = switched_repeats
        self.replay_share, self._replay_path = replay_share, replay
        self._replay_pair = Pair.parse(replay_pair) if replay_pair else None
        self.replay: Replay | None = None
        self.train_set: Utterances = ()
        self.val_set: Utterances = ()
        self.test_sets: Mapping[str, Utterances] = {}
        self.split = SplitRecord(SPLIT_VERSION)
        # The Trainer sets these four.
        self.limits = Limits()
        self.earlier: EarlierSplit | None = None
        self.batches_done: Callable[[], int] = int
        self.train_transform: Callable[[Utterances], Utterances] | None = None
        self._recordings = Recordings()

    def read(self, split: Split) -> Utterances:
        """The split's utterances, or none. Without any for "val", some of "train" are held out."""
        raise NotImplementedError(f"{type(self).__name__} must define read(split).")

    def read_tests(self) -> Mapping[str, Utterances]:
        """The test sets by name. Override it to offer several."""
        return {"test": self.read("test")}

    def local_utterances(self, split: Literal["train", "test"]) -> Utterances:
        """What to compare with the other split. A datamodule made of others overrides this."""
        if not self.published_splits:
            # Training needs no test data at hand, and testing no training data.
            with suppress(UserError):
                listed = self.read("train") if split == "train" else list(chain(*self.read_tests().values()))
                return measure(listed, self.limits)[0]
        return ()

    def training_sets(self) -> tuple[Utterances, Utterances]:
        """The measured training and validation utterances. A datamodule made of others overrides this."""
        train, val = self._readable("train", self.read("train")), self._readable("val", self.read("val"))
        if not train or val:
            return self._trainable(train) if train else train, val
        size = min(max(round(len(train) * self.val_fraction), 1), self.max_val_utterances)
        if self.split.version == 1:
            return holdout_v1.hold_out(self._trainable(train), size)
        trainable = self._trainable(train)
        train, val = holdout.hold_out(trainable, size, self.max_val_utterances, self._recordings)
        if (held := len(trainable) - len(train)) > 2 * size:
            self._say(
                logging.INFO,
                f"val: {held:,} of {len(trainable):,} utterances are held out, to keep whole speakers, "
                "recordings and sentences apart. With a `val` of your own, all of them train.",
            )
        return train, val

    def evaluation_sets(self) -> Mapping[str, Utterances]:
        """The measured test sets. A datamodule made of others overrides this."""
        return {name: self._readable(name, rows) for name, rows in self.read_tests().items() if rows}

    def adopt(self, part: "SpeechDataModule") -> "SpeechDataModule":
        """Give a datamodule that this one is made of the same model, rank, seed and split."""
        part.trainer, part.seed, part.limits = self.trainer, self.seed, self.limits
        part.split, part._recordings = self.split, self._recordings
        part.skip_unreadable |= self.skip_unreadable
        return part

    def prepare_data(self) -> None:
        # One rank downloads and measures while the others wait; they then find everything cached.
        if self.trainer and self.trainer.world_size > 1 and self.trainer.state.fn:
            self._read_sets(self.trainer.state.fn.value)

    def setup(self, stage: str) -> None:
        self._read_sets(stage)
        if stage == "fit":
            # It may hold collectives, so `prepare_data` must not reach it.
            if self.train_transform:
                self.train_set = self.train_transform(self.train_set)
            if self.earlier and not self.earlier.is_base and not self.earlier.trained_on(self.train_set):
                raise self.earlier.changed("training data")

    def _read_sets(self, stage: str) -> None:
        if stage == "test" and not self.test_sets:
            self._set_up_tests()
        elif stage != "test" and not self.val_set:
            self._set_up_training(stage == "fit")
        if stage == "fit" and self.earlier:
            self.earlier.require_same(self.split, self.val_set)

    def _set_up_tests(self) -> None:
        if not (sets := self.evaluation_sets()):
            raise self._no_data("test")
        train = self.local_utterances("train")
        if train:
            sets = {
                n: self._unshared(n, rows, shared(train, rows, self._recordings)) for n, rows in sets.items()
            }
        self._describe(sets)
        self.test_sets = sets

    def _set_up_training(self, fitting: bool) -> None:
        self.split = SplitRecord(self.earlier.record.version if self.earlier else SPLIT_VERSION)
        train, val = self.training_sets()
        if self.earlier and self.earlier.is_base and not self.earlier.trained_on(train):
            self.split.version = SPLIT_VERSION
            train, val = self.training_sets()
        if not val or (fitting and not train):
            raise self._no_data("train")
        if replayed := self._read_replay() if fitting else ():
            val = self._unshared("val", val, shared(replayed, val, self._recordings))
        common = shared(train, val, self._recordings)
        if self.split.version > 1:
            if "audio" in common:
                val = self._unshared("val", val, common)
                common = shared(train, val, self._recordings)
            if fitting and (tests := self.local_utterances("test")):
                self._unshared("test", tests, shared(train, tests, self._recordings))
                if replayed:
                    self._unshared("test", tests, shared(replayed, tests, self._recordings))
        self._describe({"train": train, "val": val})
        self.train_set, self.val_set = train, val
        self.split.digests = digests(train, val, self._recordings, replayed)
        self.split.notes = sharing_notes(val, common) if train else []
        for note in self.split.notes:
            self._say(logging.WARNING, note)

    def _read_replay(self) -> Utterances:
        if self._replay_path is None:
            return ()
        try:
            listed = read_utterances(self._replay_path, self._replay_pair, require_text=False)
        except UserError as error:
            raise UserError(
                f"replay: {error}\nFor replay, the pair's option is --data.replay_pair."
            ) from None
        utterances = [u for u in self._readable("train", listed) if self.limits.admit(u)]
        if len(utterances) < len(listed):
            left = f"{len(listed) - len(utterances):,} that are unreadable or over {self.limits.longest:g} s"
            self._say(logging.WARNING, f"replay: left out {left}.")
        self.replay = Replay(utterances, self._recordings)
        self._describe({"replay": self.replay.train, "replay, held out": self.replay.held_out})
        return utterances

    def _unshared(
        self, name: str, evaluated: Utterances, common: Mapping[str, Mapping[str, str]]
    ) -> Utterances:
        """Shared audio is refused, but for the few jingles and recaps that a series broadcasts again."""
        if not (leaks := common.get("audio")):
            return evaluated
        rows = _listing([f'"{ours}" and "{theirs}" in training' for ours, theirs in leaks.items()])
        fault = f"{name}: {len(leaks):,} of its utterances share their audio with the training data"
        if len(common.get("copy", ())) < len(leaks) or len(leaks) > MOST_REPEATS * len(evaluated):
            raise UserError(f"{fault}, so their scores would mean nothing; remove them from one side.{rows}")
        self._say(logging.WARNING, f"{fault}, and are not scored.{rows}")
        return take(evaluated, (index for index, u in enumerate(evaluated) if u.id not in leaks))

    def _no_data(self, split: Split) -> UserError:
        kind = "training" if split == "train" else split
        return UserError(
            f"{type(self).__name__} has no {kind} data; name some, such as with --data.{split} FILE."
        )

    def train_dataloader(self) -> BatchLoader:
        if not self.train_set:
            raise UserError("no utterance is left to train on; see the messages above.")
        replay = None
        if self.replay:
            seconds = self.replay_share * self.batch_size * fmean(u.seconds or 0.0 for u in self.train_set)
            replay = ReplayOrder(self.replay.train, seconds, self.seed)
        rows = enumerate(self.train_set if self.switched_repeats else ())
        steps = TrainingBatchSampler(
            self.train_set,
            self.batch_size,
            *self._place,
            seed=self.seed,
            batches_done=self.batches_done,
            replay=replay,
            repeatable=[n for n, u in rows if training_marks(u.reference, u.pair, u.embedded)],
            repeated_share=self.switched_repeats,
        )
        return BatchLoader(steps, "train", self._workers, self.limits.longest)

    def val_dataloader(self) -> BatchLoader | list[BatchLoader]:
        val = self._evaluation_loader("val", self.val_set)
        return [val, self._evaluation_loader(REPLAY, self.replay.held_out)] if self.replay else val

    def test_dataloader(self) -> list[BatchLoader]:
        return [self._evaluation_loader(name, utterances) for name, utterances in self.test_sets.items()]

    def _evaluation_loader(self, name: str, utterances: Utterances) -> BatchLoader:
        rank, world_size = self._place
        steps = EvaluationBatchSampler(utterances, self.eval_batch_size * world_size, rank, world_size)
        return BatchLoader(steps, name, self._workers)

    @property
    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    @property
    def _workers(self) -> int:
        if self.num_workers is not None:
            return max(self.num_workers, 0)
        return 2 if self.trainer and self.trainer.strategy.root_device.type == "cuda" else 0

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
                remedy = "fix them, or set `skip_unreadable` to score the rest"
                raise UserError(f"{count}; {remedy}.{_listing(failures)}")
            self._say(logging.WARNING, f"{count}; they are left out.{_listing(failures)}")
        return readable

    def _trainable(self, utterances: Utterances) -> Utterances:
        limits, kept, reasons, examples = self.limits, [], Counter[str](), dict[str, str]()
        normalised = holdout_v1.characters if self.split.version == 1 else characters
        for index, utterance in enumerate(utterances):
            if not limits.admit(utterance):
                long = (utterance.seconds or 0) > limits.longest
                reason = f"over {limits.longest:g} s" if long else f"under {limits.shortest:g} s"
            elif not (utterance.reference[:1].isalnum() or normalised(utterance.reference)):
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


def _listing(failures: list[str]) -> str:
    more = [f"and {len(failures) - LISTED:,} more; `cs-lightning check --json` lists them all."]
    return "".join(f"\n  {line}" for line in failures[:LISTED] + more * (len(failures) > LISTED))
