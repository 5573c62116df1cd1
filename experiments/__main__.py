"""`python -m experiments`: train every arm, then write each study's table and plot. It resumes if stopped."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from experiments.running import execute
from experiments.studies import STUDIES

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--study", choices=list(STUDIES), help="only this one")
    parser.add_argument("--output", type=Path, default=Path("runs/experiments"), help="default: %(default)s")
    parser.add_argument(
        "--jobs", type=int, default=2, help="runs side by side, on one core each (default: 2)"
    )
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for study in [STUDIES[options.study]] if options.study else STUDIES.values():
            folder = (options.output / study.name).resolve()
            if not (folder / "prepared").exists():
                study.prepare(folder)
                (folder / "prepared").touch()
            runs = []
            for runs_of_round in study.rounds(folder):
                list(pool.map(partial(execute, folder), runs_of_round))
                runs += runs_of_round

            from experiments.results import write_results

            print(write_results(study.name, folder, runs))
