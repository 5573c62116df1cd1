"""Compiled layers, the default on a GPU, train like plain ones. Here the compiler runs on a CPU."""

import pytest
import torch

from tests.run_files import final_weights, largest_difference

OPTIONS = [
    *(
        "--model.optimizer",
        "torch.optim.SGD",
        "--model.learning_rate",
        "0.02",
        "--model.activation_checkpointing",
        "true",
    ),
    *("--model.group_size", "3", "--model.rewards", '["tests.plugins.CodePointReward"]'),
]
LORA = ["--model.tuning", "LoRA", "--model.tuning.rank", "2", "--model.tuning.alpha", "4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "tuning"),
    [("qwen2_audio", []), ("qwen2_audio", LORA), ("whisper", [])],
    ids=["full", "lora", "whisper"],
)
def test_compiled_layers_give_the_same_weights(small_fit, run_cli, tmp_path, family, tuning):
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    for compiled in ("false", "true"):
        assert (
            run_cli(
                *small_fit(
                    tmp_path / compiled, *OPTIONS, *tuning, "--model.compile_layers", compiled, family=family
                )
            )
            == 0
        )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    assert largest_difference(final_weights(tmp_path / "true"), final_weights(tmp_path / "false")) < 1e-5
