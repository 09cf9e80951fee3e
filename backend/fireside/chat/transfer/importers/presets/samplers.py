"""The sampler settings of presets for text completion, KoboldAI, NovelAI and chat completion."""

import json
from contextlib import suppress
from typing import Any

from fireside.chat.roleplay.fields import Document, Skip

WHOLE_CONTEXT = 2**24

# Each of our names, with theirs.
_NAMES = {
    "temperature": "temp temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "typical": "typical_p typical",
    "repetition_penalty": "rep_pen repetition_penalty",
    "repetition_range": "rep_pen_range repetition_penalty_range",
    "repetition_decay": "rep_pen_decay",
    "frequency_penalty": "freq_pen frequency_penalty repetition_penalty_frequency",
    "presence_penalty": "presence_pen presence_penalty repetition_penalty_presence",
    "dry_multiplier": "dry_multiplier",
    "dry_base": "dry_base",
    "dry_allowed_length": "dry_allowed_length",
    "dry_range": "dry_penalty_last_n",
    "dry_breakers": "dry_sequence_breakers",
    "xtc_probability": "xtc_probability",
    "xtc_threshold": "xtc_threshold",
    "mirostat_tau": "mirostat_tau",
    "mirostat_eta": "mirostat_eta mirostat_lr",
    "seed": "seed",
    "stop": "stop",
    "max_tokens": "genamt openai_max_tokens",
}
# Samplers that Fireside lacks, each with the values that turn it off besides 0 and nothing.
_LACKING: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("top_a", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size", "penalty_alpha", "skew"), ()),
    **dict.fromkeys(("dynatemp", "smoothing_factor", "nsigma", "min_length", "min_keep"), ()),
    **dict.fromkeys(("grammar", "grammar_string", "json_schema", "bad_words_ids"), ()),
    **dict.fromkeys(("tfs", "tail_free_sampling", "num_beams", "encoder_rep_pen", "guidance_scale", "n"), (1,)),
    **dict.fromkeys(("rep_pen_slope", "repetition_penalty_slope"), (1,)),
    "adaptive_target": (-0.01, -1),
    "phrase_rep_pen": (),
}
_KOBOLD_TEMPERATURE = 5  # in `sampler_order`


def is_sampler_preset(document: Document) -> bool:
    of_novelai = document.keys() & {"tail_free_sampling", "repetition_penalty_slope"}  # it leaves out what is off
    return document.keys() >= {"temp", "top_p"} or ("temperature" in document and bool(of_novelai))


def read_sampling(preset: Document, skip: Skip) -> dict[str, Any]:
    """Under the names of `Sampling`, but not yet checked."""
    values = {ours: preset[name] for ours, theirs in _NAMES.items() for name in theirs.split() if name in preset}
    for name, off in _LACKING.items():
        if preset.get(name) not in (None, "", "off", [], {}) and _number(preset[name]) not in (0, *off):
            skip(f"The sampler setting {name}, which Fireside does not have")
    for name in ("repetition_range", "dry_range"):
        if _number(values.get(name)) in (0, -1):
            values[name] = WHOLE_CONTEXT
    for name, theirs, ours in (("top_k", -1, 0), ("typical", 0, 1), ("seed", -1, None), ("xtc_threshold", 0, None)):
        if _number(values.get(name)) == theirs:
            values[name] = ours
    if isinstance(values.get("dry_breakers"), str):
        values["dry_breakers"] = _from_json(values["dry_breakers"]) if values["dry_breakers"] else None
    mirostat = _number(preset.get("mirostat_mode", preset.get("mirostat", 2)))
    if mirostat not in (1, 2):
        values["mirostat_tau"] = None
    elif mirostat == 1:
        skip("Mirostat 1, in whose place Mirostat 2 is used")
    if preset.get("do_sample") is False:
        values["temperature"] = 0
    if any(preset.get(name) is True for name in ("ban_eos_token", "ignore_eos_token", "use_default_badwordsids")):
        values["ignore_eos"] = True
    if _puts_temperature_last(preset) and _number(values.get("temperature")) not in (None, 0, 1):
        skip("The order of samplers: Fireside applies the temperature before top-k, top-p and min-p")
    return values | _bans(preset.get("banned_tokens")) | _biases(preset.get("logit_bias"), skip)


def _puts_temperature_last(preset: Document) -> bool:
    order = preset.get("sampler_order")
    return bool(preset.get("temperature_last", isinstance(order, list) and order[-1:] == [_KOBOLD_TEMPERATURE]))


def _bans(text: Any) -> dict[str, Any]:
    """A line is a list of token ids, or a phrase with or without quotes."""
    ids, phrases = [], []
    for line in filter(None, map(str.strip, text.split("\n") if isinstance(text, str) else ())):
        if isinstance(listed := _from_json(" ".join(line.split())), list):
            ids += listed
        else:
            phrases.append(line[1:-1] if len(line) > 2 and line[0] == line[-1] == '"' else line)
    return {"banned_tokens": ids or None, "banned_phrases": phrases or None}


def _biases(listed: Any, skip: Skip) -> dict[str, Any]:
    biases: dict[str, Any] = {}
    for entry in (each for each in (listed if isinstance(listed, list) else ()) if isinstance(each, dict)):
        if isinstance(ids := _from_json(str(entry.get("text"))), list):
            biases |= dict.fromkeys(map(str, ids), entry.get("value"))
        else:
            skip("Logit biases for words, since Fireside takes token ids")
    return {"logit_bias": biases or None}


def _from_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _number(value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        return float(value)
    return None
