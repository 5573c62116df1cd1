"""Transcribe recordings of any length, as text, predictions or subtitles."""

import argparse
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tqdm import tqdm

from cs_lightning.commands.options import FAMILY, PAIR, command_parser
from cs_lightning.corpora import read_utterances
from cs_lightning.errors import UserError
from cs_lightning.support.files import locked, replacing
from cs_lightning.text.pairs import Pair
from cs_lightning.utterance import Utterance

if TYPE_CHECKING:
    from cs_lightning.rollout.recognizer import Transcript

FORMATS = ("txt", "jsonl", "srt", "vtt")
SUBTITLES = ("srt", "vtt")
CUE_SECONDS = 10.0


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = command_parser(argv, __doc__)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="AUDIO_OR_DATA", help="recordings, folders of them, or manifests")
    add("--model", required=True, help="a hub id, a model folder, an export or a run")
    add("--pair", help=PAIR)
    add("--output", type=Path, help="a file, or a folder for several recordings' subtitles (default: print)")
    add("--format", choices=FORMATS, help="by default from the name of --output, or txt")
    add("--overwrite", action="store_true", help="replace an output that exists")
    add("--channel", type=int, help="the channel to transcribe, from 0 (default: all, mixed)")
    add("--max-seconds", type=float, help=f"of a window (default: the run's; {CUE_SECONDS:g} for subtitles)")
    add("--batch-size", type=int, help="windows decoded at once (default: 64 on a GPU, 8 on a CPU)")
    add("--max-new-tokens", type=int, help="for each window (default: as in the model's validation, or 512)")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add("--dtype", choices=["float32", "bfloat16"], help="default: bfloat16 on a GPU, float32 on a CPU")
    add("--language", help="told to Whisper and Qwen3-ASR (default: the run's, or the matrix language)")
    add("--family", metavar="CLASS", help=FAMILY)
    add("--instructions", metavar="CLASS", help="an Instructions plugin (default: the run's prompts)")
    switch = argparse.BooleanOptionalAction
    add("--reuse-padding", action=switch, help="Whisper's quicker pass (default: as in the run, or on)")
    add("--redecode-loops", action=switch, help="decode loops again (default: as in the run, or on)")
    return parser


def _read(options: argparse.Namespace) -> tuple[list[Sequence[Utterance]], list[str]]:
    pair = options.pair and Pair.parse(options.pair)
    sets, problems = [], []
    for source in dict.fromkeys(options.inputs):
        try:
            sets.append(read_utterances(source, pair, require_text=False, channel=options.channel))
        except UserError as error:
            problems.append(str(error))
    if not sets:
        raise UserError("\n".join(problems))
    if len(sets) > 1:
        # Files of the same name from different places are told apart by their paths.
        counts = Counter(u.id for u in chain(*sets))
        sets = [
            [u._replace(id=f"{u.audio[0].path}#{u.id}") if counts[u.id] > 1 else u for u in rows]
            for rows in sets
        ]
    return sets, problems


def _targets(options: argparse.Namespace, kind: str, sets: list[Sequence[Utterance]]) -> list[Path]:
    """The files to write: none, one, or one for each recording."""
    output, count = options.output, sum(map(len, sets))
    targets = [output] if output else []
    if kind in SUBTITLES and (count > 1 or (output and output.is_dir())):
        if not output or output.suffix.lower()[1:] in FORMATS:
            raise UserError(f"subtitles need a file for each recording; use --format {kind} --output FOLDER.")
        names = [re.sub(r"[^\w.#-]+", "_", u.id).lstrip("._") for u in chain(*sets)]
        stems = [
            Path(n).stem if u.audio[0].path.endswith(Path(n).suffix) else n
            for n, u in zip(names, chain(*sets), strict=True)
        ]
        if len({stem.lower() for stem in stems}) < count:
            stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
        targets = [output / f"{stem}.{kind}" for stem in stems]
    if existing := {target.resolve() for target in targets if target.is_file()}:
        inputs = chain(options.inputs, (span.path for u in chain(*sets) for span in u.audio))
        if clash := existing.intersection(Path(path).resolve() for path in inputs):
            raise UserError(f"{clash.pop()} is an input too; choose another --output.")
        if not options.overwrite:
            raise UserError(f"{min(existing)} exists; choose another --output, or pass --overwrite.")
    return targets


