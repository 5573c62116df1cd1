"""Speech that the model already handles, mixed into training so that it is not forgotten."""

from collections.abc import Callable, Sequence

import numpy as np

from cs_lightning.corpora.holdout import hold_out
from cs_lightning.corpora.overlap import Recordings
from cs_lightning.corpora.splitting import stable_hash
from cs_lightning.errors import UserError
from cs_lightning.text.normalize import characters
from cs_lightning.utterance import Utterance

HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 50
FEWEST = 4


class Replay:
    """The measured replay utterances, of which `held_out` measure forgetting and `train` are mixed in."""

    def __init__(self, utterances: Sequence[Utterance], recordings: Recordings) -> None:
        if len(utterances) < FEWEST:
            raise UserError(
                f"replay: {len(utterances)} utterances are of a length that the model accepts; give at least "
                f'{FEWEST}, and cut long recordings with "start" and "end".'
            )
        size = min(max(round(HELD_OUT_SHARE * len(utterances)), 1), MOST_HELD_OUT)
        # Rows without a text are not all one sentence.
        named = [u._replace(reference=u.reference or str(stable_hash(u.id))) for u in utterances]
        by_id = {utterance.id: utterance for utterance in utterances}
        sides = hold_out(named, size, MOST_HELD_OUT, recordings)
        self.train, self.held_out = ([by_id[utterance.id] for utterance in side] for side in sides)

    def fill_texts(self, transcribe: Callable[[Sequence[Utterance]], dict[str, str]], seconds: float) -> None:
        """Give rows without a text the one that `transcribe` finds for their id, or else leave them out.

        Of those that train, it is asked for about that many `seconds` at most.
        """
        bare = sorted((u for u in self.train if not u.reference), key=lambda u: stable_hash(u.id))
        enough = np.searchsorted(np.cumsum([u.seconds or 0.0 for u in bare]), seconds) + 1
        if missing := [*bare[:enough], *(u for u in self.held_out if not u.reference)]:
            texts = {name: text for name, text in transcribe(missing).items() if characters(text)}
            self.train, self.held_out = (
                [u._replace(reference=text) for u in side if (text := u.reference or texts.get(u.id))]
                for side in (self.train, self.held_out)
            )
            if not self.train or not self.held_out:
                raise UserError("replay: the model gives no text for it; give speech that it can transcribe.")


class ReplayOrder:
    """Deals out `seconds` of replay a batch, on average. A batch's share depends on its number alone."""

    def __init__(self, utterances: Sequence[Utterance], seconds: float, seed: int) -> None:
        order = np.random.RandomState([seed % 2**32]).permutation(len(utterances))
        self._utterances, self._seconds = [utterances[index] for index in order], seconds
        self._ends = np.cumsum([utterance.seconds or 0.0 for utterance in self._utterances])

    def _dealt(self, batches: int) -> int:
        rounds, rest = divmod(batches * self._seconds, self._ends[-1])
        return int(rounds) * len(self._ends) + int(np.searchsorted(self._ends, rest, "right"))

    def __call__(self, batch: int) -> list[Utterance]:
        places = range(self._dealt(batch), self._dealt(batch + 1))
        return [self._utterances[place % len(self._utterances)] for place in places]
