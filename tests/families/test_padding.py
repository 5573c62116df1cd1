"""Reused padding against transformers' padded pass, on whisper-tiny's real weights."""

import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning import Transcriber
from cs_lightning.audio.io import load_audio
from cs_lightning.corpora import read_utterances
from cs_lightning.datamodules.demo import DEMO_CORPUS
from cs_lightning.families import FullDecoder, LoRA, Whisper
from cs_lightning.families.padding import Template
from cs_lightning.instructions import Request
from cs_lightning.rollout.encoder_cache import EncoderCache
from cs_lightning.rollout.scoring import Scorer
from cs_lightning.saving.pretrained import load_family, resolve_model
from tests import plain_models

TINY = "openai/whisper-tiny"
ROWS = list(read_utterances(DEMO_CORPUS / "val.jsonl"))[:6]
CLIPS = [load_audio(u.audio) for u in ROWS]


@pytest.fixture
def family():
    return load_family(resolve_model(TINY))


def scored(family, clips=CLIPS[:2], under=None):
    prompts = [family.prompt(audio, Request(ROWS[0].pair, "")) for audio in EncoderCache(family)(clips)]
    targets = [[family.target(u.reference)] for u in ROWS[: len(clips)]]
    return Scorer(prompts, targets, family.device)(under or family)[:, 0]


def test_scores_and_gradients_are_near_those_of_transformers(family):
    plain, target = plain_models.Whisper(family.folder), family.target(ROWS[0].reference)
    FullDecoder(encoder="full").apply(family)
    family.template = family.make_template()
    assert len(family.encode(CLIPS[:1])[0]) < 250
    (ours := scored(family, CLIPS[:1])[0]).sum().backward()

    features = plain.processor(CLIPS[0], sampling_rate=16000, return_tensors="pt").input_features
    prompt = family.prompt(torch.zeros(1), Request(ROWS[0].pair, "")).tokens
    logits = plain.model(features, decoder_input_ids=torch.tensor([[*prompt, *target[:-1]]])).logits[0, 3:]
    (theirs := logits.log_softmax(-1)[range(len(target)), target]).sum().backward()

    assert (ours - theirs).abs().mean() < 0.05
    for stack, least in (("model.encoder.layers", 0.9), ("model.decoder.layers", 0.99)):
        gradients = (
            torch.cat([w.grad.flatten() for w in model.get_submodule(stack).parameters()]).double()
            for model in (family.model, plain.model)
        )
        assert torch.cosine_similarity(*gradients, dim=0) > least


@torch.no_grad()
def test_a_clip_is_the_same_in_any_batch_and_a_long_one_is_exact(family):
    long = np.resize(CLIPS[1], 29 * 16000)
    (exact,) = family.encode([long])
    family.template = family.make_template()
    first, second, _ = family.encode([CLIPS[0], long, CLIPS[2][:900]])
    torch.testing.assert_close(first, family.encode(CLIPS[:1])[0], atol=2e-3, rtol=0)
    torch.testing.assert_close(second, exact, atol=5e-3, rtol=0)


@pytest.mark.parametrize("tuning", [FullDecoder(encoder="full"), LoRA(2, 4, encoder="lora")], ids=type)
@torch.no_grad()
def test_the_frozen_policy_has_its_own_template(family, tuning):
    tuning.apply(family)
    tuning.keep_frozen_policy(family)
    family.template = family.make_template()
    initial = scored(family)
    for weight in (weight for weight in family.parameters() if weight.requires_grad):
        weight.add_(torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)) * 0.01)
    own = family.template = family.make_template()
    with tuning.frozen_policy(family) as frozen:
        torch.testing.assert_close(scored(family, under=frozen), initial, atol=1e-4, rtol=0)
    assert family.template is own and (scored(family) - initial).abs().max() > 0.01


@pytest.mark.parametrize("holds", [True, False])
def test_transcribing_reuses_padding_only_if_the_check_agrees(holds, monkeypatch, caplog):
    def spoiled(family, make=Whisper.make_template):
        return Template({n: -t if n.endswith("value") else t for n, t in make(family).tensors.items()})

    padded = [t.text for t in Transcriber(TINY, "cpu", reuse_padding=False).transcribe(ROWS)]
    if not holds:
        monkeypatch.setattr(Whisper, "make_template", spoiled)
    transcriber = Transcriber(TINY, "cpu")
    with caplog.at_level(logging.WARNING):
        texts = [t.text for t in transcriber.transcribe(ROWS)]
    assert (transcriber.recognizer.family.template is not None) == holds != ("padded pass" in caplog.text)
    assert sum(map(str.__eq__, texts, padded)) >= len(ROWS) - holds


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 599), max_size=12), st.integers(0, 600), st.integers(0, 9))
def test_every_padding_frame_follows_one_probe_and_none_follows_a_sink(sinks, frames, seed):
    states = 1 + torch.rand(2, 600, 4, generator=torch.Generator().manual_seed(seed))
    states[0, sinks] *= 40
    template = Template.measure({"encoder.0.key": torch.zeros(1)}, [states])
    if (plan := template.plan_for(frames)) is None:
        assert frames > 250
        return
    start, probes, owners = plan
    assert start > frames and len(set(probes.tolist())) == template.probes
    assert owners.sum(0).eq(1).all() and owners[:, probes - start].equal(torch.eye(len(probes)))
    for sink in {599, *(sink for sink in sinks if sink >= start)}:
        assert owners[probes.tolist().index(sink)].sum() == 1
