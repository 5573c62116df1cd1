import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cs_lightning.corpora import measuring
from cs_lightning.datamodules import ManifestDataModule, SpeechDataModule
from cs_lightning.datamodules.loading import EvaluationBatchSampler, TrainingBatchSampler
from cs_lightning.errors import UserError
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import AudioSpan, Utterance
from tests.sounds import clip, manifest, put

seeded = settings(derandomize=True, max_examples=100, deadline=None)


def made(number, text=None, **fields):
    return Utterance(str(number), (AudioSpan("a.wav"),), text or f"s{number}", Pair("cmn", "eng"), **fields)


def ids(utterances):
    return [utterance.id for utterance in utterances]


def ready(data, stage="fit", max_seconds=30, batches_done=0):
    data.limits, data.batches_done = measuring.Limits(longest=max_seconds), lambda: batches_done
    data.setup(stage)
    return data


@seeded
@given(st.integers(1, 30), st.integers(1, 9), st.integers(1, 5), st.integers(0, 40))
def test_an_update_holds_the_same_utterances_at_any_world_size(count, size, world, done):
    rows = [made(n) for n in range(count)]

    def steps(rank, world, done):
        return list(TrainingBatchSampler(rows, size, rank, world, seed=3, batches_done=lambda: done))

    position = done % -(-count // size)
    epoch = steps(0, 1, done - position)
    assert sorted(name for share in epoch for name in ids(share.utterances)) == sorted(ids(rows))
    for alone, *shares in zip(epoch[position:], *(steps(r, world, done) for r in range(world)), strict=True):
        real = [name for share in shares if not share.filler for name in ids(share.utterances)]
        assert sorted(real) == sorted(ids(alone.utterances))
        assert all(share.utterances and share.total == len(real) for share in shares)


@seeded
@given(st.lists(st.integers(1, 60), min_size=1, max_size=30), st.integers(1, 4), st.integers(1, 5))
def test_each_id_is_evaluated_once_at_any_world_size(lengths, size, world):
    rows = [made(n, seconds=seconds) for n, seconds in enumerate(lengths)]
    ranks = [list(EvaluationBatchSampler(rows, size * world, rank, world)) for rank in range(world)]
    assert len({len(shares) for shares in ranks}) == 1
    real = [[u for share in shares if not share.filler for u in share.utterances] for shares in ranks]
    assert sorted(u.id for ours in real for u in ours) == sorted(ids(rows))
    assert all(ours == sorted(ours, key=lambda u: -u.seconds) for ours in real)


def test_order_depends_on_seed_and_epoch_but_not_workers_and_spares_the_global_generator(tmp_path):
    path, state = manifest(tmp_path, 12), torch.get_rng_state()

    def order(done=0, **options):
        data = ready(ManifestDataModule(path, batch_size=4, **options), batches_done=done)
        return [ids(batch.utterances) for batch in data.train_dataloader()]

    first = order()
    assert [len(batch) for batch in first] == [4, 4, 3]
    assert order(num_workers=2) == first
    assert order(seed=1) != first
    assert order(1) == first[1:]
    assert order(3) != first
    assert torch.equal(torch.get_rng_state(), state)


def test_validation_takes_whole_speakers_where_there_are_enough_whatever_the_seed(tmp_path):
    path = manifest(tmp_path, 40, speaker=lambda n: f"s{n % 10}")
    data = ready(ManifestDataModule(path))
    assert (len(data.train_set), len(data.val_set)) == (36, 4)
    assert {u.speaker for u in data.train_set}.isdisjoint(u.speaker for u in data.val_set)
    assert ids(ready(ManifestDataModule(path, seed=5)).val_set) == ids(data.val_set)


def test_six_clips_of_one_speaker_train(tmp_path):
    data = ready(ManifestDataModule(manifest(tmp_path, 6, speaker="me")))
    assert (len(data.train_set), len(data.val_set)) == (5, 1)


def test_training_leaves_out_what_the_model_cannot_hear_and_evaluation_keeps_it_whole(tmp_path, caplog):
    lengths = [31, 0.01, 30, 1, 1]
    path = manifest(
        tmp_path, 5, seconds=lengths.__getitem__, duration=1, text=lambda n: "好" * (4 - n) + "。"
    )
    val = manifest(tmp_path, 5, "val", lengths.__getitem__, text="好好")
    data = ready(ManifestDataModule(path, val))
    assert ids(data.train_set) == ["train2.wav", "train3.wav"]
    for counted in ('1 over 30 s (such as "train0.wav")', "1 under 0.05 s", "1 with an empty reference"):
        assert counted in caplog.text
    assert "5 of 5 validation utterances share their sentence" in caplog.text
    [batch] = data.val_dataloader()
    assert (batch.name, [len(w) / 16_000 for w in batch.waveforms]) == ("val", [31, 30, 1, 1, 0.01])
    assert ids(ready(ManifestDataModule(path, val), max_seconds=10).train_set) == ["train3.wav"]


def test_unreadable_rows_are_named_first_and_stop_an_evaluation(tmp_path, caplog):
    path = manifest(tmp_path, 6)
    (tmp_path / "train1.wav").unlink()
    put(tmp_path / "train2.wav", b"broken")
    data = ready(ManifestDataModule(path))
    assert len(data.train_set) + len(data.val_set) == 4
    assert "train1.wav: no such file" in caplog.text
    assert "train2.wav: not readable" in caplog.text
    with pytest.raises(UserError, match=r"(?s)2 of 6.*skip_unreadable.*train1.wav.*train2.wav"):
        ready(ManifestDataModule(test=path), "test")
    assert len(ready(ManifestDataModule(test=path, skip_unreadable=True), "test").test_sets["test"]) == 4
    with pytest.raises(UserError, match="6 of 6"):
        ready(ManifestDataModule(path, audio_root=str(tmp_path.parent)))


@pytest.mark.parametrize(
    ("content", "message"), [(b"broken", "not readable"), (clip(31), "lasts 31")], ids=["bad", "long"]
)
def test_a_file_that_changes_under_a_worker_gives_a_clean_error(tmp_path, content, message):
    data = ready(ManifestDataModule(manifest(tmp_path), num_workers=1))
    path = put(tmp_path / data.train_set[0].id, content)
    with pytest.raises(UserError) as caught:
        list(data.train_dataloader())
    assert str(caught.value).startswith(f"{path}: {message}")


def test_lengths_are_remembered_until_a_file_changes(tmp_path, monkeypatch):
    opened, measure = [], measuring.recording_seconds
    monkeypatch.setattr(measuring, "REMEMBER_FROM", 1)
    monkeypatch.setattr(measuring, "recording_seconds", lambda span: opened.append(span) or measure(span))
    path = manifest(tmp_path, 3)

    def lengths():
        return [u.seconds for u in ready(ManifestDataModule(test=path), "test").test_sets["test"]]

    assert (lengths(), lengths(), len(opened)) == ([0.5] * 3, [0.5] * 3, 3)
    put(tmp_path / "train1.wav", clip(2))
    assert lengths() == [0.5, 2, 0.5]


def test_named_test_sets_and_a_reassigned_training_set(tmp_path):
    tests = {name: manifest(tmp_path, 2, name) for name in ("calls", "talks")}
    data = ready(ready(ManifestDataModule(manifest(tmp_path), test=tests)), "test")
    assert [[batch.name for batch in loader] for loader in data.test_dataloader()] == [["calls"], ["talks"]]
    data.train_set = [data.train_set[0]._replace(rejected="wrong")]
    data.setup("fit")
    assert [u.rejected for batch in data.train_dataloader() for u in batch.utterances] == ["wrong"]


def test_a_plugin_needs_one_method_and_unique_ids(tmp_path):
    rows = [
        made(n)._replace(audio=(AudioSpan(str(put(tmp_path / f"{n}.wav", clip(name=str(n))))),))
        for n in range(4)
    ]

    class Plugin(SpeechDataModule):
        def read(self, split):
            return {"train": rows[:3], "val": []}.get(split, rows[3:] * 2)

    [batch] = ready(Plugin()).train_dataloader()
    assert [len(waveform) for waveform in batch.waveforms] == [8000, 8000]
    with pytest.raises(UserError, match='two utterances have the id "3"'):
        ready(Plugin(), "test")


@pytest.mark.parametrize("share", [0, 0.5])
def test_each_epoch_draws_a_share_of_the_switched_utterances_twice(manifests, share):
    files = str(manifests / "train.jsonl"), str(manifests / "val.jsonl")
    data = ManifestDataModule(*files, batch_size=2, switched_repeats=share)
    data.setup("fit")
    switched = {u.id for u in data.train_set if u.pair.shares_script and u.embedded}
    steps = data.train_dataloader().sampler
    drawn = [u.id for step in steps for u in step.utterances]
    twice = {name for name in drawn if drawn.count(name) == 2}
    assert len(switched) == 5 and twice <= switched and len(twice) == round(5 * share)
    assert len(drawn) == 7 + len(twice) and len(steps) == -(-len(drawn) // 2)
    if not share:
        assert drawn == [data.train_set[n].id for n in np.random.RandomState([0, 0]).permutation(7).tolist()]
