"""Fill-in-the-middle prompts, which code models are trained on."""

from fireside.text.escaping import Escaper, replace_surrogates
from fireside.text.prompt import RenderedPrompt
from fireside.text.tokenizer import Tokenizer

# Those before the prefix, before the suffix and before the middle.
_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # Granite
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek Coder
)
# After the middle, a model may go on to another file rather than write its end token.
_ENDS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<fim_pad>", "<reponame>")


def infill_prompt(tokenizer: Tokenizer, prefix: str, suffix: str) -> RenderedPrompt | None:
    """None if the model has no such markers. The texts stay text, though a source file may well spell one."""
    added = tokenizer.vocabulary.added
    if not (markers := next((each for each in _MARKERS if set(each) <= added.keys()), None)):
        return None
    stop = tuple(end for end in (*markers, *_ENDS) if end in added)
    escape = Escaper({*stop, *(token.content for token in added.values() if token.special)})
    first, second, third = ([added[marker].id] for marker in markers)
    parts = first, escape(replace_surrogates(prefix)), second, escape(replace_surrogates(suffix)), third
    return RenderedPrompt(tokenizer.encode_parts(parts), stop)
