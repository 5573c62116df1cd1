"""How a model is prompted and its output bounded. Checkpoints and exports store this."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from cs_lightning.errors import UserError
from cs_lightning.families import Family
from cs_lightning.instructions import Instructions, Request
from cs_lightning.support.configurable import init_args
from cs_lightning.support.plugins import load_plugin
from cs_lightning.text.pairs import Pair, language_tag

logger = logging.getLogger(__name__)

MAX_NEW_TOKENS = 512  # The default. A lower limit is the user's wish to cut; this one never cuts speech.
_FIRST_RELEASE_SPELLINGS = {"jv": "jw", "nb": "no", "fil": "tl", "yue": "zh"}


class DecodingOptions(msgspec.Struct, frozen=True):
    """New fields need defaults, so that older files still open. Class names in it are never imported.

    Attributes:
        family: The name of a plugin's class, if there was one, and `family_arguments` what it was made with.
        languages: For each pair of the model's training, the language that it was told, if it is told one.
        language: The language that was set for all pairs, if one was.
        instructions: The name of a plugin's class, if `template` does not give its prompts. `requests` then
            holds each pair's, as (pair, instruction, draft).
        reuse_padding, redecode_loops: As in `SpeechModule`.
    """

    template: str = Instructions().template
    tagged: bool = False
    max_new_tokens: int = MAX_NEW_TOKENS
    max_seconds: float = 30.0
    max_tokens_per_second: float | None = None
    family: str | None = None
    family_arguments: dict[str, Any] = {}
    languages: dict[str, str | None] | None = None
    language: str | None = None
    instructions: str | None = None
    requests: dict[str, tuple[str, str, str | None]] = {}
    reuse_padding: bool = False
    redecode_loops: bool = False

    def family_plugin(self, given: Family | str | None) -> Family | None:
        """The plugin that a user gave, or named; it then gets the stored arguments."""
        if given is None and self.family:
            raise UserError(f"this model needs the family plugin {self.family}; name it with --family.")
        plugin = load_plugin(given, Family, self.family_arguments) if isinstance(given, str) else given
        if self.family and self.family not in [kind.__name__ for kind in type(plugin).__mro__]:
            logger.warning("This model's family plugin was %s, not %s.", self.family, type(plugin).__name__)
        return plugin

    def after(self, trained: "DecodingOptions") -> "DecodingOptions":
        """These options for a model that keeps the languages, and the limit, that its training needed."""
        rate = self.max_tokens_per_second
        return replace(
            self,
            max_tokens_per_second=rate if rate is None else max(rate, trained.max_tokens_per_second or 0),
            languages=trained.languages,
            language=self.language or trained.language,
        )

    def migrated(self, family: Family, pairs: Sequence[Pair]) -> "DecodingOptions":
        """The first release stored no languages. It knew no macrolanguages, and fell back on the embedded."""

        def told(pair: Pair) -> str | None:
            codes = (
                code for tag in map(language_tag, pair) for code in (tag, _FIRST_RELEASE_SPELLINGS.get(tag))
            )
            return next((code for code in codes if code in family.languages), None)

        return self if self.languages else replace(self, languages={str(pair): told(pair) for pair in pairs})

    def recording(
        self, family: Family, instructions: Instructions, pairs: Sequence[Pair], plugin: Family | None
    ) -> "DecodingOptions":
        """These options with all else that it takes to prompt `pairs` as a run does."""
        added: dict[str, Any] = {"languages": {str(pair): family.language(pair) for pair in pairs}}
        if plugin is not None:
            added |= {"family": type(plugin).__name__, "family_arguments": init_args(plugin)}
        asked = {pair: instructions.evaluation(pair) for pair in pairs}
        if any(request != StoredInstructions(self).evaluation(pair) for pair, request in asked.items()):
            added["instructions"] = type(instructions).__name__
            added["requests"] = {
                str(pair): (str(r.pair), r.instruction, r.draft) for pair, r in asked.items()
            }
        return replace(self, **added)


class StoredInstructions(Instructions):
    """The prompts that the options hold: a template's, or a plugin's for its run's pairs."""

    def __init__(self, options: DecodingOptions) -> None:
        super().__init__(options.template, tagged=options.tagged)
        self._plugin, self._requests = options.instructions, options.requests

    def evaluation(self, pair: Pair) -> Request:
        if self._plugin is None:
            return super().evaluation(pair)
        if str(pair) not in self._requests:
            raise UserError(
                f"this model's prompts came from the plugin {self._plugin}, and are stored for "
                f"{', '.join(self._requests)}; for {pair}, name the plugin with --instructions."
            )
        told, instruction, draft = self._requests[str(pair)]
        return Request(Pair.parse(told), instruction, draft)
