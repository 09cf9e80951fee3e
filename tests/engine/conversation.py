"""A conversation of random token ids, laid out as a chat template would."""

import copy
import random
from itertools import accumulate

from tests.engine.harness import ask

HEADER, FOOTER = [3, 4, 5], [6, 7]


class Conversation:
    def __init__(self, seed, vocabulary=259):
        self.owner, self.messages = f"conversation {seed}", []
        self.instruction = []  # follows the history in the prompt, as a speaker's does in a scene
        self._draw, self._vocabulary = random.Random(seed), vocabulary

    def words(self, count):
        return self._draw.choices(range(8, self._vocabulary), k=count)

    def say(self, count):
        self.messages.append(self.words(count))
        return self

    def fill(self, tokens, length):
        while len(self.prompt) < tokens:
            self.say(length())
        return self

    def drop(self, count):
        del self.messages[len(self.messages) - count :]
        return self

    def copy(self):
        twin = copy.copy(self)
        twin.messages = self.messages.copy()
        return twin

    @property
    def boundaries(self):
        return tuple(accumulate(len(HEADER + message + FOOTER) for message in self.messages))

    @property
    def prompt(self):
        return [token for message in self.messages for token in HEADER + message + FOOTER] + self.instruction + HEADER

    def request(self):
        return {"prompt": self.prompt, "restore_points": self.boundaries, "owner": self.owner}

    def reply(self, engine, **settings):
        answer = ask(engine, **self.request() | {"seed": self._draw.randrange(2**31)} | settings)
        self.messages.append(answer.tokens)
        return answer
