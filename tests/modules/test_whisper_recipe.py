"""whisper.yaml on a small random Whisper: its budget, blend, new tokens, time tokens and resuming."""

import itertools
import time

import pytest
import torch
import transformers as hf

from cs_lightning import Transcriber
from cs_lightning.corpora import read_utterances, write_manifest
from cs_lightning.families import blending
from cs_lightning.modules import WhisperSFTModule
from cs_lightning.modules.ctc import CTCHead
from cs_lightning.prediction_files import read_predictions
from cs_lightning.rollout import padding
from cs_lightning.saving.checkpoint import checkpoints
from cs_lightning.saving.pretrained import load_family, resolve_model
from cs_lightning.text.pairs import Pair
from tests.launching import DDP, ENCODER, ZERO, interrupt, lora, on_two_ranks
from tests.plain_models import PLAIN
from tests.run_files import final_weights, largest_difference, logged

MALAYALAM = ["ഇത് ഒരു നല്ല idea ആണ്", "അത് നല്ല ഒരു plan അല്ല", "നാളെ meeting ഉണ്ട് എന്ന് പറഞ്ഞു"]


@pytest.fixture(scope="module")
def malayalam(manifests, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("malayalam"), ["--model.language", "hi"]
    for split in ("train", "val"):
        rows = enumerate(read_utterances(manifests / f"{split}.jsonl"))
        changes = {"pair": Pair("mal", "eng"), "embedded": None}
        made = [u._replace(reference=f"{MALAYALAM[n % 3]} {split}{n} " * 3, **changes) for n, u in rows]
        write_manifest(folder / f"{split}.jsonl", made)
        options += [f"--data.{split}", folder / f"{split}.jsonl"]
    return options


def test_it_needs_no_length_and_validates_seldom(whisper_fit, run_cli, tmp_path, capsys):
    assert run_cli(*whisper_fit(tmp_path, "--data.batch_size", 7, "--model.learning_rate", "auto")) == 0
    rates = logged(tmp_path, "train/learning_rate")
    assert len(rates) == 36 and 0 < rates[36] < 0.05 * max(rates.values())
    assert list(logged(tmp_path, "val/cer")) == [0, 36]
    assert "Forgetting was not measured" in capsys.readouterr().out


def test_a_time_budget_counts_updates_alone_and_ends_the_schedule(
    whisper_fit, run_cli, tmp_path, monkeypatch
):
    now = [0.0]

    def taking(seconds, method):
        def slow(*arguments):
            now[0] += seconds
            return method(*arguments)

        return slow

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(WhisperSFTModule, "train_on", taking(10, WhisperSFTModule.train_on))
    monkeypatch.setattr(WhisperSFTModule, "validation_step", taking(500, WhisperSFTModule.validation_step))
    options = [
        "--trainer.max_time",
        "00:00:01:05",
        "--model.warmup_updates",
        0,
        "--trainer.val_check_interval",
        2,
    ]
    for update in (3, 6):
        with pytest.raises(SystemExit, match="143"):
            run_cli(*whisper_fit(tmp_path, *options, *interrupt(update)))
    assert run_cli(*whisper_fit(tmp_path, *options)) == 0

    expected = {n + 1: 1e-3 * (1 - 10 * n / 65) for n in range(6)}
    assert logged(tmp_path, "train/learning_rate") == pytest.approx(expected)
    assert (tmp_path / "finished").exists() and "val/cer" in checkpoints(tmp_path)[-1].state.scores


def test_a_stopped_run_resumes_with_its_template_and_tokens(
    whisper_fit, run_cli, malayalam, tmp_path, monkeypatch
):
    monkeypatch.setattr(padding, "REFRESH_BATCHES", 4)
    monkeypatch.setattr(padding, "MAX_DIVERGENCE", 100)
    options = [*malayalam, "--trainer.max_steps", 7, "--model.warmup_updates", 0]
    assert run_cli(*whisper_fit(tmp_path / "whole", *options)) == 0
    for update in (2, 5):
        with pytest.raises(SystemExit, match="143"):
            run_cli(*whisper_fit(tmp_path / "broken", *options, *interrupt(update)))
        assert checkpoints(tmp_path / "broken")[-1].tensors("template")
    assert run_cli(*whisper_fit(tmp_path / "broken", *options)) == 0
    assert largest_difference(final_weights(tmp_path / "whole"), final_weights(tmp_path / "broken")) == 0


def test_training_falls_back_on_the_padded_pass(whisper_fit, run_cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(padding, "MAX_DIVERGENCE", -1)
    options = ["--trainer.max_steps", 2, "--model.optimizer", "torch.optim.SGD", "--model.learning_rate", 1]
    assert run_cli(*whisper_fit(tmp_path / "checked", *options)) == 0
    assert capsys.readouterr().err.count("slower padded pass") == 1
    assert run_cli(*whisper_fit(tmp_path / "padded", *options, "--model.reuse_padding", "false")) == 0
    assert largest_difference(final_weights(tmp_path / "checked"), final_weights(tmp_path / "padded")) < 1e-5


def test_joined_clips_train_on_time_tokens(whisper_fit, run_cli, tmp_path, monkeypatch):
    seen, divide = [], WhisperSFTModule.micro_batches
    monkeypatch.setattr(
        WhisperSFTModule, "micro_batches", lambda m, groups: divide(m, seen.extend(groups) or groups)
    )
    assert (
        run_cli(
            *whisper_fit(
                tmp_path, "--trainer.max_steps", 1, "--model.joined_share", 1, "--data.batch_size", 7
            )
        )
        == 0
    )

    tokenizer = hf.WhisperTokenizer.from_pretrained(checkpoints(tmp_path)[-1].state.base)
    said = {u.reference: u for u in read_utterances(whisper_fit(tmp_path)[4])}
    assert len(seen) == 3 and all(len(group.prompt.tokens) == 3 for group in seen)
    for group in seen:
        for segment in tokenizer.decode(list(group.completions[0].tokens), output_offsets=True)["offsets"]:
            start, end = segment["timestamp"]
            utterance = said.pop(segment["text"].strip())
            assert (
                end - start == pytest.approx(utterance.seconds, abs=0.04)
                and utterance.pair == group.utterance.pair
            )
    assert not said


@pytest.mark.parametrize(
    "tuning", [[], [*lora(), "--model.tuning.max_base_share", 0.3]], ids=["full", "lora"]
)
def test_the_export_is_the_validated_blend_with_new_tokens(
    whisper_fit, run_cli, tiny, malayalam, tmp_path, tuning, monkeypatch
):
    monkeypatch.setattr(blending, "TOLERANCE", 100)
    run, output = tmp_path / "run", tmp_path / "export"
    options = [*malayalam, *tuning, "--trainer.max_steps", 6, "--model.learning_rate", 0.03]
    assert run_cli(*whisper_fit(run, *options)) == 0
    last = checkpoints(run)[-1]
    assert run_cli("export", last.folder, "--output", output) == 0
    tokens, trained = last.state.new_tokens, final_weights(run)
    assert trained["auxiliary.ctc_head.weight"].any()
    assert len(tokens) > 20 and last.state.format_version == 3

    base, exported = (
        hf.WhisperForConditionalGeneration.from_pretrained(f) for f in (tiny("whole_whisper"), output)
    )
    moved = (exported.proj_out.weight != base.proj_out.weight).any(1).nonzero()[:, 0]
    assert sorted(tokens.values()) == moved.tolist()
    name = "model.decoder.layers.0.fc1"
    change = exported.get_submodule(name).weight - (start := base.get_submodule(name).weight)
    if tuning:
        whole = 2 * trained[f"{name}.lora_B.default.weight"] @ trained[f"{name}.lora_A.default.weight"]
    else:
        whole = trained[f"{name}.weight"] - start
    assert whole.abs().max() > 1e-3
    torch.testing.assert_close(change, 0.7 * whole, atol=1e-6, rtol=0)

    theirs, ours = hf.AutoProcessor.from_pretrained(output).tokenizer, load_family(resolve_model(str(output)))
    assert isinstance(theirs, hf.WhisperTokenizer)
    for text in (*MALAYALAM, "Qa Xt Zq ൠ ഴ"):
        ids = ours.tokenize(f" {text}")
        assert ids == theirs.encode(f" {text}", add_special_tokens=False) and theirs.decode(ids) == f" {text}"
    assert len(ours.tokenize(MALAYALAM[0])) < len(MALAYALAM[0])

    val = read_utterances(malayalam[-1])
    for model, step in ((output, 6), (tiny("whole_whisper"), 0)):
        texts = {
            t.utterance.id: t.text
            for t in Transcriber(model, "cpu", max_new_tokens=8, language="hi").transcribe(val)
        }
        assert texts == {
            p.id: p.hypothesis for p in read_predictions(run / f"predictions/step-{step:06d}.jsonl")
        }


def test_two_ranks_equal_one_with_replay_and_new_tokens(whisper_fit, run_cli, malayalam, replay, tmp_path):
    options = [*malayalam, "--data.replay", replay, "--data.replay_share", 0.4, "--model.joined_share", 0]
    options += [
        "--trainer.max_steps",
        4,
        "--model.optimizer",
        "torch.optim.SGD",
        "--model.learning_rate",
        0.5,
    ]
    assert run_cli(*whisper_fit(tmp_path / "one", *options)) == 0
    on_two_ranks(
        *(whisper_fit(tmp_path / name, *options, *flags) for name, flags in (("ddp", DDP), ("zero", ZERO)))
    )
    for name in ("ddp", "zero"):
        assert checkpoints(tmp_path / name)[-1].tensors("template")
        assert largest_difference(final_weights(tmp_path / "one"), final_weights(tmp_path / name)) < 1e-4
        assert logged(tmp_path / name, "replay/cer") == logged(tmp_path / "one", "replay/cer")


@pytest.mark.parametrize(("optimum", "share"), [(1.0, 0.0), (0.86, 0.2), (0.5, 0.3)])
def test_the_blend_takes_what_costs_no_accuracy_and_leaves_the_weights_alone(optimum, share):
    weight = torch.zeros(1)
    blend = blending.Blend({"weight": weight}, 0.3)
    weight += 1
    blend.choose(lambda: 1 + 5 * float(weight - optimum) ** 2)
    assert (blend.base_share, float(weight)) == (share, 1)


def test_the_ctc_loss_sums_over_the_alignments_of_the_normalised_text():
    head = CTCHead(2, ["Ab, a!"])
    assert head.ids == {" ": 1, "a": 2, "b": 3}
    torch.nn.init.normal_(head.weight, generator=torch.Generator().manual_seed(0))
    states = [torch.randn(frames, 2, generator=torch.Generator().manual_seed(1)) for frames in (4, 2, 1)]

    def by_enumeration(clip, target):
        paths = itertools.product(range(4), repeat=len(clip))
        right = [path for path in paths if [n for n, _ in itertools.groupby(path) if n] == target]
        return -head(clip).softmax(-1)[range(len(clip)), torch.tensor(right)].prod(1).sum().log()

    expected = [by_enumeration(states[0], [2, 1, 3]), by_enumeration(states[1], [3]), torch.tensor(0.0)]
    torch.testing.assert_close(head.losses(states, ["A. B", "bz", "ab"]), torch.stack(expected))


@pytest.mark.parametrize(
    ("recipe", "figure"), [("grpo_twopass.yaml", "train/kl"), ("dpo_phi4.yaml", "train/margin")]
)
@pytest.mark.parametrize("tuning", [ENCODER, lora()], ids=["encoder", "lora"])
def test_other_methods_reuse_padding(small_fit, run_cli, tmp_path, monkeypatch, recipe, figure, tuning):
    monkeypatch.setattr(padding, "MAX_DIVERGENCE", 100)
    options = ["--model.reuse_padding", "true", "--model.activation_checkpointing", "true", *tuning]
    if "grpo" in recipe:
        options += ["--model.group_size", 3, "--model.rewards", '["tests.plugins.CodePointReward"]']
    assert run_cli(*small_fit(tmp_path, *options, recipe=recipe, family="whisper")) == 0
    first, second = logged(tmp_path, figure).values()
    assert abs(first) < 1e-6 < abs(second) and checkpoints(tmp_path)[-1].tensors("template")


@pytest.mark.parametrize("joined", [0, 1])
def test_the_embedded_words_weigh_more(whisper_fit, run_cli, tiny, tmp_path, monkeypatch, joined):
    seen, divide = [], WhisperSFTModule.micro_batches
    monkeypatch.setattr(
        WhisperSFTModule, "micro_batches", lambda m, groups: divide(m, seen.extend(groups) or groups)
    )
    options = ["--trainer.max_steps", 1, "--data.batch_size", 7, "--model.joined_share", joined]
    options += ["--model.ctc_weight", 0, "--model.reuse_padding", "false"]
    assert run_cli(*whisper_fit(tmp_path, *options)) == 0

    plain, total, heavy = PLAIN["whisper"](tiny("whole_whisper")), 0.0, []
    for prompt, tokens, weights in ((g.prompt, g.completions[0].tokens, g.token_weights) for g in seen):
        features = plain.processor(
            prompt.audio.waveform, sampling_rate=16000, return_tensors="pt"
        ).input_features
        logits = plain.model(
            features, decoder_input_ids=torch.tensor([[*prompt.tokens, *tokens[:-1]]])
        ).logits
        log_probs = logits[0, -len(tokens) :].log_softmax(-1)[range(len(tokens)), tokens].tolist()
        total -= sum(p * w for p, w in itertools.zip_longest(log_probs, weights, fillvalue=1))
        heavy += [token for token, weight in zip(tokens, weights, strict=False) if weight == 3]
    assert logged(tmp_path, "train/loss")[1] == pytest.approx(total / sum(g.tokens for g in seen), rel=1e-4)
    rows = [u for u in read_utterances(whisper_fit(tmp_path)[4]) if u.pair.shares_script]
    marked = "".join(u.reference[start:end] for u in rows for start, end in u.embedded)
    assert marked and sorted(plain.processor.tokenizer.decode(heavy)) == sorted(marked)


@pytest.mark.parametrize("budget", ["00:00:00:00", "4:00"])
def test_a_budget_that_is_none_is_refused(whisper_fit, run_cli, tmp_path, capsys, budget):
    assert run_cli(*whisper_fit(tmp_path, "--trainer.max_time", budget)) == 2
    assert "max_time" in capsys.readouterr().err


@pytest.mark.gpu
def test_it_trains_on_a_gpu_with_reused_padding(whisper_fit, run_cli, replay, tmp_path):
    options = ["--trainer.accelerator", "gpu", "--trainer.precision", "auto", "--data.replay", replay]
    options += ["--model.pretrained", "openai/whisper-tiny", "--model.learning_rate", "auto"]
    assert run_cli(*whisper_fit(tmp_path, *options, "--trainer.max_steps", 20)) == 0
    losses = list(logged(tmp_path, "train/loss").values())
    assert sum(losses[-5:]) < sum(losses[:5]) and logged(tmp_path, "train/padding_divergence")[1] < 0.05


def test_another_family_is_refused(whisper_fit, run_cli, tiny_qwen2_audio, tmp_path, capsys):
    assert run_cli(*whisper_fit(tmp_path, "--model.pretrained", tiny_qwen2_audio)) == 2
    assert "is no Whisper" in capsys.readouterr().err
