"""Lightning's Trainer, with the callbacks and loggers that make a run's folder."""

import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, cast

import lightning.pytorch as lightning
import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar, Timer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

import cs_lightning.strategy  # noqa: F401  # Registers the name "zero2".
from cs_lightning import callbacks as built_in
from cs_lightning.corpora.measuring import Limits
from cs_lightning.corpora.split_record import EarlierSplit, SplitRecord
from cs_lightning.datamodules import SpeechDataModule
from cs_lightning.errors import UserError
from cs_lightning.formats.run_dir import RunDir
from cs_lightning.modules import SpeechModule
from cs_lightning.modules.precision import compute_dtype
from cs_lightning.prediction_files import read_predictions
from cs_lightning.preferences import Context, Source
from cs_lightning.preferences.transform import MakePreferences
from cs_lightning.run_plan import automatic_epochs, automatic_precision, automatic_validation_interval
from cs_lightning.saving.checkpoint import TrainingPosition, checkpoints, find_checkpoint
from cs_lightning.saving.run_config import describe_run, require_same, started_from, write_config
from cs_lightning.support.checks import require_range
from cs_lightning.support.configurable import Configurable
from cs_lightning.support.distributed import gather
from cs_lightning.support.files import locked
from cs_lightning.transcription.transcriber import Transcriber
from cs_lightning.utterance import Utterance

logger = logging.getLogger(__name__)

_CALLBACKS = (
    built_in.StartChecks,
    built_in.ErrorRates,
    built_in.FailureModes,
    built_in.Predictions,
    built_in.CollapseGuard,
    built_in.Report,
    built_in.Summary,
)


