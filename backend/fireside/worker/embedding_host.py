"""The child process that holds the embedding model."""

import torch

from fireside.cores import usable_cores
from fireside.loader.embedding_model import EmbeddingModel, fetch_embedding_model
from fireside.progress import OnProgress
from fireside.worker import on_demand
from fireside.worker.protocol import Embed, Embedded


def _load(name: str, on_progress: OnProgress) -> on_demand.Answerer:
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    model = EmbeddingModel(fetch_embedding_model(name, on_progress))

    def embed(command: Embed) -> Embedded:
        vectors, tokens = model.embed(command.texts, command.role)
        return Embedded([vector.tobytes() for vector in vectors.numpy()], tokens)

    return embed


if __name__ == "__main__":
    on_demand.serve(_load)
