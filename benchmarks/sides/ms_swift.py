"""ms-swift, in its own environment. benchmarks/sides/ms_swift_plugin.py says how it is patched."""

import json
from pathlib import Path

from swift.pipelines import rlhf_main, sft_main

from benchmarks.sides.job import DPO_BETA, JOB, KL_WEIGHT, RATE

method, clips = JOB["method"], len(JOB["batches"][0])
with open("swift.jsonl", "w") as file:
    for row in (row for batch in JOB["batches"] for row in batch):
        messages = [{"role": "user", "content": f"<audio>{JOB['instruction']}"}]
        messages += [{"role": "assistant", "content": row["text"]}] * (method != "grpo")
        more = {"grpo": {"solution": row["text"]}, "dpo": {"rejected_response": row["rejected"]}, "sft": {}}[
            method
        ]
        print(json.dumps({"messages": messages, "audios": [row["audio"]]} | more), file=file)

# Eight rows in a backward pass, as in the plain loop. Its GRPO batch size counts completions.
rows = {"grpo": JOB["group_size"], "dpo": min(4, clips), "sft": min(8, clips)}[method]
settings = {
    "model": JOB["model"],
    "model_type": "qwen2_audio",
    "template": "qwen2_audio",
    "torch_dtype": JOB["dtype"],
    "attn_impl": "sdpa",
    "use_hf": True,
    "check_model": False,
    "use_cpu": JOB["device"] == "cpu",
    "dataset": "swift.jsonl",
    "dataset_shuffle": False,
    "train_dataloader_shuffle": False,
    "external_plugins": Path(__file__).with_name("ms_swift_plugin.py"),
    "callbacks": "laps",
    "tuner_type": "full",
    "gradient_checkpointing": False,
    "vit_gradient_checkpointing": False,
    "optim": "sgd",
    "learning_rate": RATE,
    "weight_decay": 0,
    "lr_scheduler_type": "constant",
    "max_steps": len(JOB["batches"]),
    "per_device_train_batch_size": rows,
    "gradient_accumulation_steps": clips if method == "grpo" else clips // rows,
    "save_strategy": "no",
    "report_to": "none",
    "output_dir": "swift",
}
if method == "dpo":
    settings |= {"rlhf_type": "dpo", "beta": DPO_BETA}
if method == "grpo":
    settings |= {"rlhf_type": "grpo", "beta": KL_WEIGHT, "use_vllm": False, "reward_funcs": "cer"}
    settings |= {"num_generations": JOB["group_size"], "max_completion_length": JOB["max_new_tokens"]}
    settings |= {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
arguments = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
arguments += ["--freeze_parameters", "model.audio_tower", "model.multi_modal_projector"]
(sft_main if method == "sft" else rlhf_main)(arguments)
