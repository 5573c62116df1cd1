"""Ours, through `Transcriber` with its default batch size."""

from benchmarks.sides.job import JOB, Stopwatch
from cs_lightning import Transcriber
from cs_lightning.corpora import read_utterances
from cs_lightning.rollout.encoder_cache import EncoderCache
from cs_lightning.rollout.generation import TokenGenerator

watch = Stopwatch()
watch.watch(EncoderCache, "__call__", "encoder")
watch.watch(TokenGenerator, "__call__", "decoder")
transcriber = Transcriber(
    JOB["model"], JOB["device"], max_new_tokens=JOB["max_new_tokens"], redecode_loops=False
)
watch.lap()
for _ in range(JOB["repeats"] + 1):
    texts = [transcript.raw for transcript in transcriber.transcribe(read_utterances(JOB["manifest"]))]
    watch.lap()
watch.report(texts=texts)
