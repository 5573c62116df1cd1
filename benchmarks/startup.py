"""Wall seconds of commands that do no work."""

import argparse
import statistics
import subprocess
import sys
import time


def run(argv: list[str]) -> dict[str, object]:
    argparse.ArgumentParser("python -m benchmarks startup", description=__doc__).parse_args(argv)

    def seconds(command: str) -> float:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "cs_lightning", *command.split()], check=True, capture_output=True
        )
        return time.perf_counter() - started

    commands = ("--help", "configs", "score --help", "transcribe --help", "export --help", "fit --help")
    return {command: statistics.median(seconds(command) for _ in range(3)) for command in commands}
