"""Imports run one way, callbacks only watch, and the light commands stay light."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import cs_lightning

PACKAGE = Path(cs_lightning.__file__).parent
# Top to bottom. A part imports only from the lines below its own.
LAYERS = """
    __init__ __main__
    commands
    trainer
    callbacks strategy run_plan
    modules datamodules preferences transcription
    saving
    rollout metrics
    families
    report auditing synthesis
    scoring
    prediction_files
    corpora
    audio formats
    instructions prediction
    utterance
    text support
    errors
"""
DEPTH = {part: depth for depth, line in enumerate(LAYERS.splitlines()) for part in line.split()}
HEAVY = {"torch", "lightning", "transformers", "peft", "torchmetrics", "deepspeed"}
MAY_BE_HEAVY = {Path("support/distributed.py"), Path("support/console.py")}


def nodes(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.relative_to(PACKAGE), node


def test_imports_run_one_way():
    wrong = []
    for path, node in nodes(PACKAGE):
        part = path.parts[0].removesuffix(".py")
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            top, *rest = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            if top == "cs_lightning" and rest[0] != part and DEPTH[rest[0]] <= DEPTH[part]:
                wrong.append(f"{path} imports {rest[0]}")
            elif top in HEAVY and DEPTH[part] > DEPTH["families"] and path not in MAY_BE_HEAVY:
                wrong.append(f"{path} imports {top}")
    assert not wrong


def test_callbacks_assign_only_their_own_attributes():
    assigned = [
        (path, ast.unparse(node))
        for path, node in nodes(PACKAGE / "callbacks")
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store | ast.Del)
    ]
    foreign = re.compile(r"(self\.|pl_)?(trainer|module|data|split)[.\[]")
    assert assigned and not [(path, target) for path, target in assigned if foreign.match(target)]


def test_help_and_configs_do_not_import_torch():
    code = (
        "import sys; from cs_lightning.commands import main; main(['--help']); main(['configs']);"
        "import cs_lightning.commands.transcribe, cs_lightning.commands.export;"
        "assert 'torch' not in sys.modules"
    )
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "transcribe" in output and "grpo_twopass.yaml" in output
