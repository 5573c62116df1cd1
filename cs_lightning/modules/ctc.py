"""A CTC loss on the encoder's states, through a head that only training uses."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence

from cs_lightning.text.normalize import words

MOST_LETTERS = 4000
PEAK_RATE = 3e-3  # It starts from nothing, unlike the model.


def _spelled(text: str) -> str:
    return " ".join(words(text))


class CTCHead(nn.Linear):
    """Over a blank and the commonest normalised letters of `texts`. It starts out sure of blanks."""

    def __init__(self, width: int, texts: Iterable[str]) -> None:
        counts = Counter(letter for text in texts for letter in _spelled(text))
        letters = sorted(letter for letter, _ in counts.most_common(MOST_LETTERS))
        super().__init__(width, len(letters) + 1)
        self.ids = {letter: index for index, letter in enumerate(letters, 1)}
        self.weight.data.zero_()
        self.bias.data.zero_()[0] = 3

    def losses(self, states: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """`(clips,)` summed losses of `(frames, width)` states. A text with too few frames has none."""
        targets = [[self.ids[letter] for letter in _spelled(text) if letter in self.ids] for text in texts]
        log_probs = self(pad_sequence(list(states))).float().log_softmax(-1)
        flat = torch.tensor([index for target in targets for index in target], dtype=torch.long)
        lengths = tuple(map(len, states)), tuple(map(len, targets))
        return ctc_loss(log_probs, flat.to(log_probs.device), *lengths, reduction="none", zero_infinity=True)  # type: ignore[arg-type]
