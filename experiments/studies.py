"""What each study trains. An arm is a recipe, the study's overlays, and a few settings."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cs_lightning.corpora import read_utterances, write_manifest
from cs_lightning.datamodules.demo import DEMO_CORPUS
from cs_lightning.saving.checkpoint import checkpoints
from experiments.tone_task import write_task

CONFIGS = Path(__file__).with_name("configs")
SEEDS = (0, 1, 2)
CER_ONLY = ("--model.rewards", json.dumps(["CERReward", "FormatReward"]))


class Run(NamedTuple):
    """One `fit` and `test` in `folder`. With no `label` it only serves other runs, and is not tested."""

    folder: str
    arguments: tuple[str, ...]
    label: str | None = None
    trains: bool = True


class Study:
    name: str
    overlays: tuple[str, ...]

    def prepare(self, folder: Path) -> None:
        raise NotImplementedError

    def rounds(self, folder: Path) -> Iterator[list[Run]]:
        """The runs of one round may go side by side, and later rounds may use them."""
        raise NotImplementedError

    def run(self, folder: str, recipe: str, *settings: object, label: str | None = None) -> Run:
        configs = [part for config in (recipe, *self.overlays) for part in ("--config", config)]
        return Run(folder, (*configs, *map(str, settings)), label)

    def arm(self, label: str, stem: str, recipe: str, *settings: object) -> list[Run]:
        """A run for each seed. `{seed}` in a setting becomes that seed."""
        return [
            self.run(
                f"{stem}-{seed}",
                recipe,
                *(
                    str(setting).replace("{seed}", str(seed))
                    for setting in (*settings, "--seed_everything", seed)
                ),
                label=label,
            )
            for seed in SEEDS
        ]


class WhisperStudy(Study):
    """Pretrained whisper-tiny on the demo corpus."""

    name = "whisper"
    overlays = ("demo.yaml", str(CONFIGS / "whisper.yaml"))
    sft_rates = (1e-4, 3e-4, 1e-3)

    def prepare(self, folder: Path) -> None:
        for split in ("train", "val", "test"):
            write_manifest(folder / f"{split}.jsonl", read_utterances(DEMO_CORPUS / f"{split}.jsonl"))
        write_manifest(folder / "fifth.jsonl", list(read_utterances(DEMO_CORPUS / "train.jsonl"))[::5])

    def rounds(self, folder: Path) -> Iterator[list[Run]]:
        rate, fifth = "--model.learning_rate", ("--data.train", "fifth.jsonl")
        untrained = self.run("untrained", "grpo.yaml", label="Untrained")._replace(trains=False)
        yield [untrained, *(self.run(f"sft-rate-{r:g}", "sft_lora.yaml", rate, r) for r in self.sft_rates)]
        tuned = min(
            self.sft_rates, key=lambda r: checkpoints(folder / f"sft-rate-{r:g}")[-1].state.scores["val/cer"]
        )
        yield [
            *self.arm("LoRA SFT, rate 1e-6", "sft-paper", "sft_lora.yaml", rate, 1e-6),
            *self.arm(f"LoRA SFT, tuned rate {tuned:g}", "sft-tuned", "sft_lora.yaml", rate, tuned),
            *self.arm("DPO", "dpo", "dpo_qwen2_audio.yaml"),
            *self.arm("GRPO, CER", "grpo-cer", "grpo.yaml", *CER_ONLY),
            *self.arm("GRPO, CER + script", "grpo-script", "grpo.yaml"),
            *self.arm("GRPO, CER + script, two passes", "two-pass", "grpo_twopass.yaml"),
        ]
        yield [
            *self.arm(
                "Tuned SFT, then two passes",
                "sft-grpo",
                "grpo_twopass.yaml",
                "--model.pretrained",
                "sft-tuned-{seed}",
            ),
            *self.arm("Tuned SFT, 20% of the data", "sft-fifth", "sft_lora.yaml", rate, tuned, *fifth),
            *self.arm("Two passes, 20% of the data", "two-pass-fifth", "grpo_twopass.yaml", *fifth),
        ]


class AudioLLMStudy(Study):
    """A small Qwen2-Audio, taught the tone task with its bad habits."""

    name = "audio_llm"
    overlays = (str(CONFIGS / "tones.yaml"),)

    def prepare(self, folder: Path) -> None:
        write_task(folder)

    def teach(self, *settings: object) -> Run:
        return self.run(
            "taught",
            "sft_lora.yaml",
            "--config",
            CONFIGS / "teach.yaml",
            *settings,
            label="Taught, with its habits",
        )

    def rounds(self, folder: Path) -> Iterator[list[Run]]:
        yield [self.teach()]
        full = ("--model.tuning", "FullDecoder")
        yield [
            *self.arm("SFT on true transcripts", "sft", "sft_lora.yaml", *full),
            *self.arm("DPO", "dpo", "dpo_phi4.yaml", "--model.dpo_beta", 0.3),
            *self.arm(
                "DPO + SFT term", "dpo-sft", "dpo_phi4.yaml", "--model.dpo_beta", 0.3, "--model.sft_weight", 1
            ),
            *self.arm("GRPO, format alone", "grpo-format", "format_only.yaml"),
            *self.arm(
                "GRPO, script alone",
                "grpo-only-script",
                "grpo.yaml",
                "--model.rewards",
                json.dumps(["ScriptReward", "FormatReward"]),
            ),
            *self.arm("GRPO, CER", "grpo-cer", "grpo.yaml", *CER_ONLY),
            *self.arm("GRPO, CER + script", "grpo-script", "grpo.yaml"),
            *self.arm("GRPO, CER + script, two passes", "two-pass", "grpo_twopass.yaml"),
        ]


STUDIES = {study.name: study for study in (WhisperStudy(), AudioLLMStudy())}
