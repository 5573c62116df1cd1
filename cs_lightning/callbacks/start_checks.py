"""A few seconds of checks before hours of training."""

import logging
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy

from cs_lightning.errors import UserError
from cs_lightning.families.encoding import Encoder
from cs_lightning.rollout.distribution import Distribution, keyed_uniforms
from cs_lightning.rollout.scoring import Scorer
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import SAMPLE_RATE

logger = logging.getLogger(__name__)

_TOKENS = 6
# The mean difference in log-probability that rounding explains.
_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.3}
# Below this a step is lost beside a float32 weight of 0.02, whose neighbours are 2e-9 away.
_SMALLEST_RATE = 1e-9


class StartChecks(Callback):
    """Refuses to train a model that is deaf, wrongly frozen, too coarse, or sampled unlike it is scored."""

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.check_weights(trainer, pl_module)
        self.check_outputs(pl_module)

    def check_weights(self, trainer: Trainer, module: Any) -> None:
        trainable = module.trainable()
        asked = {id(weight) for part in module.tuning.scope(module.family) for weight in part.parameters()}
        if not trainable or asked != set(map(id, trainable.values())):
            wrong = [
                n for n, w in module.family.model.named_parameters() if w.requires_grad != (id(w) in asked)
            ]
            raise UserError(
                f"the weights that would train are not those of model.tuning: {wrong[:3] or 'none'}."
            )
        masters = isinstance(trainer.strategy, DeepSpeedStrategy) or all(
            w.dtype == torch.float32 for w in trainable.values()
        )
        if not masters or 0 < module.learning_rate < _SMALLEST_RATE:
            raise UserError(
                f"updates at a rate of {module.learning_rate:g} would round to nothing; "
                f"keep float32 master weights, and use a rate of at least {_SMALLEST_RATE:g}."
            )
        count, total = (
            sum(w.numel() for w in weights) for weights in (trainable.values(), module.family.parameters())
        )
        logger.info("Training %s of %s parameters.", f"{count:,}", f"{total:,}")

    @torch.no_grad()
    def check_outputs(self, module: Any) -> None:
        family = module.family
        noise = np.random.default_rng(0).uniform(-0.3, 0.3, SAMPLE_RATE).astype(np.float32)
        tone = 0.3 * np.sin(np.arange(SAMPLE_RATE, dtype=np.float32) * 0.1)
        request = module.instructions.evaluation(Pair("cmn", "eng"))
        prompts = [family.prompt(audio, request) for audio in Encoder(family)([noise, tone])]
        groups = module.decoder.sampler(prompts, _TOKENS, keyed_uniforms([("noise",), ("tone",)], 2, _TOKENS))
        tokens = [[sample.tokens for sample in group] for group in groups]
        scorer = Scorer(prompts, tokens, family.device)
        scored = scorer(family, Distribution(family))[scorer.mask].cpu()
        sampled = torch.tensor([value for group in groups for sample in group for value in sample.log_probs])
        if not (difference := (scored - sampled).abs().mean()) <= _TOLERANCE[family.dtype]:
            raise UserError(
                f"rollout and training log-probabilities differ by {difference:.3g}. "
                "Check for NaN weights; then try --model.cuda_graphs false and --model.compile_layers false."
            )
        heard = [Scorer([prompt], tokens[:1], family.device)(family) for prompt in prompts]
        if torch.equal(*heard):
            raise UserError(
                "the audio does not change the model's output; check its weights, or the family plugin."
            )
