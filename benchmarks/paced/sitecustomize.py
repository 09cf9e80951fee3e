"""With this folder on PYTHONPATH, the engine process poses as a GPU's: it says so, and sleeps between tokens."""

import os
import sys
import time

if sys.orig_argv[-1] == "fireside.worker":
    from msgspec.structs import replace

    from fireside.engine.engine import Engine
    from fireside.engine_api.messages import TokenDelta

    SECONDS_A_TOKEN = 1 / float(os.environ["PACED_TOKENS_A_SECOND"])
    submit = Engine.submit

    def submit_paced(engine, request, emit):
        due = None

        def emit_when_due(event):
            nonlocal due
            if isinstance(event, TokenDelta):
                due = (due or time.monotonic()) + len(event.token_ids) * SECONDS_A_TOKEN
                time.sleep(max(0, due - time.monotonic()))
            emit(event)

        submit(engine, request, emit_when_due)

    def open_as_a_gpu(engine, *arguments, open_engine=Engine.__init__):
        open_engine(engine, *arguments)
        engine.info = replace(engine.info, devices=("cuda:0",))

    Engine.submit, Engine.__init__ = submit_paced, open_as_a_gpu
