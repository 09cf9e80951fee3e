"""A store of models as Ollama lays it out."""

import hashlib
import json


def add_to_ollama(store, name, **layers):
    """`name` is host/namespace/model/tag, and each layer is a file or its bytes. Returns the blobs by kind."""
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    blobs, listed = {}, []
    for kind, source in layers.items():
        content = source if isinstance(source, bytes) else source.read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        blobs[kind] = store / "blobs" / f"sha256-{digest}"
        blobs[kind].write_bytes(content)
        listed.append(
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}
        )
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))
    return blobs
