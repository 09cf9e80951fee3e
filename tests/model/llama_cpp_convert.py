"""Runs llama.cpp's own converter on tiny models: `python llama_cpp_convert.py SOURCE JOBS`, each job its arguments."""

import json
import sys

source, jobs = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]  # its own gguf package is newer than the published one

import convert_hf_to_gguf as converter  # noqa: E402

find_class = converter.get_model_class


def without_vocabulary(*arguments, **options):
    """It refuses a tokenizer that it does not know."""
    found = find_class(*arguments, **options)
    found.set_vocab = getattr(found, "_set_vocab_none", None)  # an mmproj file has none
    return found


converter.get_model_class = without_vocabulary
for job in json.loads(jobs):
    sys.argv[1:] = job
    converter.main()
