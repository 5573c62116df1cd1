"""Which language a model is told for each pair."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from cs_lightning.errors import UserError
from cs_lightning.families.languages import own_code, stand_in
from cs_lightning.families.settings import update_json
from cs_lightning.text.pairs import Pair, language_name, parse_language

log = logging.getLogger(__name__)

_OPTION = "--model.language (--language in transcribe)"


class LanguageChoice:
    """The part of `Family` that picks languages.

    Attributes:
        languages: The model's own codes of the languages that it can be told; none if it is told none.
        replayed_pairs: These keep their own language where one is chosen for all the others.
    """

    languages: tuple[str, ...] = ()
    replayed_pairs: Collection[Pair] = ()
    _chosen_language: str | None = None

    def use_language(self, code: str | None, trained: Mapping[Pair, str] | None = None) -> None:
        """After `load`: prompt every pair in the language of this ISO code or tag.

        None goes by the pair, but keeps the languages that pairs were `trained` with.
        """
        self._trained_languages, self._pair_languages = trained or {}, dict[Pair, str]()
        if code is None or code in self.languages:
            self._chosen_language = code
        elif not self.languages:
            raise UserError(f'{type(self).__name__} is not told a language; leave out the language "{code}".')
        elif own := own_code(parse_language(code), self.languages):
            self._chosen_language = own
        else:
            raise UserError(
                f'this model lacks the language "{code}"; use one of {", ".join(sorted(self.languages))}.'
            )

    def language(self, pair: Pair) -> str | None:
        """The model's own code for the language that it is told: the matrix language or its macrolanguage."""
        if (self._chosen_language and pair not in self.replayed_pairs) or not self.languages:
            return self._chosen_language
        if pair not in self._pair_languages:
            own, trained = own_code(pair.matrix, self.languages), self._trained_languages.get(pair)
            if (code := trained or own or self.stand_in(pair)) is None:
                model = type(self).__name__
                raise UserError(
                    f"{model} knows neither language of {pair}; choose a similar one with {_OPTION}."
                )
            if code != own:
                reason = "as in its training" if own else f"as it lacks {pair.names[0]}"
                told = f"{language_name(code)} ({code})"
                log.warning(
                    "%s: %s is told %s, %s; %s sets it.", pair, type(self).__name__, told, reason, _OPTION
                )
            self._pair_languages[pair] = code
        return self._pair_languages[pair]

    def stand_in(self, pair: Pair) -> str | None:
        """The language to use where the model lacks the matrix language."""
        return stand_in(pair, self.languages)

    def pin_language(self, folder: Path, pair: Pair) -> None:
        """After `save`: write the pair's language into the folder's generation config."""
        if language := self.language(pair):
            update_json(folder / "generation_config.json", {"language": language})
