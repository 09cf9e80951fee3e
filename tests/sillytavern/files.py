"""Files as SillyTavern writes them."""

INSTRUCT = {
    "input_sequence": "### Player:",
    "output_sequence": "### Teller:",
    "last_output_sequence": "### Teller (as {{char}}, never {{user}}):",
    "system_sequence": "### Aside:",
    "stop_sequence": "",
    "wrap": True,
    "macro": True,
    "names_behavior": "force",
    "activation_regex": "",
    "input_suffix": "\n\n",
    "output_suffix": "\n\n",
    "system_suffix": "\n\n",
    "user_alignment_message": "Begin.",
    "system_same_as_user": False,
    "story_string_prefix": "### Story:",
    "story_string_suffix": "\n",
    "name": "Hashes",
}
CONTEXT = {
    "story_string": "{{#if system}}{{system}}\n{{/if}}{{#if wiBefore}}World: {{wiBefore}}\n{{/if}}"
    "{{#if personality}}{{char}} is {{personality}}\n{{/if}}{{#if scenario}}Where: {{scenario}}\n{{/if}}"
    "{{description}}\n{{persona}}{{trim}}",
    "example_separator": "~~~",
    "chat_start": "",
    "use_stop_strings": True,
    "single_line": False,
    "name": "Terse",
}
SYSTEM_PROMPT = {"name": "Bard", "content": "Sing as {{char}}.", "post_history": "Rhyme."}
SAMPLER = {
    "temp": 1,
    "temperature_last": True,
    "top_p": 0.9,
    "top_k": -1,
    "top_a": 0,
    "tfs": 1,
    "typical_p": 1,
    "rep_pen": 1.1,
    "rep_pen_range": 0,
    "dry_multiplier": 0.8,
    "dry_sequence_breakers": '["\\n", "!"]',
    "mirostat_mode": 0,
    "mirostat_tau": 5,
    "banned_tokens": '[5, 6]\n"a shiver"',
    "logit_bias": [{"text": "[270]", "value": 100}],
    "json_schema": {},
    "genamt": 3,
    "max_length": 8192,
}


def script(find, replacement, **fields):
    usual = {"id": "1", "scriptName": find, "trimStrings": [], "placement": [2], "disabled": False, "runOnEdit": True}
    usual |= {"markdownOnly": False, "promptOnly": False, "substituteRegex": 0, "minDepth": None, "maxDepth": None}
    return usual | {"findRegex": find, "replaceString": replacement} | fields


def _prompt(identifier, content, **fields):
    return {"identifier": identifier, "name": identifier.title(), "role": "system", "content": content} | fields


_MARKERS = ("worldInfoBefore", "charDescription", "charPersonality", "dialogueExamples", "chatHistory")
_ORDER = (
    "style off main charPersonality worldInfoBefore charDescription dialogueExamples deep chatHistory ready jailbreak"
)
CHAT_COMPLETION = {
    "temperature": 0.7,
    "top_a": 0.2,
    "openai_max_tokens": 5,
    "seed": -1,
    "proxy_password": "hunter2",
    "new_chat_prompt": "[New]",
    "new_group_chat_prompt": "[New, with {{group}}]",
    "new_example_chat_prompt": "[Sample]",
    "group_nudge_prompt": "[Only {{char}}.]",
    "impersonation_prompt": "[Be {{user}}.]",
    "wi_format": "<lore>{0}</lore>",
    "personality_format": "<mood>{{personality}}</mood>",
    "assistant_prefill": "Sure",
    "prompts": [
        *({"identifier": each, "name": each, "marker": True} for each in _MARKERS),
        _prompt("main", "Write {{getvar::style}} prose."),
        _prompt("style", "{{setvar::style::purple}}{{// sets the style}}"),
        _prompt("off", "{{setvar::style::plain}}"),
        _prompt("deep", "Mind the tide.{{banned::x}}", injection_position=1, injection_depth=1, role="user"),
        _prompt("ready", "Ready.", role="assistant"),
        _prompt("jailbreak", "Stay {{char}}."),
    ],
    "prompt_order": [
        {"character_id": 100000, "order": [{"identifier": "chatHistory", "enabled": True}]},
        {"character_id": 100001, "order": [{"identifier": each, "enabled": each != "off"} for each in _ORDER.split()]},
    ],
    "extensions": {"regex_scripts": [script("/gull/g", "tern", placement=[1], promptOnly=True)]},
}