class Trainer(Configurable, lightning.Trainer):
    """Keeps one run in one folder, and resumes it if the settings and the data are the same.

    It adds each built-in callback that `callbacks` lacks, and logs to CSV and TensorBoard under `logs/`.

    Args:
        default_root_dir: The run's folder. The command line names it after the configs by default.
        max_epochs: Passes over the training data. "auto" takes more for little data, and gives way to
            `max_steps` and `max_time`.
        num_sanity_val_steps: Batches to validate before training: all of them, for the "before" figures.
        max_time: A budget for the updates alone, as DD:HH:MM:SS, summed over resumed launches. The run and
            its schedule end with it, or with `max_epochs` or `max_steps` if that comes first.
        precision: bf16-mixed or 32. "auto" takes the first where the device has instructions for it.
        val_check_interval: As in Lightning. "auto" keeps validation to about a tenth of the run.
    """

    def __init__(
        self,
        default_root_dir: str | None = None,
        max_epochs: int | Literal["auto"] | None = None,
        num_sanity_val_steps: int = -1,
        max_time: str | timedelta | dict[str, int] | None = None,
        precision: int | str | None = None,
        val_check_interval: int | float | str | timedelta | dict[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        root = default_root_dir or "runs/run"
        for name, instead in (
            ("accumulate_grad_batches", "data.batch_size"),
            ("gradient_clip_val", "model.max_grad_norm"),
        ):
            if kwargs.pop(name, None) not in (None, 1):
                raise UserError(f"trainer.{name} is not used; set {instead} instead.")
        given = kwargs.get("callbacks") or []
        callbacks = list(given) if isinstance(given, list) else [given]
        wanted: list[type[lightning.Callback]] = list(_CALLBACKS)
        if kwargs.get("enable_checkpointing") is not False and not kwargs.get("fast_dev_run"):
            wanted.append(built_in.Checkpoints)
        if kwargs.get("enable_progress_bar") is not False and not any(
            isinstance(c, ProgressBar) for c in callbacks
        ):
            # First, so that its bar is closed before anything else prints.
            callbacks.insert(0, built_in.Progress())
        callbacks += [kind() for kind in wanted if not any(isinstance(c, kind) for c in callbacks)]
        if kwargs.get("logger") in (None, True):
            kwargs["logger"] = _loggers(RunDir(root))
        try:
            budget = Timer(max_time).time_remaining() if max_time else None
        except MisconfigurationException:
            raise UserError(
                f'trainer.max_time is "{max_time}"; write DD:HH:MM:SS, such as 00:00:04:00.'
            ) from None
        require_range("trainer", 0, strict=True, max_time=budget)
        self.time_budget, limited = budget or math.inf, kwargs.get("max_steps", -1) != -1
        self._plans_epochs = max_epochs == "auto" and not limited
        self._plans_validation = val_check_interval == "auto"
        if precision == "auto":
            precision = automatic_precision(kwargs.get("accelerator", "auto"))
        if max_epochs is None or max_epochs == "auto":
            max_epochs = -1 if limited or max_time else 1
        if self._plans_validation:
            val_check_interval, kwargs["check_val_every_n_epoch"] = 1, None
        kwargs |= {
            "precision": precision,
            "val_check_interval": val_check_interval,
            "callbacks": callbacks,
            "enable_model_summary": bool(kwargs.get("enable_model_summary")),
            "log_every_n_steps": 1,
            "use_distributed_sampler": False,
        }
        super().__init__(
            default_root_dir=root, max_epochs=max_epochs, num_sanity_val_steps=num_sanity_val_steps, **kwargs
        )
        self.run = RunDir(self.default_root_dir)
        self.config: str | None = None  # The command line's, as YAML.
        self.preferences: Source | None = None  # What makes the rejected texts that the data lacks.

    def fit(  # type: ignore[override]
        self,
        model: SpeechModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
    ) -> None:
        """Train, or resume the run in the folder. A finished run is only compared with this one."""
        run, data = self.run, datamodule or train_dataloaders
        config = self.config or describe_run(self, model, data, model.seed)
        found, finished = checkpoints(run.root), run.finished.exists()
        if found or finished:
            may_change = self.preferences.may_change if self.preferences else ()
            require_same(run, yaml.safe_load(config), (f"preferences.{name}" for name in may_change))
        self._inform(data, model, own_run=bool(found) or finished)
        if finished:
            self._check_finished(data)
            return
        if model.position.batches and not found:
            raise UserError(
                "this module is already trained; to go on, make one whose `pretrained` is its run."
            )
        # Before the ranks connect, only the launcher's environment knows which this is.
        first = self.is_global_zero and getattr(self.strategy, "node_rank", 0) == 0 and self.local_rank == 0
        with locked(run.lock, run, wait=5) if first else nullcontext():
            if first:
                write_config(run.config, config)
                for stale in () if found else (*run.validations(), *run.validations(replay=True)):
                    stale.unlink()
            # Again, since another process may have saved while this one waited for the lock.
            if self.checkpoint_callbacks and (found := checkpoints(run.root)):
                model.resume_from(found[-1])
                self._move_loops(model.position)
            model.time_budget = self.time_budget
            if isinstance(data, SpeechDataModule):
                data.train_transform = partial(self._training_set, model, data)
            super().fit(model, train_dataloaders, val_dataloaders, datamodule)
            paused = any(isinstance(c, Timer) and (c.time_remaining() or 0) < 0 for c in self.callbacks)  # type: ignore[attr-defined]
            if first and not paused and not self.fast_dev_run:  # type: ignore[attr-defined]
                run.finished.touch()

    def _move_loops(self, position: TrainingPosition) -> None:
        """Put Lightning's counters where the run stopped, through its own checkpoint format."""
        state = self.fit_loop.state_dict()
        for name, total, current in (
            ("epoch_progress", position.epoch, position.epoch),
            ("epoch_loop.batch_progress", position.batches, position.next_batch),
            ("epoch_loop.manual_optimization.optim_step_progress", position.updates, 0),
        ):
            for scope, count in (("total", total), ("current", current)):
                counters = state[name][scope] = dict.fromkeys(state[name][scope], count)
                if name == "epoch_progress" and position.next_batch:
                    counters |= {"ready": count + 1, "started": count + 1}
        self.fit_loop.load_state_dict(state)
        # Otherwise the resumed weights would not be validated.
        self.fit_loop.epoch_loop.val_loop.restarting = False

    def _training_set(
        self, model: SpeechModule, data: SpeechDataModule, utterances: Sequence[Utterance]
    ) -> Sequence[Utterance]:
        """The first moment at which the ranks are connected, and no model is loaded yet."""
        if len(set(gather(model.position.updates))) > 1:
            raise UserError(
                f"the nodes see different checkpoints in {self.run}; put it on a shared file system."
            )
        if self._plans_epochs:
            self.fit_loop.max_epochs = automatic_epochs(len(utterances), self.time_budget < math.inf)
        if model.out_of_time:  # It was stopped in its last validation.
            self.fit_loop.max_epochs = 0
        if self._plans_validation:
            self.val_check_interval = automatic_validation_interval(len(data.val_set), data.batch_size)
        pretrained = model.resumed.state.base if model.resumed else model.pretrained
        if data.replay:
            seconds = max(1.0, data.replay_share) * sum(utterance.seconds or 0.0 for utterance in utterances)
            data.replay.fill_texts(partial(self._transcripts, model, pretrained), seconds)
        if not self.preferences:
            return utterances
        context = Context(model.seed, str(self.strategy.root_device), model, pretrained)
        place = self.global_rank, self.world_size
        return MakePreferences(self.preferences, context, self.run.preferences, *place)(utterances)

    def _transcripts(
        self, model: SpeechModule, pretrained: str, utterances: Sequence[Utterance]
    ) -> dict[str, str]:
        """The starting model's text for each id, unless it loops. The ranks share the work."""
        logger.info("replay: transcribing %d utterances with %s.", len(utterances), pretrained)
        device, dtype = str(self.strategy.root_device), compute_dtype(self)
        transcriber = Transcriber(
            pretrained,
            device,
            dtype,
            family=model.plugin,
            instructions=model.instructions,
            max_new_tokens=model.decoding.max_new_tokens,
            redecode_loops=True,
        )
        transcriber.recognizer.family.replayed_pairs = {utterance.pair for utterance in utterances}
        share = utterances[self.global_rank :: self.world_size]
        transcripts = transcriber.transcribe(share, journal=self.run.replay_journal(self.global_rank))
        own = {t.utterance.id: t.text for t in transcripts if not t.looped and not t.error}
        return {name: text for texts in gather(own) for name, text in texts.items()}

    def validate(  # type: ignore[override]
        self, model: Any = None, dataloaders: Any = None, verbose: bool = False, datamodule: Any = None
    ) -> Any:
        """Decode and score the validation set."""
        model = self._evaluated(model, datamodule or dataloaders)
        return super().validate(model, dataloaders, verbose=verbose, datamodule=datamodule)

    def test(  # type: ignore[override]
        self, model: Any = None, dataloaders: Any = None, verbose: bool = False, datamodule: Any = None
    ) -> Any:
        """Decode and score the test sets."""
        model = self._evaluated(model, datamodule or dataloaders)
        return super().test(model, dataloaders, verbose=verbose, datamodule=datamodule)

    def _evaluated(self, model: Any, data: object) -> SpeechModule:
        """In a run's own folder, a module that is not loaded yet gets the run's best weights."""
        module = cast(SpeechModule, model or self.lightning_module)
        own_run = started_from(self.run, module.pretrained)
        if not hasattr(module, "family"):
            if own_run and (checkpoint := find_checkpoint(self.run.root)):
                module.pretrained = str(checkpoint.folder)
            elif own_run and self.run.finished.exists():
                raise UserError(
                    f"{self.run} has no checkpoints; put them back, or evaluate the untrained model in "
                    "another folder with --trainer.default_root_dir."
                )
            logger.info("Evaluating %s.", module.pretrained)
        self._inform(data, module, own_run)
        return module

    def _inform(self, data: object, model: SpeechModule, own_run: bool) -> None:
        """Tell the datamodule what the model accepts, how far it has trained, and on which split."""
        if isinstance(data, SpeechDataModule):
            data.limits = Limits(model.min_seconds, model.decoding.max_seconds)
            data.batches_done = partial(attrgetter("position.batches"), model)
            data.earlier = self._earlier_split(model.pretrained, own_run)

    def _earlier_split(self, pretrained: str, own_run: bool) -> EarlierSplit | None:
        run = self.run
        if own_run and (found := checkpoints(run.root)):
            state, start = found[-1].state, run.validation(0)
            rows = read_predictions(start) if start.exists() and not state.split.digests else ()
            whole = self.limit_val_batches == 1.0 and isinstance(self.limit_val_batches, float)
            whole &= self.num_sanity_val_steps == float("inf")
            validated = frozenset((row.id, row.reference) for row in rows)
            return EarlierSplit(run.root, state.split, state.data_fingerprint, validated, whole)
        if own_run and run.split.exists():
            return EarlierSplit(run.root, SplitRecord.read(run.split))
        if (base := find_checkpoint(Path(pretrained).expanduser())) and base.state.split.version == 1:
            return EarlierSplit(base.folder, SplitRecord(), base.state.data_fingerprint, is_base=True)
        return None

    def _check_finished(self, data: object) -> None:
        if isinstance(data, SpeechDataModule):
            if data.earlier and self.preferences:  # That fingerprint includes texts that are not made again.
                data.earlier = data.earlier._replace(fingerprint=None)
            data.train_transform = None
            data.setup("fit")
        logger.warning("%s is finished. For another run, set --trainer.default_root_dir.", self.run)


def _loggers(run: RunDir) -> list[Logger]:
    version = run.next_log_version()
    return [
        CSVLogger(run.root, run.logs.name, version, flush_logs_every_n_steps=1),
        TensorBoardLogger(run.root, run.logs.name, version, default_hp_metric=False),
    ]
