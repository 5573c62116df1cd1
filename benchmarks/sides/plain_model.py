"""The two kinds of model as one would call them with transformers alone."""

from typing import Any

import torch
import transformers as hf

from benchmarks.sides.job import JOB, read_wav
from cs_lightning.text.pairs import Pair, language_tag

FULL_DISTRIBUTION = {
    "do_sample": True,
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
}


class PlainQwen:
    model_class: Any = hf.Qwen2AudioForConditionalGeneration
    frozen_parts = ("audio_tower", "multi_modal_projector")
    end_token = "<|im_end|>"

    def __init__(self) -> None:
        self.dtype = getattr(torch, JOB["dtype"])
        self.model = self.model_class.from_pretrained(JOB["model"], dtype=self.dtype).to(JOB["device"])
        self.processor = hf.AutoProcessor.from_pretrained(JOB["model"])
        self.tokenizer = self.processor.tokenizer
        self.tokenizer.padding_side = "left"
        self.end = self.tokenizer.convert_tokens_to_ids(self.end_token)
        for name in self.frozen_parts:
            self.model.model.get_submodule(name).requires_grad_(False)

    def inputs(self, rows: list[dict[str, Any]]) -> Any:
        content = [{"type": "audio", "audio_url": "clip"}, {"type": "text", "text": JOB["instruction"]}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        audio = [read_wav(row["audio"]) for row in rows]
        inputs = self.processor(
            text=[text] * len(rows), audio=audio, sampling_rate=16000, padding=True, return_tensors="pt"
        )
        return inputs.to(JOB["device"], self.dtype)

    def generate(self, rows: list[dict[str, Any]], inputs: Any, **options: Any) -> Any:
        output = self.model.generate(**inputs, max_new_tokens=JOB["max_new_tokens"], **options)
        return output[:, inputs["input_ids"].shape[1] :]

    def logits(self, model: Any, rows: list[dict[str, Any]], inputs: Any, tokens: Any) -> Any:
        """Those that predict `tokens`, which has a row for each row of `inputs`."""
        ids = torch.cat([inputs["input_ids"], tokens], 1)
        mask = torch.cat([inputs["attention_mask"], torch.ones_like(tokens)], 1)
        output = model(**{**inputs, "input_ids": ids, "attention_mask": mask}, use_cache=False)
        return output.logits[:, -tokens.shape[1] - 1 : -1]


class PlainWhisper(PlainQwen):
    model_class = hf.WhisperForConditionalGeneration
    frozen_parts = ("encoder",)  # type: ignore[assignment]
    end_token = "<|endoftext|>"

    def inputs(self, rows: list[dict[str, Any]]) -> Any:
        audio = [read_wav(row["audio"]) for row in rows]
        return self.processor(audio, sampling_rate=16000, return_tensors="pt").to(JOB["device"], self.dtype)

    def generate(self, rows: list[dict[str, Any]], inputs: Any, **options: Any) -> Any:
        options |= {
            "language": list(map(language, rows)),
            "task": "transcribe",
            "return_dict_in_generate": True,
        }
        return self.model.generate(**inputs, max_new_tokens=JOB["max_new_tokens"], **options).sequences[:, 4:]

    def logits(self, model: Any, rows: list[dict[str, Any]], inputs: Any, tokens: Any) -> Any:
        names = [
            ["<|startoftranscript|>", f"<|{language(row)}|>", "<|transcribe|>", "<|notimestamps|>"]
            for row in rows
        ]
        prefix = tokens.new_tensor(list(map(self.tokenizer.convert_tokens_to_ids, names)))
        return model(
            **inputs, decoder_input_ids=torch.cat([prefix, tokens[:, :-1]], 1), use_cache=False
        ).logits[:, 3:]


def language(row: dict[str, Any]) -> str:
    return language_tag(Pair.parse(row["pair"]).matrix)


def load() -> PlainQwen:
    return PlainWhisper() if JOB["shape"] == "whisper" else PlainQwen()
