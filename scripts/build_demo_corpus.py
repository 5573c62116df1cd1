"""Rebuild the bundled demo corpus: `python scripts/build_demo_corpus.py`. Needs espeak-ng.

The sentences are model-written: a frame in the matrix language around English phrases. Training, validation
and test share no frame and no voice. They do share the English phrases, as a workplace shares its terms.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path

from cs_lightning.commands import main

OUTPUT = Path(__file__).parents[1] / "cs_lightning" / "demo_corpus"
SENTENCES_PER_FRAME = {"train": 4, "val": 3, "test": 4}
VOICES = {"train": ["m1", "m3", "m7", "f2", "f4", "m5"], "val": ["m2", "f3"], "test": ["m4", "f1", "m6"]}
PHRASES = [
    "meeting room",
    "project plan",
    "coffee break",
    "customer service",
    "software update",
    "weekly report",
    "online shop",
    "job interview",
    "video call",
    "business trip",
    "credit card",
    "phone number",
]
FRAMES = {
    "deu-eng": {
        "train": [
            "Wir reden heute über {}.",
            "Ich habe eine Frage zum {}.",
            "Das neue {} ist sehr gut.",
            "Kannst du mir mit dem {} helfen?",
            "Morgen brauchen wir ein {}.",
            "Mein Chef wartet auf das {}.",
            "Sie hat keine Zeit für {}.",
            "Erst kommt {} und dann {}.",
            "Leider ist das {} noch nicht fertig.",
            "Wer kümmert sich um {} und {}?",
        ],
        "val": [
            "Heute habe ich kein {} für dich.",
            "Das {} war gestern sehr wichtig.",
            "Wir warten noch auf {} und {}.",
            "Hast du eine Idee für das {}?",
        ],
        "test": [
            "Mein Freund braucht morgen ein {}.",
            "Ich finde das {} nicht gut.",
            "Sie fragt nach {} oder {}.",
            "Ohne {} können wir nicht arbeiten.",
            "Wann reden wir über das neue {}?",
        ],
    },
    "spa-eng": {
        "train": [
            "Hoy vamos a hablar del {}.",
            "Tengo una pregunta sobre el {}.",
            "El nuevo {} es muy bueno.",
            "¿Puedes ayudarme con el {}?",
            "Mañana necesitamos un {}.",
            "Mi jefe está esperando el {}.",
            "Ella no tiene tiempo para {}.",
            "Primero viene {} y después {}.",
            "Todavía no está listo el {}.",
            "¿Quién se ocupa de {} y {}?",
        ],
        "val": [
            "Hoy no tengo un {} para ti.",
            "Ayer el {} fue muy importante.",
            "Seguimos esperando {} y {}.",
            "¿Tienes una idea para el {}?",
        ],
        "test": [
            "Mi amigo necesita un {} mañana.",
            "No me gusta nada este {}.",
            "Ella pregunta por {} o {}.",
            "Sin {} no podemos trabajar.",
            "¿Cuándo hablamos del nuevo {}?",
        ],
    },
    "rus-eng": {
        "train": [
            "Сегодня мы говорим про {}.",
            "У меня есть вопрос про {}.",
            "Наш новый {} очень хороший.",
            "Ты можешь помочь мне с {}?",
            "Завтра нам нужен {}.",
            "Мой начальник ждёт {}.",
            "У неё нет времени на {}.",
            "Сначала будет {}, а потом {}.",
            "Этот {} ещё не готов.",
            "Кто отвечает за {} и {}?",
        ],
        "val": [
            "Сегодня у меня нет {} для тебя.",
            "Вчера {} был очень важный.",
            "Мы ещё ждём {} и {}.",
            "У тебя есть идея для {}?",
        ],
        "test": [
            "Моему другу завтра нужен {}.",
            "Мне не нравится этот {}.",
            "Она спрашивает про {} или {}.",
            "Без {} мы не можем работать.",
            "Когда мы обсудим новый {}?",
        ],
    },
}


def sentences(split: str) -> list[dict[str, str]]:
    draw = random.Random(split)
    rows: list[dict[str, str]] = []
    for pair, frames in FRAMES.items():
        for frame in frames[split]:
            for first in draw.sample(PHRASES, SENTENCES_PER_FRAME[split]):
                second = draw.choice([phrase for phrase in PHRASES if phrase != first])
                text = frame.format(f"**{first}**", f"**{second}**")
                voice = VOICES[split][len(rows) % len(VOICES[split])]
                rows.append({"id": f"{split}-{len(rows):03d}", "pair": pair, "text": text, "voice": voice})
    return rows


if __name__ == "__main__":
    shutil.rmtree(OUTPUT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        for split in SENTENCES_PER_FRAME:
            text = Path(scratch, f"{split}.jsonl")
            text.write_text("".join(json.dumps(row) + "\n" for row in sentences(split)))
            options = [
                "--output",
                str(OUTPUT),
                "--manifest",
                text.name,
                "--format",
                "opus",
                "--bitrate",
                "24",
            ]
            if status := main(["synthesize", str(text), *options]):
                raise SystemExit(status)
