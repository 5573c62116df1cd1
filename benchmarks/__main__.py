"""`python -m benchmarks NAME [--json] [options]`."""

import argparse
import contextlib
import importlib
import json
import sys

import yaml

TRAINING = ("grpo", "dpo", "sft")


def rounded(figures: object) -> object:
    if isinstance(figures, dict):
        return {name: rounded(value) for name, value in figures.items()}
    if isinstance(figures, list | tuple):
        return list(map(rounded, figures))
    return float(f"{figures:.4g}") if isinstance(figures, float) else figures


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog="NAME --help lists a benchmark's options."
    )
    parser.add_argument(
        "name", choices=["adapt", "padding", *TRAINING, "transcribe", "score", "load", "startup"]
    )
    name = parser.parse_args(sys.argv[1:2]).name
    options = [argument for argument in sys.argv[2:] if argument != "--json"]
    with contextlib.redirect_stdout(sys.stderr):
        module = importlib.import_module(f"benchmarks.{'training' if name in TRAINING else name}")
        figures = rounded(module.run([name, *options] if name in TRAINING else options))
    print(json.dumps(figures, indent=2) if "--json" in sys.argv else yaml.safe_dump(figures, sort_keys=False))


if __name__ == "__main__":
    main()
