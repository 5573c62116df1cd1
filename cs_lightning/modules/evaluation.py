"""Evaluation by decoding."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import torch
from lightning.pytorch import LightningModule

from cs_lightning.audio.io import load_audio
from cs_lightning.families import Family, Tuning
from cs_lightning.families.blending import Blend
from cs_lightning.instructions import Instructions
from cs_lightning.prediction import Prediction
from cs_lightning.rollout.options import DecodingOptions
from cs_lightning.rollout.recognizer import Recognizer
from cs_lightning.rollout.scoring import Scorer
from cs_lightning.saving.checkpoint import Checkpoint
from cs_lightning.saving.pretrained import ModelSource
from cs_lightning.support.distributed import gather
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import Batch, Utterance

_BLEND_CLIPS = 48


class EvaluatingModule(LightningModule):
    """The part of `SpeechModule` that decodes and logs. That class sets these attributes."""

    family: Family
    plugin: Family | None
    source: ModelSource
    resumed: Checkpoint | None
    tuning: Tuning
    instructions: Instructions
    decoding: DecodingOptions
    decode_tokens: int
    encoder_cache_gb: float
    cuda_graphs: bool
    compile_layers: bool | None
    latest: dict[str, float]
    predictions: dict[str, list[Prediction]]
    blend: Blend
    _recognizer: Recognizer | None

    @property
    def recognizer(self) -> Recognizer:
        """Made at first use, when the strategy has put the model on its device."""
        if self._recognizer is None:
            if self.device.type == "cuda" if self.compile_layers is None else self.compile_layers:
                self.family.compile_layers()
                self.tuning.compile_frozen_policy()
            trained = self.source.options_for(self.family)
            if self.resumed:
                trained = self.resumed.state.decoding.migrated(self.family, self._pairs())
            self._recognizer = Recognizer(
                self.family,
                self.decoding.after(trained),
                self.instructions,
                self.decode_tokens,
                int(self.encoder_cache_gb * 1e9),
                self.cuda_graphs,
            )
            if self.trainer.state.fn == "fit":
                self._recognizer.raise_limit_for(self._utterances("train_set"))
                if replay := getattr(self.trainer.datamodule, "replay", None):  # type: ignore[attr-defined]
                    pairs = {utterance.pair for utterance in (*replay.train, *replay.held_out)}
                    self.family.replayed_pairs = pairs.difference(self._pairs())
        return self._recognizer

    def _utterances(self, name: str) -> Sequence[Utterance]:
        return getattr(self.trainer.datamodule, name, ())  # type: ignore[attr-defined]

    def _pairs(self) -> list[Pair]:
        return sorted({u.pair for name in ("train_set", "val_set") for u in self._utterances(name)})

    def recorded_options(self) -> DecodingOptions:
        """What it takes to decode as this run's validation does."""
        return self.recognizer.options.recording(self.family, self.instructions, self._pairs(), self.plugin)

    def teardown(self, stage: str) -> None:
        self._recognizer = None

    def on_validation_start(self) -> None:
        self.predictions = {}
        if self.blend.weights and self.trainer.state.fn == "fit" and self.global_step:
            self._choose_blend()
        self.recognizer.padding.start_evaluation(padded=self.trainer.state.fn != "fit")

    @torch.no_grad()
    def _choose_blend(self) -> None:
        family, recognizer, val = self.family, self.recognizer, self._utterances("val_set")
        fitting = [u for u in val if (u.seconds or 0) < self.decoding.max_seconds - 0.1]
        rows = fitting[:: max(1, len(fitting) // _BLEND_CLIPS)][self.global_rank :: self.trainer.world_size]
        waveforms = [load_audio(utterance.audio) for utterance in rows]

        def loss() -> float:
            total = 0.0
            with family.reusing(family.make_template() if recognizer.padding.training else None):
                for utterance, waveform in zip(rows, waveforms, strict=True):
                    (audio,) = recognizer.encoder([waveform])
                    prompt = family.prompt(audio, self.instructions.evaluation(utterance.pair))
                    target = recognizer.to_target(utterance.reference).tokens[
                        : family.max_positions - len(prompt.tokens)
                    ]
                    total -= float(Scorer([prompt], [[target]], self.device)(family).sum())
            return sum(gather(total))

        self.blend.choose(loss)
        self.log_metrics({"val/base_share": self.blend.base_share})

    def evaluated_weights(self) -> AbstractContextManager[None]:
        """In here the model is what a checkpoint of this moment would load as."""
        return self.blend.applied()

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        # Every rank lists every set, even with no share of it: callbacks gather them in turn.
        predictions = self.predictions.setdefault(batch.name, [])
        if not batch.filler:
            recordings = zip(batch.utterances, ([waveform] for waveform in batch.waveforms), strict=True)
            with self.evaluated_weights():
                predictions += (
                    transcript.prediction() for transcript in self.recognizer.transcribe(recordings)
                )

    on_test_start, test_step = on_validation_start, validation_step

    def on_validation_end(self) -> None:
        self.recognizer.generator.release()
        self._clock = time.perf_counter()

    def log_metrics(self, figures: Mapping[str, float]) -> None:
        """Log figures that are the same on all ranks, against the number of updates so far.

        `self.log` alone would count batches instead, and drop the validation that comes before training.
        """
        self.latest |= figures
        self.log_dict(figures, logger=False, batch_size=1, rank_zero_only=True)
        for sink in self.loggers:
            sink.log_metrics(dict(figures), step=self.global_step)
