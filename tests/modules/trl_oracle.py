"""TRL's own trainers, made to compute their losses on given log-probabilities."""

from types import SimpleNamespace

import torch
import transformers as hf
from datasets import Dataset

from benchmarks.random_qwen import qwen_tokenizer
from tests.tiny_models import TEXT


def _parts(folder):
    tokenizer = qwen_tokenizer([])
    hf.Qwen2ForCausalLM(hf.Qwen2Config(vocab_size=len(tokenizer), **TEXT)).save_pretrained(folder)
    options = {
        "output_dir": str(folder),
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
        "gradient_checkpointing": False,
    }
    return {"model": str(folder), "processing_class": tokenizer}, options


def trl_grpo_loss(folder, objective, loss_type, level, new, old, frozen, advantages, mask):
    import trl

    parts, options = _parts(folder)
    config = trl.GRPOConfig(
        beta=0.04,
        loss_type=loss_type,
        importance_sampling_level=level,
        epsilon=objective.clip,
        epsilon_high=objective.clip_high,
        max_completion_length=9,
        use_bias_correction_kl=False,
        **options,
    )
    data = Dataset.from_dict({"prompt": ["a"]})
    trainer = trl.GRPOTrainer(args=config, reward_funcs=lambda **_: [0.0], train_dataset=data, **parts)
    trainer.model.eval()
    trainer._get_per_token_logps_and_entropies = lambda *_, **__: (new, torch.zeros_like(new), None)
    ids = mask.long()
    inputs = {
        "prompt_ids": ids,
        "prompt_mask": ids,
        "completion_ids": ids,
        "completion_mask": ids,
        "advantages": advantages,
    }
    inputs |= {
        "old_per_token_logps": old,
        "ref_per_token_logps": frozen,
        "num_items_in_batch": mask.sum().float(),
    }
    return trainer._compute_loss(trainer.model, inputs)


def trl_dpo_loss(folder, dpo_beta, sft_weight, new, frozen, mask):
    """`new` and `mask` are `(2 × pairs, tokens)` and `frozen` is `(2 × pairs,)`, all chosen first."""
    import trl

    parts, options = _parts(folder)
    config = trl.DPOConfig(
        beta=dpo_beta, loss_type=["sigmoid", "sft"], loss_weights=[1.0, sft_weight], **options
    )
    data = Dataset.from_dict({"prompt": ["a"], "chosen": ["b"], "rejected": ["c"]})
    trainer = trl.DPOTrainer(args=config, train_dataset=data, **parts)
    trainer.precompute_ref_logps = True
    ids = torch.nn.functional.pad(mask.long(), (1, 0))
    inputs = {"input_ids": ids, "attention_mask": ids, "completion_mask": ids}
    inputs["ref_chosen_logps"], inputs["ref_rejected_logps"] = frozen.chunk(2)

    class Outputs(SimpleNamespace):
        def __getattr__(self, name):
            """Whatever else it reads only goes into its logs."""
            return torch.zeros_like(new)

    return trainer._compute_loss(lambda **_: Outputs(log_probs=new, is_top1=mask), inputs, False)
