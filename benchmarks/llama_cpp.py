"""Runs llama.cpp's own benchmarks. Their figures, in tokens a second, leave out sampling."""

import json
import os
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import click


def output_of(*command, **environment):
    words = [str(word) for word in command]
    result = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise click.ClickException(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


@dataclass(frozen=True)
class LlamaCpp:
    binaries: Path  # the folder with llama-bench and llama-batched-bench
    file: Path
    flags: tuple = ()  # that both programs take, such as -t, -fa and -ngl
    repeats: int = 3

    def generate(self, tokens, depth=0):
        return self._bench("-p", 0, "-n", tokens, "-d", depth)

    def prompt(self, tokens):
        return self._bench("-p", tokens, "-n", 0)

    def together(self, tokens, conversations):
        """In total. A second test follows, because the program may exit before its last line is printed."""
        sizes = ["-c", conversations * (tokens + 256), "-npp", 8, "-ntg", tokens, "-npl", f"{conversations},1"]
        text = self._run("llama-batched-bench", *sizes, "--output-format", "jsonl")
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]["speed_tg"]

    def _bench(self, *sizes):
        (test,) = json.loads(self._run("llama-bench", *sizes, "-r", self.repeats, "-o", "json"))
        return statistics.median(test["samples_ts"])

    def _run(self, program, *arguments):
        return output_of(self.binaries / program, "-m", self.file, *self.flags, *arguments)
