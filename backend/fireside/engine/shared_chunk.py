"""How many rows a step may prefill while others wait for it."""

DIVISOR = 8  # of the prefill chunk, unless steps have been timed
TARGET_SECONDS = 0.055  # which leaves room below a gap of 100 ms between two tokens
UNIT_ROWS = 64


class SharedChunk:
    """On a GPU it follows the time that steps take, which grows with the model and with the position in a prompt."""

    def __init__(self, chunk: int) -> None:
        self._most = chunk
        self.rows = self._safe = max(chunk // DIVISOR, 1)

    def observe(self, prefilled_rows: int, seconds: float) -> None:
        if not prefilled_rows:
            self.rows = min(self.rows, self._safe)  # the next prompt may go on from a far later position
        elif 2 * prefilled_rows >= self.rows:  # a smaller step's time says little about a row's
            fitting = int(prefilled_rows * TARGET_SECONDS / seconds) // UNIT_ROWS * UNIT_ROWS
            self.rows = min(max(fitting, UNIT_ROWS), self._most)
