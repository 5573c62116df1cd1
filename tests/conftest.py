import functools
import json
import os
import threading
import time

import pytest
from huggingface_hub import constants

from tests.hub import StandInHub

# Test processes and ranks share the cores, and threads that wait on each other are slower than one.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    if needing := [item for item in items if item.get_closest_marker("gpu")]:
        import torch

        for item in needing:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(name)` is the folder of a small random checkpoint of that family."""

    @functools.cache
    def folder(name):
        from tests.tiny_models import BUILDERS

        return BUILDERS[name](tmp_path_factory.mktemp(name))

    return folder


@pytest.fixture(scope="session")
def tiny_whisper(tiny):
    return tiny("whisper")


@pytest.fixture(scope="session")
def tiny_qwen2_audio(tiny):
    return tiny("qwen2_audio")


@pytest.fixture(params=["qwen2_audio", "whisper", "qwen3_asr", "phi4", "meralion"])
def family_name(request):
    return request.param


@pytest.fixture(scope="session")
def run_cli():
    """Runs the command line in this process, and returns its exit status."""
    from cs_lightning.commands import main

    return lambda *arguments: main([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def manifests(tmp_path_factory):
    """A folder with `train.jsonl` (7 rows with rejected texts) and `val.jsonl` (5) of the demo's speech."""
    from cs_lightning.corpora import read_utterances, write_manifest
    from cs_lightning.datamodules.demo import DEMO_CORPUS

    folder = tmp_path_factory.mktemp("manifests")
    train, val = (list(read_utterances(DEMO_CORPUS / f"{split}.jsonl")) for split in ("train", "val"))
    write_manifest(
        folder / "train.jsonl", [u._replace(rejected=u.reference[:9] + " no") for u in train[::18]]
    )
    write_manifest(folder / "val.jsonl", val[::8])
    return folder


@pytest.fixture(scope="session")
def replay(manifests):
    """A manifest of ten more clips of the demo's speech."""
    from cs_lightning.corpora import read_utterances, write_manifest
    from cs_lightning.datamodules.demo import DEMO_CORPUS

    write_manifest(manifests / "replay.jsonl", list(read_utterances(DEMO_CORPUS / "test.jsonl"))[::6])
    return manifests / "replay.jsonl"


@pytest.fixture(scope="session")
def small_fit(tiny, manifests):
    """`small_fit(run, *more)` are the arguments of a quick `fit` on a tiny model."""

    def arguments(run, *more, recipe="grpo_twopass.yaml", family="qwen2_audio", command="fit"):
        data = ["--data.train", manifests / "train.jsonl", "--data.val", manifests / "val.jsonl"]
        model = [
            "--model.pretrained",
            tiny(family),
            "--model.max_new_tokens",
            8,
            "--model.learning_rate",
            1e-3,
        ]
        trainer = ["--trainer.default_root_dir", run, "--trainer.enable_progress_bar", "false"]
        return [
            str(a)
            for a in (command, "--config", recipe, "--config", "demo.yaml", *data, *model, *trainer, *more)
        ]

    return arguments


@pytest.fixture(scope="session")
def whisper_fit(tiny, manifests):
    """`whisper_fit(run, *more)` are the arguments of a quick `fit` of whisper.yaml on a tiny model."""

    def arguments(run, *more, command="fit"):
        data = ["--data.train", manifests / "train.jsonl", "--data.val", manifests / "val.jsonl"]
        model = ["--model.pretrained", tiny("whole_whisper"), "--model.max_new_tokens", 8]
        model += ["--model.learning_rate", 1e-3, "--data.batch_size", 3, "--data.switched_repeats", 0]
        trainer = ["--trainer.default_root_dir", run, "--trainer.enable_progress_bar", "false"]
        trainer += ["--trainer.accelerator", "cpu", "--trainer.precision", 32]
        return [str(a) for a in (command, "--config", "whisper.yaml", *data, *model, *trainer, *more)]

    return arguments


@pytest.fixture(autouse=True)
def _process_state():
    """A command run in this process must leave nothing behind for the next test."""
    import logging

    environment, ours = dict(os.environ), logging.getLogger("cs_lightning")
    yield
    os.environ.clear()
    os.environ.update(environment)
    ours.handlers, ours.propagate = [], True
    ours.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))


@pytest.fixture
def private_datasets(tmp_path, monkeypatch):
    from datasets import config

    monkeypatch.setattr(config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the hub's client at a stand-in, with an empty cache and no waiting between retries."""
    server = StandInHub(tmp_path / "hub")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
