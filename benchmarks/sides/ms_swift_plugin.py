"""What ms-swift needs to do the same work.

Its template writes one audio placeholder for a clip, which crashes its transformers, so that is repeated for
each audio frame. Its samples get the scripted lengths and may not hold the placeholder. The rest is the CER
reward and the stopwatch.
"""

from typing import Any

from rapidfuzz.distance import Levenshtein
from swift.callbacks import TrainerCallback, callbacks_map
from swift.rewards import ORM, orms
from swift.template.templates.qwen import Qwen2AudioTemplate
from transformers import LogitsProcessorList

from benchmarks.sides.job import JOB, Stopwatch, read_wav, scripted_ends

WATCH = Stopwatch()
ROWS = [row for batch in JOB["batches"] for row in batch]
FRAMES = {row["audio"]: -(-len(read_wav(row["audio"])) // 320) // 2 for row in ROWS}
LENGTHS = iter([length for row in ROWS for length in row["lengths"]])
SAMPLED: list[int] = []
generate = Qwen2AudioTemplate.generate


def replace_tag(self: Any, media_type: str, index: int, inputs: Any) -> list[str]:
    return [f"Audio {index + 1}: <|audio_bos|>{'<|AUDIO|>' * FRAMES[inputs.audios[index]]}<|audio_eos|>\n"]


def scripted_generate(self: Any, model: Any, **options: Any) -> Any:
    end, *banned = self.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|AUDIO|>", "<|endoftext|>"])
    lengths = [next(LENGTHS) for _ in options["input_ids"]]
    options["logits_processor"] = LogitsProcessorList([scripted_ends(lengths, end, banned)])
    with WATCH.phase("rollout"):
        output = generate(self, model, **options)
    SAMPLED.append(int((output["sequences"][:, options["input_ids"].shape[1] :] != banned[1]).sum()))
    return output


class CER(ORM):
    def __call__(self, completions: list[str], solution: list[str], **_: Any) -> list[float]:
        return [-Levenshtein.distance(c, s) / len(s) for c, s in zip(completions, solution, strict=True)]


class Laps(TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        WATCH.lap()

    on_train_begin = on_step_end

    def on_train_end(self, *_: Any, **__: Any) -> None:
        trained = sum(weight.numel() for weight in self.trainer.model.parameters() if weight.requires_grad)
        WATCH.report(sampled_tokens=sum(SAMPLED), trained_parameters=trained)


Qwen2AudioTemplate.replace_tag, Qwen2AudioTemplate.generate = replace_tag, scripted_generate
orms["cer"], callbacks_map["laps"] = CER, Laps
