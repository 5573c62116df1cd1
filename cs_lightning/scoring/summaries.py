"""The results of `score` and `compare`, written for people."""

from cs_lightning.scoring.bootstrap import ENOUGH_SPEAKERS
from cs_lightning.scoring.counts import EDITS, ERROR_RATES
from cs_lightning.scoring.layout import (
    TITLES,
    Table,
    latex_table,
    markdown_table,
    percent,
    percent_range,
    text_table,
)
from cs_lightning.scoring.scores import Block
from cs_lightning.support.console import one_line

_EXCERPT = 300
_NAMED_IDS = 20
REPLAY_NOTE = (
    "Forgetting is measured on held-out replay speech. "
    "Where that has no text, the starting model's transcript is the reference."
)


def interval_note(speakers: int) -> str:
    """What the intervals were resampled over, and so what they do not cover."""
    if speakers < 2:
        return "95% intervals resample utterances; they do not cover a change of speaker."
    if speakers < ENOUGH_SPEAKERS:
        return f"95% intervals resample only {speakers} speakers, and may be too narrow for new ones."
    return f"95% intervals resample {speakers:,} speakers."


def _failure_notes(failed: list[Block], system: str = "") -> list[str]:
    if not failed:
        return []
    ids = list(dict.fromkeys(row["id"] for row in failed))
    named = ", ".join(f'"{name}"' for name in ids[:_NAMED_IDS])
    more = f" and {len(ids) - _NAMED_IDS:,} more, which --json lists" if len(ids) > _NAMED_IDS else ""
    rows = "1 row has" if len(failed) == 1 else f"{len(failed):,} rows have"
    return [
        one_line(
            f"{system}{rows} an error, and what was not transcribed counts as deleted: {named}{more}. "
            f"The first error: {failed[0]['error'][:_EXCERPT]}"
        )
    ]


def _system_failure_notes(comparison: Block) -> list[str]:
    return [note for s in comparison["systems"] for note in _failure_notes(s["failed"], f"{s['name']}: ")]


def mark_notes(pairs: list[str]) -> list[str]:
    marks = f"The embedded words of {', '.join(pairs)} are marked automatically, from word frequencies"
    return [f"{marks}, so PIER, translation and omission are estimates."] if pairs else []


def notes(scores: Block) -> list[str]:
    """What a reader must know before quoting these scores."""
    overall = scores["overall"]
    lines = [*_failure_notes(scores["failed"]), interval_note(overall["speakers"])]
    unmarked = {
        pair: count
        for pair, block in scores["pairs"].items()
        if "-" in pair and (count := block["utterances"] - block["labelled"])
    }
    if unmarked:
        lines.append(
            f"PIER, translation and omission leave out {sum(unmarked.values()):,} "
            f"utterances of {', '.join(unmarked)}: one script, and no marks on the embedded words."
        )
    lines += mark_notes(scores["automatic_marks"])
    if scores["cer_if_folded"] is not None:
        lines.append(
            f"With --fold (traditional Chinese, variants of Arabic script), CER would be "
            f"{percent(scores['cer_if_folded'])}% and not {percent(overall['cer'])}%."
        )
    return lines


def describe_scores(scores: Block) -> str:
    overall, pairs = scores["overall"], scores["pairs"]
    headline = [["%", "pooled", "95% interval", "utterance mean", "pair mean"]] + [
        [
            title,
            percent(overall[rate]),
            percent_range(overall["intervals"][rate]),
            percent(overall.get(f"{rate}_mean", overall[rate])),
            percent(scores["pair_mean"][rate]),
        ]
        for rate, title in TITLES.items()
    ]
    parts = (*EDITS, "length")
    edits = [["Edits", *parts]] + [
        [TITLES[rate], *(f"{overall['edits'][rate][part]:,}" for part in parts)] for rate in ERROR_RATES
    ]
    by_pair = [["Pair", "utterances", *TITLES.values()]] + [
        [pair, f"{block['utterances']:,}", *(percent(block[rate]) for rate in TITLES)]
        for pair, block in pairs.items()
    ]
    by_language = [["Language", "units", "MER", "translated", "omitted"]] + [
        [code, f"{block['length']:,}", *(percent(block[rate]) for rate in ("mer", "translation", "omission"))]
        for code, block in scores["languages"].items()
        if block["length"]
    ]
    several = len(pairs) > 1
    scope = f"{len(pairs)} pairs" if several else next(iter(pairs))
    tables = [headline, by_pair] if several else [[row[:-1] for row in headline]]
    return "\n\n".join(
        [
            f"{overall['utterances']:,} utterances, {scope}",
            *(text_table(table) for table in (*tables, by_language, edits) if len(table) > 1),
            "\n".join([*notes(scores), f"Normalization: {scores['normalization']}"]),
        ]
    )


