"""The text that `fireside perplexity` scores and `fireside quantize` calibrates on."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from fireside.errors import OptionError
from fireside.evaluation.corpus import cut_rows, read_passages

if TYPE_CHECKING:
    from fireside.text.tokenizer import Tokenizer


class Corpus:
    def __init__(self, file: Path) -> None:
        self._rest = read_passages(file)
        self.opening = next(self._rest)  # so that a faulty file is found out before a model is fetched

    def cut(self, tokenizer: "Tokenizer", *, length: int, rows: int, vocabulary: int) -> list[list[int]]:
        """Reads on, so it can be called once. Each row begins with BOS where the model wants one."""
        start = tokenizer.encode("")
        encode = partial(tokenizer.encode, add_bos=False, control=False)
        passages = chain([self.opening], self._rest)
        token_rows = [start + row for row in cut_rows(passages, encode, length - len(start), rows)]
        if max(chain(*token_rows), default=0) >= vocabulary:
            raise OptionError("The model's tokenizer has tokens that its weights lack. Use the model's own.")
        return token_rows
