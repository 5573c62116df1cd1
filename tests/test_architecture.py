"""Imports run one way, and the light commands stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import cs_lightning

PACKAGE = Path(cs_lightning.__file__).parent
# A part may import its own layer only where `SIDEWAYS` allows. Unlisted parts are the bottom layer.
LAYERS = [
    {"families"},
    {"rollout", "metrics"},
    {"saving"},
    {"modules", "datamodules", "preferences", "transcription"},
    {"callbacks", "capacity", "strategy"},
    {"trainer"},
    {"commands"},
    {"__init__", "__main__"},
]
SIDEWAYS = {("preferences", "modules")}
HEAVY = {"torch", "lightning", "transformers", "peft", "torchmetrics", "deepspeed"}


def layer(part):
    return next((index for index, parts in enumerate(LAYERS, 1) if part in parts), 0)


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE), (prefix + alias.name).split(".")


def test_imports_run_one_way():
    wrong = []
    for path, name in imports():
        part = path.parts[0].removesuffix(".py")
        if name[0] == "cs_lightning" and name[1] != part and (part, name[1]) not in SIDEWAYS:
            if layer(name[1]) >= max(1, layer(part)):
                wrong.append(f"{path} imports {name[1]}")
        elif name[0] in HEAVY and not layer(part) and part not in ("ranks", "console"):
            wrong.append(f"{path} imports {name[0]}")
    assert not wrong


def test_help_and_configs_do_not_import_torch():
    code = (
        "import sys; from cs_lightning.commands import main; main(['--help']); main(['configs']);"
        "import cs_lightning.commands.transcribe, cs_lightning.commands.export;"
        "assert 'torch' not in sys.modules"
    )
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "transcribe" in output and "grpo_twopass.yaml" in output
