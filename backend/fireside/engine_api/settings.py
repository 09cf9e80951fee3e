"""Every sampling setting, declared once. The library, the flags, the API schema and the page's fields come from it."""

from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, inspect

DEFAULT_MAX_TOKENS = 1024  # in the library and the terminal, so that a model that rambles still returns

Group = Literal["Main", "Sampling", "Repetition", "Surprise", "Stopping", "Bans and biases"]  # in the page's order
Slider = tuple[float, float, float]  # the least and the most that are useful, and the step

Fraction = Annotated[float, Meta(ge=0, le=1)]
Tokens = Annotated[int, Meta(ge=0, le=2**24)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Phrases = tuple[Annotated[str, Meta(min_length=1, max_length=256)], ...]

_UNIT: Slider = (0, 1, 0.01)


def setting(
    group: Group | None, label: str, help: str, slider: Slider | None = None, placeholder: str = "", **limits: Any
) -> Meta:
    """A setting without a group has no field on the page. `limits` are keywords of `Meta`, such as `ge` and `le`."""
    extra = {"group": group, "slider": slider, "placeholder": placeholder}
    return Meta(title=label, description=help, extra=extra, **limits)


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    """Adjustments apply in the order of the fields, which is the order that transformers uses."""

    adapter: Annotated[
        Annotated[str, Meta(max_length=64)] | None,
        setting(None, "Adapter", "A loaded LoRA adapter by name, or none. Default: the first."),
    ] = None

    logit_bias: Annotated[
        dict[Tokens, Annotated[float, Meta(ge=-100, le=100)]],
        setting("Bans and biases", "Logit bias", "Token ids, each with a push from -100 to 100.", None, "198: -5"),
    ] = {}
    banned_tokens: Annotated[
        tuple[Tokens, ...],
        setting("Bans and biases", "Banned tokens", "Token ids that are never written.", None, "198, 1116"),
    ] = ()
    ignore_eos: Annotated[
        bool, setting("Stopping", "Ignore the end token", "The model cannot choose to stop. Set a reply length too.")
    ] = False

    repetition_penalty: Annotated[
        Annotated[float, Meta(ge=0.1, le=10)],
        setting("Repetition", "Repetition penalty", "Above 1, recent tokens become less likely.", (1, 1.5, 0.01)),
    ] = 1.0
    repetition_range: Annotated[
        Tokens, setting("Repetition", "Range", "How many recent tokens get the full repetition penalty.")
    ] = 1024
    repetition_decay: Annotated[
        Tokens, setting("Repetition", "Decay", "Over how many tokens before those the penalty fades away.")
    ] = 0
    presence_penalty: Annotated[
        Penalty,
        setting("Repetition", "Presence penalty", "Discourages any token that the reply has used.", (-2, 2, 0.05)),
    ] = 0.0
    frequency_penalty: Annotated[
        Penalty,
        setting("Repetition", "Frequency penalty", "Discourages a token more with each use.", (-2, 2, 0.05)),
    ] = 0.0

    dry_multiplier: Annotated[
        Annotated[float, Meta(ge=0, le=10)],
        setting("Repetition", "DRY strength", "Penalises repeating a passage. 0 is off, 0.8 is usual.", (0, 3, 0.05)),
    ] = 0.0
    dry_base: Annotated[
        float, setting("Repetition", "DRY base", "How fast DRY's penalty grows with the passage's length.", ge=1, le=4)
    ] = 1.75
    dry_allowed_length: Annotated[
        int, setting("Repetition", "DRY free length", "Shorter repeats cost nothing.", ge=1, le=50)
    ] = 2
    dry_range: Annotated[Tokens, setting("Repetition", "DRY range", "How many recent tokens DRY searches.")] = 2048
    dry_breakers: Annotated[
        Phrases, setting("Repetition", "DRY breakers", "No repeat counts across one of these.", max_length=64)
    ] = ("\n", ":", '"', "*")

    temperature: Annotated[
        Annotated[float, Meta(ge=0, le=10)],
        setting("Main", "Temperature", "Low is steady and high is daring. 0 takes the likeliest token.", (0, 2, 0.05)),
    ] = 0.8
    top_k: Annotated[
        Tokens, setting("Sampling", "Top-k", "Keeps only this many of the likeliest tokens. 0 keeps all.")
    ] = 0
    top_p: Annotated[
        Fraction, setting("Sampling", "Top-p", "Keeps the likeliest tokens that add up to this. 1 keeps all.", _UNIT)
    ] = 0.95
    min_p: Annotated[
        Fraction, setting("Sampling", "Min-p", "Drops tokens below this share of the likeliest. 0 keeps all.", _UNIT)
    ] = 0.0
    typical: Annotated[
        Fraction, setting("Sampling", "Typical", "Keeps tokens of about the expected surprise. 1 keeps all.", _UNIT)
    ] = 1.0

    mirostat_tau: Annotated[
        Annotated[float, Meta(ge=0, le=20)],
        setting(
            "Surprise",
            "Mirostat target",
            "Holds surprise at this many bits, in place of top-p and its kin. 0 is off, 5 is usual.",
            (0, 10, 0.1),
        ),
    ] = 0.0
    mirostat_eta: Annotated[Fraction, setting("Surprise", "Mirostat rate", "How fast Mirostat corrects.", _UNIT)] = 0.1

    xtc_probability: Annotated[
        Fraction, setting("Surprise", "XTC chance", "How often the most predictable tokens are left out.", _UNIT)
    ] = 0.0
    xtc_threshold: Annotated[
        Annotated[float, Meta(gt=0, le=1)],
        setting("Surprise", "XTC threshold", "To XTC, a token likelier than this is predictable.", (0.01, 1, 0.01)),
    ] = 0.1

    seed: Annotated[
        Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None,
        setting("Sampling", "Seed", "The same seed and prompt give the same reply.", None, "Random"),
    ] = None
    max_tokens: Annotated[  # None runs to an end token or a full context
        Annotated[int, Meta(ge=1, le=2**24)] | None,
        setting("Main", "Reply length", "The most tokens to write at a time. A word is one or two.", None, "Automatic"),
    ] = None
    stop: Annotated[
        Phrases, setting("Stopping", "Stop strings", "The reply ends just before any of these.", max_length=64)
    ] = ()
    banned_phrases: Annotated[
        Annotated[Phrases, Meta(max_length=1000)],
        setting("Bans and biases", "Banned phrases", "The model backs up rather than write one of these, in any case."),
    ] = ()
    token_healing: Annotated[
        bool, setting(None, "Token healing", "Lets the reply complete the prompt's last token.")
    ] = False
    logprobs: Annotated[
        Annotated[int, Meta(ge=0, le=20)] | None,
        setting(None, "Log-probabilities", "Reports each token's, and those of this many alternatives."),
    ] = None


class SettingField(msgspec.Struct, frozen=True, kw_only=True):
    """What a form needs to show and check one setting."""

    name: str
    type: Literal["number", "integer", "boolean", "phrases", "token_ids", "token_biases"]
    group: Group
    label: str
    help: str
    default: Any  # None if it may be left empty
    slider: Slider | None
    placeholder: str
    minimum: float | None = None
    exclusive_minimum: float | None = None
    maximum: float | None = None


def describe_settings() -> list[SettingField]:
    """The page's fields, in order of their groups."""
    declared, defaults, fields = inspect.type_info(Sampling), Sampling(), []
    assert isinstance(declared, inspect.StructType)
    for field in declared.fields:
        meta: Any = field.type  # an inspect.Metadata, made by `setting`
        if meta.extra["group"]:
            texts = {"label": meta.extra_json_schema["title"], "help": meta.extra_json_schema["description"]}
            facts = meta.extra | texts | _type_and_range(meta.type)
            fields.append(SettingField(name=field.name, default=getattr(defaults, field.name), **facts))
    return sorted(fields, key=lambda field: get_args(Group).index(field.group))


def _type_and_range(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.UnionType(types=(inner, inspect.NoneType())):
            return _type_and_range(inner)
        case inspect.IntType() | inspect.FloatType():
            name = "integer" if isinstance(kind, inspect.IntType) else "number"
            return {"type": name, "minimum": kind.ge, "exclusive_minimum": kind.gt, "maximum": kind.le}
        case inspect.VarTupleType(item_type=item):
            return {"type": "phrases" if isinstance(item, inspect.StrType) else "token_ids"}
    return {"type": {inspect.BoolType: "boolean", inspect.DictType: "token_biases"}[type(kind)]}
