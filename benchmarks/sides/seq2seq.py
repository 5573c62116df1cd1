"""The usual script: `Seq2SeqTrainer` on the whole of a padded Whisper, with a schedule that ends on time.

Audio is decoded before the clock starts, and features are made in the collator, as `fit` does.
"""

import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.sides.job import JOB
from cs_lightning.audio.io import load_audio
from cs_lightning.corpora import read_utterances

WARM_UP = 0.1  # Of the time.


class Clock(hf.TrainerCallback):
    started, seconds, updates = None, 0.0, 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.seconds, self.updates = time.perf_counter() - self.started, state.global_step
        control.should_training_stop = self.seconds * (1 + 1 / self.updates) > JOB["seconds"]

    def factor(self, _: int) -> float:
        elapsed = time.perf_counter() - self.started if self.started else 0.0
        spent = elapsed / JOB["seconds"]
        return max(0.02, spent / WARM_UP) if spent < WARM_UP else max(0.0, (1 - spent) / (1 - WARM_UP))


processor = hf.WhisperProcessor.from_pretrained(JOB["model"], language=JOB["language"], task="transcribe")
model = hf.WhisperForConditionalGeneration.from_pretrained(JOB["model"], dtype=torch.float32)
processor.tokenizer.set_prefix_tokens(JOB["language"], "transcribe")
rows = [
    {"audio": load_audio(u.audio), "labels": processor.tokenizer(f" {u.reference}").input_ids[1:]}
    for u in read_utterances(JOB["train"], JOB["pair"])
]
rows = [row for row in rows if len(row["labels"]) <= model.config.max_target_positions]


def collate(batch: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    audio, labels = [row["audio"] for row in batch], [torch.tensor(row["labels"]) for row in batch]
    features = processor.feature_extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
    padded = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
    return {"input_features": features, "labels": padded}


clock, weights = Clock(), [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(weights, JOB["rate"], weight_decay=0.0, fused=True)
arguments = hf.Seq2SeqTrainingArguments(
    JOB["folder"],
    per_device_train_batch_size=JOB["batch"],
    max_steps=10**6,
    bf16=JOB["bfloat16"],
    use_cpu=JOB["device"] == "cpu",
    seed=JOB["seed"],
    save_strategy="no",
    report_to="none",
    remove_unused_columns=False,
    disable_tqdm=True,
)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, clock.factor)
hf.Seq2SeqTrainer(
    model, arguments, collate, rows, callbacks=[clock], optimizers=(optimizer, schedule)
).train()
model.save_pretrained(Path(JOB["folder"], "model"))
processor.save_pretrained(Path(JOB["folder"], "model"))
Path(JOB["output"]).write_text(json.dumps({"seconds": clock.seconds, "clips": clock.updates * JOB["batch"]}))
