"""Regex scripts in SillyTavern's spelling, alone, in a card or in a preset."""

import re
from typing import Any

from msgspec.structs import replace

from fireside.chat.records import MAX_SCRIPTS, Script, ScriptSource, ScriptTarget
from fireside.chat.roleplay import patterns
from fireside.chat.roleplay.fields import Document, Field, Skip, ignore, read_fields
from fireside.chat.roleplay.patterns import PROBLEMS, SLASHED, Search
from fireside.chat.roleplay.regex_worker import Group

_MACROS_IN_FIND = {0: "none", 1: "raw", 2: "escaped"}
_FIELDS = {
    "name": Field("scriptName"),
    "enabled": Field("disabled", {False: True, True: False, "false": True, "true": False}),
    "find": Field("findRegex"),
    "replacement": Field("replaceString"),
    "trim": Field("trimStrings"),
    "macros_in_find": Field("substituteRegex", _MACROS_IN_FIND),
    "min_depth": Field("minDepth", {-1: None}),
    "max_depth": Field("maxDepth", {-1: None}),
}
_PLACEMENTS: dict[int, ScriptSource] = {1: "player", 2: "character", 3: "narrator", 5: "lore", 6: "reasoning"}
_TARGETS: dict[tuple[bool, bool], ScriptTarget] = {
    (True, False): "display",
    (False, True): "prompt",
    (True, True): "both",
    (False, False): "text",
}
_KNOWN = {field.paths for field in _FIELDS.values()} | {"placement", "markdownOnly", "promptOnly"}

REFERENCE = re.compile(r"\$([0-9]{1,4})|\$<([^<>]{1,100})>|\{\{match\}\}", re.IGNORECASE)


def is_script(document: Document) -> bool:
    return "findRegex" in document and ("scriptName" in document or "replaceString" in document)


def read_scripts(listed: Any, skip: Skip = ignore) -> tuple[Script, ...]:
    sources = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    if len(sources) > MAX_SCRIPTS:
        skip(f"Regex scripts after the first {MAX_SCRIPTS}")
    scripts = tuple(_read(source, skip) for source in sources[:MAX_SCRIPTS])
    if skip is not ignore:
        searches = {search_for(each.find, each, ""): each for each in scripts if each.macros_in_find == "none"}
        for search, outcome in patterns.run(searches).items():
            if outcome in PROBLEMS:
                skip(f"The regex script {searches[search].name}, since its search {PROBLEMS[outcome]}")
    return scripts


def search_for(pattern: str, script: Script, text: str) -> Search:
    """The whole match comes first, and then each group that the replacement names, in its order."""
    slashed = SLASHED.fullmatch(pattern.strip())
    source, flags = slashed.groups() if slashed else (pattern, "")
    return Search(source, flags, text, (0, *dict.fromkeys(map(group_of, REFERENCE.finditer(script.replacement)))))


def group_of(reference: re.Match[str]) -> Group:
    return reference[2] or int(reference[1] or 0)


def _read(source: Document, skip: Skip) -> Script:
    placements = source["placement"] if isinstance(source.get("placement"), list) else []
    for_display, for_prompt = (source.get(name) in (True, "true") for name in ("markdownOnly", "promptOnly"))
    sources = tuple(name for number, name in _PLACEMENTS.items() if number in placements or str(number) in placements)
    if 0 in placements:  # the old way to ask for the display
        sources, for_display, for_prompt = sources or ("player", "character", "narrator"), True, True
    rest = {name: value for name, value in source.items() if name not in _KNOWN}
    script = read_fields(source, Script, _FIELDS, skip)
    return replace(script, sources=sources, target=_TARGETS[for_display, for_prompt], source=rest)


def write_script(script: Script) -> Document:
    for_display, for_prompt = next(flags for flags, target in _TARGETS.items() if target == script.target)
    return (
        {"runOnEdit": True}
        | script.source
        | {
            "scriptName": script.name,
            "findRegex": script.find,
            "replaceString": script.replacement,
            "trimStrings": list(script.trim),
            "placement": [number for number, name in _PLACEMENTS.items() if name in script.sources],
            "disabled": not script.enabled,
            "markdownOnly": for_display,
            "promptOnly": for_prompt,
            "substituteRegex": list(_MACROS_IN_FIND.values()).index(script.macros_in_find),
            "minDepth": script.min_depth,
            "maxDepth": script.max_depth,
        }
    )
