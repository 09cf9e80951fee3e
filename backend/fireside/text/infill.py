"""Fill-in-the-middle prompts, which code models are trained on."""

from typing import NamedTuple

from fireside.text.escaping import Escaper, replace_surrogates
from fireside.text.tokenizer import Part, Tokenizer

# After the middle, a model may go on to another file rather than write its end token.
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>", "<file_sep>", "▁<EOT>")


class InfillFormat(NamedTuple):
    """The markers before the prefix, before the suffix and before the reply."""

    prefix: str
    suffix: str
    middle: str = ""  # with none, the suffix comes first and the reply goes on from the prefix
    lead: str = ""  # before the prefix's text

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.prefix, self.suffix, self.middle)))

    def encode(self, tokenizer: Tokenizer, prefix: str, suffix: str) -> list[int]:
        """The texts stay text, though a source file may well spell a marker."""
        added = tokenizer.vocabulary.added
        controls = (token.content for token in added.values() if token.special)
        escape = Escaper({*controls, *self.markers, *self.stop_strings(tokenizer)})
        before: list[Part] = [[added[self.prefix].id], escape(replace_surrogates(self.lead + prefix))]
        after: list[Part] = [[added[self.suffix].id], escape(replace_surrogates(suffix))]
        return tokenizer.encode_parts([*before, *after, [added[self.middle].id]] if self.middle else after + before)

    def stop_strings(self, tokenizer: Tokenizer) -> tuple[str, ...]:
        return tuple(end for end in (*self.markers, *_ENDS) if end in tokenizer.vocabulary.added)


_FORMATS = (
    InfillFormat("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen and CodeGemma
    InfillFormat("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder's, which Granite has too
    InfillFormat("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek Coder
    InfillFormat("▁<PRE>", "▁<SUF>", "▁<MID>", lead=" "),  # Code Llama
    InfillFormat("[PREFIX]", "[SUFFIX]"),  # Codestral
)


def find_infill_format(tokenizer: Tokenizer) -> InfillFormat | None:
    return next((each for each in _FORMATS if set(each.markers) <= tokenizer.vocabulary.added.keys()), None)
