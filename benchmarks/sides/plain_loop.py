"""GRPO, DPO and SFT as a plain transformers loop: a row for each completion, eight in a backward pass."""

import copy
from typing import Any

import torch
from torch.nn.functional import logsigmoid
from torch.nn.utils.rnn import pad_sequence

from benchmarks.sides import plain_model
from benchmarks.sides.job import DPO_BETA, JOB, KL_WEIGHT, RATE, Stopwatch, scripted_ends
from cs_lightning.modules.objectives import GRPO, k3
from cs_lightning.text.edits import character_errors

ROWS = 8
watch, plain = Stopwatch(), plain_model.load()
frozen = None if JOB["method"] == "sft" else copy.deepcopy(plain.model).requires_grad_(False)
sampled: list[int] = []


def scores(rows: list[dict[str, Any]], inputs: Any, tokens: Any) -> tuple[Any, Any, Any]:
    """The policy's and the frozen policy's log-probabilities, and the mask up to each row's end."""
    ends = tokens == plain.end
    mask = ends.cumsum(1) - ends.long() == 0
    tokens, mask = (tensor[:, : int(mask.sum(1).max())] for tensor in (tokens, mask))

    def under(model: Any) -> Any:
        return (
            plain.logits(model, rows, inputs, tokens)
            .float()
            .log_softmax(-1)
            .gather(-1, tokens[..., None])[..., 0]
            * mask
        )

    with torch.no_grad(), watch.phase("frozen_policy"):
        theirs = frozen and under(frozen)
    with watch.phase("forward_backward_step"):
        return under(plain.model), theirs, mask


def given(texts: list[str]) -> Any:
    rows = [
        torch.tensor([*plain.tokenizer.encode(text, add_special_tokens=False), plain.end]) for text in texts
    ]
    return pad_sequence(rows, batch_first=True, padding_value=plain.end).to(JOB["device"])


def grpo(batch: list[dict[str, Any]]) -> Any:
    size = JOB["group_size"]
    rows = [row for row in batch for _ in range(size)]
    options: dict[str, Any] = dict(plain_model.FULL_DISTRIBUTION)
    if batch[0]["lengths"]:
        banned = plain.tokenizer.convert_tokens_to_ids(["<|AUDIO|>", "<|endoftext|>"])
        options["logits_processor"] = [
            scripted_ends([n for row in batch for n in row["lengths"]], plain.end, banned)
        ]
    with watch.phase("rollout"):
        inputs = plain.inputs(rows)
        completions = plain.generate(rows, inputs, **options)
    for index, row in enumerate(batch):
        group = slice(index * size, (index + 1) * size)
        texts = plain.tokenizer.batch_decode(completions[group], skip_special_tokens=True)
        rewards = torch.tensor(
            [[-edits / length for edits, length in (character_errors(row["text"], t) for t in texts)]]
        )
        own = {name: tensor[group] for name, tensor in inputs.items()}
        if "input_ids" in own:
            length = int(own["attention_mask"][0].sum())
            own |= {name: own[name][:, -length:] for name in ("input_ids", "attention_mask")}
        ours, theirs, mask = scores(rows[group], own, completions[group])
        sampled.append(int(mask.sum()))
        gain = (ours - ours.detach()).exp() * GRPO().advantages(rewards).T.to(ours.device)
        yield (((KL_WEIGHT * k3(ours, theirs) - gain) * mask).sum(1) / mask.sum(1)).mean() / len(batch)


def dpo(batch: list[dict[str, Any]]) -> Any:
    for start in range(0, len(batch), ROWS // 2):
        pairs = batch[start : start + ROWS // 2]
        tokens = given([row[side] for side in ("text", "rejected") for row in pairs])
        ours, theirs, _ = scores(pairs * 2, plain.inputs(pairs * 2), tokens)
        chosen, rejected = (ours - theirs).sum(1).chunk(2)
        yield -logsigmoid(DPO_BETA * (chosen - rejected)).sum() / len(batch)


def sft(batch: list[dict[str, Any]]) -> Any:
    for start in range(0, len(batch), ROWS):
        rows = batch[start : start + ROWS]
        ours, _, mask = scores(rows, plain.inputs(rows), given([row["text"] for row in rows]))
        yield -ours.sum() / mask.sum() * len(rows) / len(batch)


weights = [weight for weight in plain.model.parameters() if weight.requires_grad]
optimizer = torch.optim.SGD(weights, RATE)
watch.lap()
for batch in JOB["batches"]:
    for loss in {"grpo": grpo, "dpo": dpo, "sft": sft}[JOB["method"]](batch):
        with watch.phase("forward_backward_step"):
            loss.backward()
    with watch.phase("forward_backward_step"):
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    watch.lap()
watch.report(sampled_tokens=sum(sampled), trained_parameters=sum(weight.numel() for weight in weights))
