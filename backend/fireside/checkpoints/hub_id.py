"""How a model on Hugging Face is named: `owner/name@revision:variant`, or the address of one of its pages."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from fireside.checkpoints.files import INDEX, choose_weights, first_shards, shards_of
from fireside.errors import ModelError

MAIN = "main"
USUAL_VARIANT = "Q4_K_M"  # of a repository that holds many, as in llama.cpp and Ollama

_SITE = r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/"
_ID = re.compile(rf"(?:{_SITE})?(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*(?:/\w[\w.-]*)*))?(?::(.+))?", re.ASCII)
_WEIGHTS = (".gguf", ".safetensors")


class HubId(NamedTuple):
    repo: str
    revision: str = MAIN  # a branch, a tag or a commit
    variant: str | None = None  # a file, a folder, or the end of a file's name

    def __str__(self) -> str:
        return self.repo + f"@{self.revision}" * (self.revision != MAIN) + f":{self.variant}" * bool(self.variant)

    def choose(self, names: Collection[str]) -> str:
        """Among the files of its repository, the one that holds, lists or begins the weights."""
        if self.variant == INDEX and INDEX in names:
            return INDEX
        models = first_shards(names, ".gguf") + first_shards(names, ".safetensors")
        if self.variant is None:
            try:
                return choose_weights([name for name in names if "/" not in name or name.endswith(".gguf")], self.repo)
            except ModelError:
                if len(models) < 2:
                    raise
        matches = _matching(models, self.variant or USUAL_VARIANT)
        if len(matches) == 1:
            return matches[0]
        found = f"has {'several files' if matches else 'no file'} for {self.variant!r}"
        raise ModelError(
            f"{self.repo} {found if self.variant else 'holds several models'}. "
            f"Write {self.repo}:NAME, with the end of one of these: {', '.join(models)}."
        )


def parse_hub_id(text: str) -> HubId | None:
    if match := _ID.fullmatch(text):
        return None if match[1].endswith(_WEIGHTS) else HubId(match[1], match[2] or MAIN, match[3])
    if not re.match(f"{_SITE}|hf://", text):
        return None
    from huggingface_hub.utils import parse_hf_uri  # type: ignore[attr-defined]  # slow to import

    try:
        uri = parse_hf_uri(text)
    except ValueError:
        uri = None
    if not uri or uri.type != "model":
        raise ModelError(f"{text} is not a model's page on Hugging Face. Give the address of a model or of its file.")
    path = parse_qs(urlsplit(text).query).get("show_file_info", [uri.path_in_repo])[0]
    # A page of the configuration, the README or one shard of many stands for the whole repository.
    is_part = PurePosixPath(path).suffix in (".json", ".md") or re.search(r"-of-\d+\.safetensors$", path)
    return parse_hub_id(str(HubId(uri.id, uri.revision or MAIN, None if is_part else path)))


def _matching(models: list[str], variant: str) -> list[str]:
    if (first := shards_of(variant)[0]) in models:
        return [first]
    # Q4_K must not pick Q4_K_M, nor F16 pick BF16.
    ending = re.compile(rf"(^|[-._/]){re.escape(variant)}((-\d+-of-\d+)?\.\w+)?$", re.IGNORECASE)
    matches = [name for name in models if ending.search(name) or name.startswith(f"{variant}/")]
    return [name for name in matches if f"ud-{variant}".lower() not in name.lower()] or matches  # Unsloth has both
