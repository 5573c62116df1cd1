"""The short form of the audio-LLM experiment: GRPO cures a planted habit of translating."""

from statistics import mean

from experiments.running import execute
from experiments.studies import STUDIES
from experiments.tone_task import write_task
from tests.run_files import logged


def test_the_reward_rises_and_translation_falls(tmp_path):
    study = STUDIES["audio_llm"]
    write_task(tmp_path, {"lessons": 1200, "train": 320, "val": 100})
    execute(tmp_path, study.teach("--trainer.max_steps", 450)._replace(label=None))
    execute(tmp_path, study.run("cured", "grpo_twopass.yaml", "--trainer.val_check_interval", 100))

    rewards = list(logged(tmp_path / "cured", "train/reward").values())
    before, after = logged(tmp_path / "cured", "val/translation").values()
    assert mean(rewards[-4:]) > mean(rewards[:4]) + 0.05
    assert before > 0.1
    assert after < before / 3