def _write(
    transcripts: Iterator["Transcript"], kind: str, targets: list[Path], sets: list[Sequence[Utterance]]
) -> None:
    from cs_lightning.transcription import formats

    # The files take their names together, at the end.
    with ExitStack() as stack:
        if kind in SUBTITLES:
            subtitles = formats.as_srt if kind == "srt" else formats.as_vtt
            for index, transcript in enumerate(transcripts):
                if not targets:
                    print(subtitles(transcript), end="")
                elif transcript.segments or not transcript.error:
                    stack.enter_context(replacing(targets[index])).write_text(subtitles(transcript), "utf-8")
            return
        named, referenced = sum(map(len, sets)) > 1, any(u.reference for u in chain(*sets))
        file: TextIO = sys.stdout
        if targets:
            file = stack.enter_context(stack.enter_context(replacing(targets[0])).open("w", encoding="utf-8"))
        line = formats.as_jsonl if kind == "jsonl" else formats.as_text
        for transcript in transcripts:
            tqdm.write(line(transcript, referenced if kind == "jsonl" else named), file, end="")
            file.flush()


@contextmanager
def _resumable(targets: list[Path]) -> Iterator[Path | None]:
    """The journal beside the output. It outlives a stop, and goes when the output is whole."""
    if not targets:
        yield None
        return
    journal = targets[0].with_name(f".{targets[0].name}.journal")
    lock, handler = journal.with_suffix(".lock"), signal.getsignal(signal.SIGTERM)
    try:
        with locked(lock, targets[0]):
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            yield journal
            journal.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. What is transcribed is kept, and the same command goes on.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def run(argv: Sequence[str]) -> int:
    options = _parser(argv).parse_args(argv[1:])
    suffix = options.output.suffix.lower()[1:] if options.output else "txt"
    if (kind := options.format or suffix) not in FORMATS:
        raise UserError(
            f"cannot tell a format from {options.output}; add --format, one of {', '.join(FORMATS)}."
        )
    sets, problems = _read(options)
    targets = _targets(options, kind, sets)
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)

    import torch

    from cs_lightning.support.console import explaining_memory, quieten
    from cs_lightning.transcription.transcriber import Transcriber

    def reported(transcripts: Iterator["Transcript"]) -> Iterator["Transcript"]:
        for transcript in transcripts:
            if transcript.error:
                problems.append(transcript.error)
                tqdm.write(f"error: {transcript.error}", sys.stderr)
            if looped := [segment.start for segment in transcript.segments if segment.completion.looped]:
                where = f"{transcript.utterance.id} at {looped[0]:.0f} s"
                tqdm.write(f"warning: {where} looped, and was decoded again.", sys.stderr)
            if cut := [
                s.start for s in transcript.segments if not (s.completion.finished or s.completion.looped)
            ]:
                where = f"{transcript.utterance.id} at {cut[0]:.0f} s"
                tqdm.write(
                    f"warning: {where} reached the token limit: a loop, or a low --max-new-tokens.",
                    sys.stderr,
                )
            yield transcript

    quieten()
    with explaining_memory("Lower --batch-size, or use --dtype bfloat16."), _resumable(targets) as journal:
        transcriber = Transcriber(
            options.model,
            options.device,
            options.dtype and getattr(torch, options.dtype),
            options.batch_size,
            options.max_new_tokens,
            CUE_SECONDS if options.max_seconds is None and kind in SUBTITLES else options.max_seconds,
            options.family,
            options.language,
            options.instructions,
            options.reuse_padding,
            options.redecode_loops,
        )
        with tqdm(desc="Transcribing", unit="s", unit_scale=True, disable=None) as bar:
            _write(reported(transcriber.transcribe(chain(*sets), bar.update, journal)), kind, targets, sets)
    return 1 if problems else 0
