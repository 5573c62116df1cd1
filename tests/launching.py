"""Running commands on several ranks. As a script, it runs each command of a JSON list in turn."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DDP = ["--trainer.strategy", "ddp", "--trainer.devices", "2"]
ZERO = ["--trainer.strategy", "zero2", "--trainer.devices", "2"]


ENCODER = ["--model.tuning.encoder", "full", "--model.tuning.encoder_learning_rate", "0.003"]


def lora(dropout=0.0):
    tuning = {"class_path": "LoRA", "init_args": {"rank": 2, "alpha": 4, "dropout": dropout}}
    return ["--model.tuning", json.dumps(tuning)]


def interrupt(update):
    callback = {"class_path": "tests.plugins.Interrupt", "init_args": {"update": update}}
    return ["--trainer.callbacks", json.dumps([callback])]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(*arguments, **options):
    """A Python process in a group of its own. It can import the tests' plugins, and talks over loopback."""
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_PORT": str(free_port()),
    }
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "env": environment,
    } | options
    return subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True, **options)


def torchrun(commands, port, *options):
    launcher = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", port, *options]
    return start(*launcher, "-m", "tests.launching", json.dumps(commands))


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == status, output[-4000:]
    return output


def on_two_ranks(*commands):
    """One launch for all the commands, since starting the ranks takes longer than a small run."""
    return finish(torchrun(commands, free_port(), "--nproc-per-node", 2))


if __name__ == "__main__":
    from cs_lightning.commands import main

    for command in json.loads(sys.argv[1]):
        if status := main(command):
            raise SystemExit(status)
