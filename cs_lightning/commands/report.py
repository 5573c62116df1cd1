"""Write one self-contained HTML page about predictions, or about a run.

cs-lightning report before.jsonl after.jsonl --output report.html
cs-lightning report runs/demo
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from cs_lightning.errors import UserError
from cs_lightning.report.page import write_report, write_run_report
from cs_lightning.report.sources import group_by_test_set
from cs_lightning.scoring.options import read_as_told, scoring_parser, short_names


def run(argv: Sequence[str]) -> int:
    parser = scoring_parser(argv[0], __doc__)
    parser.add_argument(
        "files", metavar="FILE", nargs="+", type=Path, help="predictions, oldest first; or one run's folder"
    )
    parser.add_argument(
        "--output", type=Path, help="the page (default: report.html, in the run's folder or here)"
    )
    options = parser.parse_args(argv[1:])
    files, output = options.files, options.output
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output {output}: not named .html, so it might replace data; try report.html.")
    if any(file.is_dir() for file in files):
        if len(files) > 1 or options.references:
            raise UserError("a run's folder goes alone; to compare runs, name files in their predictions/.")
        output = write_run_report(files[0], output, options.fold)
    else:
        output = output or Path("report.html")
        if output.exists() and any(output.samefile(file) for file in [*files, options.references] if file):
            raise UserError(f"{output}: is also an input; choose another --output.")
        named = zip(short_names(files), files, strict=True)
        evaluations = group_by_test_set((name, read_as_told(file, options)) for name, file in named)
        if len(evaluations) > 1:
            print("The files differ in ids or references, so they get separate sections.", file=sys.stderr)
        write_report(output, "Transcription report", evaluations, folding=options.fold)
    print(f"Wrote {output}", file=sys.stderr)
    return 0
