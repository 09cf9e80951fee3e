"""The job behind `logits`: prefills tokens from cold, keeps every row's logits and leaves nothing cached."""

import secrets
from concurrent.futures import Future

import numpy as np

from fireside.engine.job import Job, Outputs
from fireside.engine.limits import check_tokens
from fireside.engine.sampling.noise import Floats
from fireside.engine.scheduler import Work
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo


class Scoring(Job):
    def __init__(self, tokens: list[int], info: ModelInfo, adapter: str | None) -> None:
        check_tokens(tokens, info.context, info)
        unshared = secrets.token_hex()  # cached rows would give no logits
        super().__init__(
            tokens=tokens, limit=len(tokens), cache_salt=unshared, keeps_pages=False, wants_all_logits=True
        )
        self.adapter = info.adapter_index(adapter)
        self.result = Future[Floats]()
        self._logits = np.empty((len(tokens), info.vocabulary), np.float32)

    def update(self, work: Work[Job], outputs: Outputs) -> None:
        self._logits[work.start : work.start + work.rows] = outputs
        if work.start + work.rows == self.limit:
            self.done = True
            self.result.set_result(self._logits)

    def fail(self, message: str) -> None:
        self.done = True
        self.result.set_exception(FiresideError(message))