def _title(metric: str) -> str:
    rate = metric.removesuffix("_mean")
    return TITLES[rate] + ("" if rate == metric else " (utterance mean)")


def _columns(system: Block) -> Block:
    if len(system["pairs"]) == 1:
        return dict(system["pairs"])
    return system["pairs"] | {"pair mean": system["pair_mean"], "overall": system["overall"]}


def _paper_table(comparison: Block) -> Table:
    metric, systems = comparison["metric"], comparison["systems"]

    def cell(figure: Block) -> str:
        spread = "" if figure["deviation"] is None else f" ± {percent(figure['deviation'])}"
        return percent(figure["mean"]) + spread

    return [[f"{_title(metric)} %", *_columns(systems[0])]] + [
        [system["name"], *(cell(block[metric]) for block in _columns(system).values())] for system in systems
    ]


def _difference_rows(figures: Block) -> Table:
    return [
        [
            name,
            percent(figure["mean"] - figure["difference"]),
            percent(figure["mean"]),
            percent(figure["difference"], "+"),
            percent_range(figure["difference_interval"], "+"),
            "n/a" if figure["p_value"] is None else f"{figure['p_value']:.3f}",
        ]
        for name, figure in figures.items()
        if figure["difference"] is not None
    ]


def _against_baseline(system: Block, baseline: str, metric: str) -> list[str]:
    figures = {title: system["overall"][rate] for rate, title in TITLES.items()}
    figures[_title(metric)] = system["overall"][metric]
    if len(system["pairs"]) > 1:
        figures |= {f"{_title(metric)} {pair}": block[metric] for pair, block in system["pairs"].items()}
    header = ["%", "baseline", "system", "difference", "95% interval", "p"]
    sections = [
        one_line(f"{system['name']} against {baseline}: ")
        + f"{system['improved']:,} utterances improved and {system['worsened']:,} worsened",
        text_table([header, *_difference_rows(figures)]),
    ]
    for kind in ("improved", "worsened"):
        lines = []
        for row in system[f"most_{kind}"]:
            lines.append(f"  {row['id']}: {row['errors_before']:g} -> {row['errors_after']:g} errors")
            for side in ("reference", "before", "after"):
                lines.append(f"    {side:<9}  {row[side][:_EXCERPT]}{'…' * (len(row[side]) > _EXCERPT)}")
        if lines:
            sections.append("\n".join([f"Most {kind}:", *map(one_line, lines)]))
    return sections


def describe_comparison(comparison: Block) -> str:
    baseline, *others = comparison["systems"]
    sections = [text_table(_paper_table(comparison))]
    for system in others:
        sections += _against_baseline(system, baseline["name"], comparison["metric"])
    lines = _system_failure_notes(comparison) + ([interval_note(comparison["speakers"])] if others else [])
    lines += mark_notes(comparison["automatic_marks"])
    if any(len(system["files"]) > 1 for system in comparison["systems"]):
        lines.append(
            "± is the sample deviation over seeds. Intervals and p cover the test set, not new seeds."
        )
    return "\n\n".join([*sections, "\n".join([*lines, f"Normalization: {comparison['normalization']}"])])


def comparison_markdown(comparison: Block) -> str:
    failures = [f"    {note}" for note in _system_failure_notes(comparison)]  # Indented, ids stay text.
    table = markdown_table(_paper_table(comparison))
    return "\n\n".join([table, *failures, f"Normalization: `{comparison['normalization']}`"])


def comparison_latex(comparison: Block) -> str:
    comments = f"Normalization: {comparison['normalization']}", *_system_failure_notes(comparison)
    return "".join(f"% {line}\n" for line in comments) + latex_table(_paper_table(comparison))
