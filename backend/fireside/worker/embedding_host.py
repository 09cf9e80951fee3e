"""The child process that holds the embedding model. It exits when its input closes."""

import os
import sys
from contextlib import suppress

import torch

from fireside.errors import FiresideError
from fireside.kernels.cpu.cores import usable_cores
from fireside.loader.embedding_model import EmbeddingModel, fetch_embedding_model
from fireside.progress import Progress
from fireside.worker import protocol


def main() -> None:
    output = protocol.take_stdout()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    model = None

    def report(message: protocol.Report) -> None:
        protocol.write_frame(output, protocol.frame_of([message]))

    def on_progress(progress: Progress) -> None:
        report(protocol.Progressed(progress))

    for command in protocol.read_commands(sys.stdin.buffer):
        assert isinstance(command, protocol.Embed)
        try:
            model = model or EmbeddingModel(fetch_embedding_model(command.model, on_progress))
            vectors, tokens = model.embed(command.texts, command.role)
            report(protocol.Embedded([vector.tobytes() for vector in vectors.numpy()], tokens))
        except FiresideError as error:
            report(protocol.TooLong(str(error)) if model else protocol.Refused(str(error)))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
    os._exit(0)
