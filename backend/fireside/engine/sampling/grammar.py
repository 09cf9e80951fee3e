"""Holds a reply to a grammar, through llguidance."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from fireside.errors import OptionError
from fireside.kernels.sampling import Mask
from fireside.text.tokenizer import Tokenizer


class Grammars:
    """Compiles grammars for one model. The first waits while the vocabulary is indexed."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary

    def compile(self, lark: str) -> "Constraint":
        limits = LLParserLimits(verbose_errors=False)
        return Constraint(LLMatcher(self._index, lark, log_level=0, limits=limits), self._vocabulary)

    @cached_property
    def _index(self) -> LLTokenizer:
        source = _TokenSource(self._tokenizer, self._vocabulary)
        return LLTokenizer(TokenizerWrapper(source), eos_token=source.end_ids)


class Constraint:
    def __init__(self, matcher: LLMatcher, vocabulary: int) -> None:
        self._matcher, self._vocabulary = matcher, vocabulary
        self._consumed: list[int] = []
        self._check()

    def allowed(self, reply: list[int]) -> Mask:
        """The tokens that may follow `reply`."""
        self._follow(reply)
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)
        self._check()
        return mask[: self._vocabulary] > 0

    def is_complete(self, reply: list[int]) -> bool:
        """Whether nothing more can follow."""
        self._follow(reply)
        return self._matcher.is_stopped()

    def _follow(self, reply: list[int]) -> None:
        """`reply` may part from what was consumed, after draft tokens or a banned phrase."""
        shared = min(len(reply), len(self._consumed))
        while reply[:shared] != self._consumed[:shared]:
            shared -= 1
        if shared < len(self._consumed):
            self._matcher.rollback(len(self._consumed) - shared)
        if shared < len(reply):
            self._matcher.consume_tokens(reply[shared:])
        self._consumed = reply
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = " ".join(self._matcher.get_error().split())[:300]
            raise OptionError(f"The reply cannot be held to this grammar or schema: {cause}. Simplify it.")


class _TokenSource:
    """A tokenizer as llguidance wants to see one."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._tokenizer = tokenizer
        texts = [tokenizer.token_bytes(token) for token in range(vocabulary)]
        self.special_token_ids = [token for token, text in enumerate(texts) if not text]
        self.tokens = [
            text or (tokenizer.spelling(token) or f"<[{token}]>").encode() for token, text in enumerate(texts)
        ]
        self.end_ids = sorted(token for token in tokenizer.end_ids if token < vocabulary) or self.special_token_ids[:1]
        if not self.end_ids:
            raise OptionError("This model has no end token, so it cannot follow a grammar. Choose another model.")
        self.eos_token_id = self.end_ids[0]

    def __call__(self, text: str) -> Sequence[int]:
        if not isinstance(text, str):
            raise TypeError("llguidance tries bytes first, and then keeps to str")
        return self._tokenizer.vocabulary.encode(text)
