"""RTF, which names its own code pages."""

from striprtf.striprtf import rtf_to_text


def read(name: str, data: bytes) -> str:
    source = data[data.index(b"{") :].decode("cp1252", "replace")
    return str(rtf_to_text(source, errors="replace"))
