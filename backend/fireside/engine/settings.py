"""How one reply is sampled and when it ends. The library, the page and the store share this type."""

from typing import Annotated

import msgspec
from msgspec import Meta

DEFAULT_MAX_TOKENS = 1024  # in the library and the terminal, so that a model that rambles still returns

Fraction = Annotated[float, Meta(ge=0, le=1)]
Tokens = Annotated[int, Meta(ge=0, le=2**24)]
Phrase = Annotated[str, Meta(min_length=1, max_length=256)]


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    """Adjustments apply in the order of the fields, which is the order that transformers uses."""

    # One of those loaded with `lora`, or "none". None is the first.
    adapter: Annotated[str, Meta(max_length=64)] | None = None

    logit_bias: dict[Tokens, Annotated[float, Meta(ge=-100, le=100)]] = {}
    banned_tokens: tuple[Tokens, ...] = ()
    ignore_eos: bool = False  # bans the end tokens

    # Full strength for the last `range` tokens, then fading to nothing over `decay` more.
    repetition_penalty: Annotated[float, Meta(ge=0.1, le=10)] = 1.0
    repetition_range: Tokens = 1024
    repetition_decay: Tokens = 0
    # As in the OpenAI API, these two count the reply's own tokens only.
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    # DRY: a token that would lengthen a repeat loses multiplier * base ** (its length - allowed_length).
    dry_multiplier: Annotated[float, Meta(ge=0, le=10)] = 0.0
    dry_base: Annotated[float, Meta(ge=1, le=4)] = 1.75
    dry_allowed_length: Annotated[int, Meta(ge=1, le=50)] = 2
    dry_range: Tokens = 2048
    dry_breakers: Annotated[tuple[Phrase, ...], Meta(max_length=64)] = ("\n", ":", '"', "*")  # no repeat spans these

    temperature: Annotated[float, Meta(ge=0, le=10)] = 0.8  # 0 takes the likeliest token
    top_k: Tokens = 0  # 0 keeps all
    top_p: Fraction = 0.95
    min_p: Fraction = 0.0
    typical: Fraction = 1.0  # 0 and 1 both keep all
    mirostat_tau: Annotated[float, Meta(ge=0, le=20)] = 0.0  # above 0, Mirostat 2 replaces the four above
    mirostat_eta: Fraction = 0.1
    # XTC: this often, of the tokens above the threshold only the least likely stays.
    xtc_probability: Fraction = 0.0
    xtc_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.1
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None

    max_tokens: Annotated[int, Meta(ge=1, le=2**24)] | None = None  # None runs to an end token or a full context
    stop: Annotated[tuple[Phrase, ...], Meta(max_length=64)] = ()
    banned_phrases: Annotated[tuple[Phrase, ...], Meta(max_length=1000)] = ()  # in any case, also inside words
    token_healing: bool = False  # lets the first token replace the prompt's last, if it spells more of it
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None  # alternatives to report for each token
