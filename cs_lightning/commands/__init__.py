"""The command line. A command's module is imported only when it runs, so that start-up stays quick."""

import importlib
import os
import sys
from collections.abc import Sequence

from cs_lightning.errors import UserError

# name: (module with `run(argv) -> exit status`, summary). `argv` starts with the command's name.
COMMANDS = {
    "fit": ("train", "Train a model from a recipe."),
    "validate": ("train", "Decode and score the validation set."),
    "test": ("train", "Decode and score the test sets."),
    "configs": ("configs", "List the built-in recipes, or print one."),
    "export": ("export", "Write a run as a transformers folder, or an adapter."),
    "transcribe": ("transcribe", "Transcribe recordings of any length."),
    "score": ("score", "Score any system's predictions."),
    "compare": ("compare", "Compare systems with a paired bootstrap."),
    "report": ("report", "Write an HTML report of predictions."),
    "check": ("check", "Audit a data set."),
    "preferences": ("preferences", "Make rejected transcripts for DPO."),
    "synthesize": ("synthesize", "Make speech from code-switched text."),
}


def usage() -> str:
    rows = "\n".join(f"  {name:<12} {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: cs-lightning COMMAND [options]\n\n"
        f"Train audio LLMs to transcribe code-switched speech.\n\n{rows}\n\n"
        "`cs-lightning COMMAND --help` lists a command's options. A first run, on any CPU:\n"
        "  cs-lightning fit --config grpo_twopass.yaml --config demo.yaml"
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage())
        return 0
    if arguments[0] not in COMMANDS:
        print(f'error: unknown command "{arguments[0]}".\n\n{usage()}', file=sys.stderr)
        return 2
    # Large CPU tensors then take huge pages, and far fewer page faults. torch reads this when it starts.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        return importlib.import_module(f"{__name__}.{COMMANDS[arguments[0]][0]}").run(arguments)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
