"""What SFT, DPO and GRPO share: the settings, the model and the update."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch.strategies import DeepSpeedStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from cs_lightning.errors import UserError
from cs_lightning.families import Audio, Family, FullDecoder, Prompt, Tuning
from cs_lightning.families.blending import Blend
from cs_lightning.families.padding import Template
from cs_lightning.instructions import Instructions
from cs_lightning.modules.accumulator import MetricAccumulator
from cs_lightning.modules.evaluation import EvaluatingModule
from cs_lightning.modules.groups import Group, MicroBatch, divide
from cs_lightning.modules.losses import cross_entropy
from cs_lightning.modules.precision import compute_dtype, keep_masters
from cs_lightning.modules.updates import OptimizerOptions, Schedule, repeatable, run_update
from cs_lightning.rollout.options import MAX_NEW_TOKENS, DecodingOptions
from cs_lightning.saving.checkpoint import AUXILIARY, Checkpoint, TrainingPosition
from cs_lightning.saving.pretrained import load_family, require_base, resolve_model
from cs_lightning.saving.training_state import TrainingState, ZeroTrainingState
from cs_lightning.support.checks import require_range
from cs_lightning.support.configurable import Configurable, init_args
from cs_lightning.support.distributed import gather
from cs_lightning.support.seeding import keyed_seed
from cs_lightning.utterance import MIN_SECONDS, Batch, Utterance

logger = logging.getLogger(__name__)


class SpeechModule(Configurable, EvaluatingModule):
    """A method is a subclass that writes `train_on`.

    Args:
        pretrained: A hub id (with `@revision` to pin one), a model folder, an export or a run.
        tuning: Which weights train. By default the whole decoder.
        instructions: The prompts. By default the method's own.
        learning_rate: The peak learning rate. For Whisper, "auto" picks one by the model's width.
        schedule: How the rate falls to 0 over the run, after the warm-up.
        warmup_updates: Updates over which the rate rises to its peak.
        optimizer: Any torch optimizer. By default AdamW without weight decay.
        max_grad_norm: The gradient's norm is clipped to this; 0 leaves it alone.
        max_new_tokens: The longest completion, in rollouts and in evaluation.
        max_tokens_per_second: A tighter limit for short clips, so that a loop costs little: 16 tokens and
            this many for each second. It is raised to what the training data needs, and cuts only loops.
        max_seconds: Training leaves out longer clips; evaluation decodes them in windows.
        micro_batch_tokens: Tokens in one forward and backward pass. It changes memory, not results.
        decode_tokens: The size of the KV cache, in tokens. It changes memory, not results.
        activation_checkpointing: Compute each layer again in the backward pass, to save memory.
        encoder_cache_gb: Main memory, for each process, that keeps encoder outputs across epochs.
        cuda_graphs: On a GPU, replay decode steps as graphs.
        compile_layers: Compile the decoder's layers. By default on a GPU only.
        family: A family plugin. By default the checkpoint's config picks a built-in one.
        seed: Keys the samples, the prompts drawn and dropout.
        language: The language that Whisper and Qwen3-ASR are told. By default the one that `pretrained`
            was trained with, or else each pair's matrix language.
        reuse_padding: Compute Whisper's padding once for the model and not for each clip, while checks
            show that this gives the same output. `test` always computes it for each clip.
        redecode_loops: In evaluation, decode a window that loops again, in halves or by sampling.
    """

    needs_frozen_policy = False
    monitor: ClassVar[str] = "val/cer"
    min_seconds = MIN_SECONDS

    def __init__(
        self,
        pretrained: str,
        tuning: Tuning | None = None,
        instructions: Instructions | None = None,
        learning_rate: float | Literal["auto"] = 1e-6,
        schedule: Schedule = "constant",
        warmup_updates: int = 0,
        optimizer: Callable[[Iterable, float], Optimizer] | None = None,
        max_grad_norm: float = 1.0,
        max_new_tokens: int = MAX_NEW_TOKENS,
        max_tokens_per_second: float | None = None,
        max_seconds: float = 30.0,
        micro_batch_tokens: int = 8192,
        decode_tokens: int = 16384,
        activation_checkpointing: bool = False,
        encoder_cache_gb: float = 2.0,
        cuda_graphs: bool = True,
        compile_layers: bool | None = None,
        family: Family | None = None,
        seed: int = 0,
        language: str | None = None,
        reuse_padding: bool = False,
        redecode_loops: bool = False,
    ) -> None:
        super().__init__()
        self._automatic_rate = learning_rate == "auto"
        learning_rate = 0.0 if learning_rate == "auto" else learning_rate
        require_range("model", 1, max_new_tokens=max_new_tokens, max_seconds=max_seconds)
        require_range("model", 0, learning_rate=learning_rate, max_grad_norm=max_grad_norm)
        require_range("model", 0, max_tokens_per_second=max_tokens_per_second, warmup_updates=warmup_updates)
        self.automatic_optimization = False
        self.pretrained = pretrained
        if type(tuning) is Tuning:  # What `--model.tuning.encoder` makes where no class is named.
            tuning = FullDecoder(**init_args(tuning))
        self.tuning = tuning or FullDecoder()
        self.instructions = instructions or self.default_instructions()
        self.optimizing = OptimizerOptions(learning_rate, schedule, warmup_updates, optimizer, max_grad_norm)
        self.decoding = DecodingOptions(
            template=self.instructions.template,
            tagged=self.instructions.tagged,
            max_new_tokens=max_new_tokens,
            max_seconds=max_seconds,
            max_tokens_per_second=max_tokens_per_second,
            language=language,
            reuse_padding=reuse_padding,
            redecode_loops=redecode_loops,
        )
        self.micro_batch_tokens, self.decode_tokens = micro_batch_tokens, decode_tokens
        self.activation_checkpointing, self.encoder_cache_gb = activation_checkpointing, encoder_cache_gb
        self.cuda_graphs, self.compile_layers = cuda_graphs, compile_layers
        # Not a submodule: it is an empty pattern, which loading copies.
        object.__setattr__(self, "plugin", family)
        self.seed = seed
        self.resumed = None
        self.position = TrainingPosition()
        self.time_budget = math.inf  # In seconds. The Trainer sets it.
        self.accumulator = MetricAccumulator()
        # For callbacks: the last figures, the last batch's samples by prefix, and this rank's sets by name.
        self.latest = {}
        self.rollouts: dict[str, list[Group]] = {}
        self.predictions = {}
        self._tuned, self.blend = False, Blend({}, 0.0)
        self._recognizer = None

    def resume_from(self, checkpoint: Checkpoint) -> None:
        self.resumed, self.position = checkpoint, checkpoint.state.position

    def default_instructions(self) -> Instructions:
        return Instructions(tagged=False)

    def train_on(self, batch: Batch, audio: Sequence[Audio]) -> None:
        """Make groups from this rank's utterances and their audio, and call `update`."""
        raise NotImplementedError

    @property
    def updates_per_batch(self) -> int:
        return 1

    @property
    def total_updates(self) -> float:
        total = self.trainer.estimated_stepping_batches * self.updates_per_batch
        return min(total, self.trainer.max_steps) if self.trainer.max_steps > 0 else total

    @property
    def out_of_time(self) -> bool:
        """Another batch would pass the time budget."""
        return self.position.seconds * (1 + 1 / max(1, self.position.batches)) > self.time_budget

    def setup(self, stage: str) -> None:
        compute_dtype(self.trainer)
        if isinstance(strategy := self.trainer.strategy, DeepSpeedStrategy) and strategy.config is not None:
            # DeepSpeed clips inside its own step, and needs a batch size that it only prints.
            strategy.config |= {
                "gradient_clipping": self.optimizing.max_grad_norm,
                "train_micro_batch_size_per_gpu": 1,
            }

    def configure_model(self) -> None:
        if not hasattr(self, "family"):
            # The same revision, or the same checkpoint of an earlier stage, even if there is a newer one now.
            self.source = resolve_model(self.resumed.state.base if self.resumed else self.pretrained)
            if self.resumed:
                require_base(self.resumed, self.source)
            self.family = load_family(self.source, compute_dtype(self.trainer), self.plugin)
            if self.decoding.max_seconds > (most := self.family.max_seconds):
                raise UserError(f"this model accepts at most {most:g} s; lower max_seconds.")
        if self.trainer.state.fn == "fit" and not self._tuned:
            self._tuned = True
            self.start_tuning()

    def start_tuning(self) -> None:
        """Make the loaded, frozen model ready to train."""
        if self._automatic_rate:
            self.optimizing = self.optimizing._replace(learning_rate=self.family.suggested_rate())
        if (device := self.trainer.strategy.root_device).type == "cuda":
            # First, so that the ranks do not each make a frozen policy in main memory.
            self.family.to(device)
        self.tuning.apply(self.family)
        self.blend = Blend(self.trainable(), self.tuning.max_base_share)
        self.set_precision()
        if self.needs_frozen_policy:
            self.tuning.keep_frozen_policy(self.family)
        if self.activation_checkpointing:
            self.family.checkpoint_activations()

    def set_precision(self) -> None:
        keep_masters(self.family, self.trainer)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.family.model.named_parameters() if weight.requires_grad}

    def auxiliary_weights(self) -> tuple[dict[str, nn.Parameter], float]:
        """Weights that only training uses, by name, and their peak rate. No export holds them."""
        return {}, 0.0

    def configure_optimizers(self) -> Optimizer:
        weights, (auxiliary, auxiliary_rate) = list(self.trainable().values()), self.auxiliary_weights()
        groups: list[dict[str, Any]] = [{"params": weights}]
        if (rate := self.tuning.encoder_learning_rate) is not None:
            encoder = {
                weight for part in self.tuning.encoder_scope(self.family) for weight in part.parameters()
            }
            own, rest = [w for w in weights if w in encoder], [w for w in weights if w not in encoder]
            groups = [{"params": rest}, {"params": own, "peak_rate": rate}]
        groups += [{"params": list(auxiliary.values()), "peak_rate": auxiliary_rate}] * bool(auxiliary)
        return self.optimizing.build(groups if groups[1:] else weights)

    def training_state(self) -> TrainingState:
        kind = ZeroTrainingState if isinstance(self.trainer.strategy, DeepSpeedStrategy) else TrainingState
        auxiliary = {AUXILIARY + name: weight for name, weight in self.auxiliary_weights()[0].items()}
        return kind(self.trainable() | auxiliary, self.trainer.optimizers[0])

    def on_fit_start(self) -> None:
        if self.resumed:
            self.training_state().restore(self.resumed)
            if stored := self.resumed.tensors("template"):
                self.recognizer.padding.training = Template(
                    {n: read().to(self.device) for n, read in stored.items()}
                )
            logger.info("Resuming from %s.", self.resumed.folder)

    def on_train_start(self) -> None:
        self._clock = time.perf_counter()

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        torch.manual_seed(keyed_seed(self.seed, "dropout", self.position.batches, self.global_rank))
        self.rollouts, self._batch = {}, batch
        # Lightning's autocast would cover the backward pass and the optimizer too.
        with torch.autocast(self.device.type, enabled=False):
            padding = self.recognizer.padding
            requests = [self.instructions.evaluation(utterance.pair) for utterance in batch.utterances]
            padding.before_training(self.position.batches, batch.waveforms, requests)
            self.train_on(batch, self.recognizer.encoder(batch.waveforms))
        if padding.divergence is not None:
            self.accumulator.add("train/padding_divergence", padding.divergence)
        started, self._clock = self._clock, time.perf_counter()
        self.accumulator.add("seconds", self._clock - started)
        figures = self.accumulator.means()
        seconds, before = figures.pop("seconds"), self.position
        epochs, next_batch = divmod(batch_idx + 1, int(self.trainer.num_training_batches))
        self.position = TrainingPosition(
            self.global_step,
            before.batches + 1,
            self.current_epoch + epochs,
            next_batch,
            before.seconds + seconds,
        )
        self.log_metrics(
            figures
            | {"train/utterances_per_second": batch.total / seconds, "train/seconds": self.position.seconds}
        )

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        """Have the final weights validated, wherever in an epoch the run ends."""
        trainer, position = self.trainer, self.position
        out_of_updates = 0 < trainer.max_steps <= self.global_step
        if trainer.should_stop or out_of_updates or self.out_of_time or position.epoch == trainer.max_epochs:
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True

    def training_prompt(self, utterance: Utterance, audio: Audio) -> Prompt:
        return self.family.prompt(audio, self.instructions.drawn(utterance, self.seed))

    def given_group(
        self, utterance: Utterance, audio: Audio, transcripts: Sequence[str], counted: bool
    ) -> Group:
        """A group of known texts. One that the model has no positions for is left out, never cut."""
        prompt = self.training_prompt(utterance, audio)
        completions = [self.recognizer.to_target(transcript) for transcript in transcripts]
        fits = len(prompt.tokens) + max(len(c.tokens) for c in completions) <= self.family.max_positions
        if not fits:
            completions = [self.recognizer.to_target("")] * len(completions)
        return Group(utterance, prompt, completions, self.counts(utterance, fits, counted))

    def reference_groups(self, batch: Batch, audio: Sequence[Audio]) -> list[Group]:
        clips = zip(batch.utterances, audio, strict=True)
        return [self.given_group(u, clip, [u.reference], not batch.filler) for u, clip in clips]

    def reference_loss(self, tokens: int, part: MicroBatch) -> Tensor:
        return cross_entropy(part.score(self.family).sum((1, 2)), part.weights, tokens)

    def counts(self, utterance: Utterance, fits: bool, counted: bool) -> bool:
        """Whether a group counts. One that does not fit is named and logged."""
        self.accumulator.add("train/too_long", not fits, counted)
        if counted and not fits:
            logger.warning(
                "%s is left out: its text needs more tokens than the model has room for.", utterance.id
            )
        return counted and fits

    def micro_batches(self, groups: Sequence[Group]) -> list[MicroBatch]:
        return divide(groups, self.micro_batch_tokens, self.device)

    def totals(self, groups: Sequence[Group]) -> tuple[int, int]:
        """The counted groups and their completions' tokens over all ranks, each at least 1."""
        counted = [group for group in groups if group.counted]
        counts, tokens = zip(*gather((len(counted), sum(group.tokens for group in counted))), strict=True)
        return max(1, sum(counts)), max(1, sum(tokens))

    def auxiliary_losses(self) -> list[Callable[[], Tensor]]:
        """Further shares of each update's loss, as many on every rank. By default those of replay.

        A replayed token weighs as much as a token of the batch's references.
        """
        batch, replay = self._batch, self._batch.replay
        if replay is None:
            return []
        groups = self.reference_groups(replay, self.recognizer.encoder(replay.waveforms))
        own = sum(len(self.recognizer.to_target(u.reference).tokens) for u in batch.utterances)
        tokens = sum(gather(0 if batch.filler else own))
        return [partial(self.reference_loss, tokens, part) for part in self.micro_batches(groups)]

    def update(self, parts: Sequence[Any], loss: Callable[[Any], Tensor], prefix: str = "train") -> None:
        """One optimizer update. `loss` gives each part's share of the mean over all ranks."""
        factor = self.optimizing.factor(
            self.global_step, self.total_updates, self.position.seconds / self.time_budget
        )
        # The method's own come last: DDP reduces in the last backward pass, which must reach every weight.
        losses = self.auxiliary_losses()
        losses += [partial(loss, part) for part in parts]
        with self.family.learning(), repeatable(self.device):
            outcome = run_update(self, losses, self.optimizing, factor)
        self.accumulator.add(f"{prefix}/loss", outcome.loss, 1 / self.trainer.world_size)
        self.accumulator.add(f"{prefix}/grad_norm", outcome.grad_norm)
        self.accumulator.add("train/skipped_updates", outcome.skipped)
        self.accumulator.add("train/learning_rate", self.optimizing.learning_rate * factor)
