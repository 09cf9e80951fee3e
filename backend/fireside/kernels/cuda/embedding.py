"""Embedding tables stay in pinned host memory: a step reads so little of one that it is not worth the GPU's."""

from functools import partial

import torch
from torch import Tensor

from fireside.kernels.cuda.driver import pinned_bytes
from fireside.kernels.cuda.packing import CudaMatrix, Layout, pack
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, TYPE_NAMES, Kernel, ceil_div, kernel, vector_width
from fireside.kernels.interface import Batch
from fireside.kernels.weights import Embedding


def place_embedding(queue: Queue, table: Embedding) -> Tensor | CudaMatrix:
    allocate = partial(pinned_bytes, queue.device.index)
    if isinstance(table, Tensor):
        return allocate(table.nbytes).view(table.dtype).view(table.shape).copy_(table)
    packed = pack(queue, table, allocate=allocate)
    torch.cuda.synchronize(queue.device)  # PyTorch does not know that kernels are writing this memory
    return packed


def embed(queue: Queue, table: Tensor | CudaMatrix, batch: Batch, out: Tensor, scale: float) -> None:
    rows, width = out.shape
    if isinstance(table, Tensor):
        vector = min(vector_width(table, 8), vector_width(out, 8))
        specialised, threads = kernel("embed", 8, TABLE_TYPE=TYPE_NAMES[table.dtype], VECTOR=vector), width // vector
    else:
        specialised, threads = plan_embedding(table.layout), 4 * table.layout.k_tiles
    stored = (table,) if isinstance(table, Tensor) else table.fields
    tokens = (batch.slots, batch.positions, batch.token_table, batch.token_table.stride(0))
    grid = (rows, ceil_div(threads, specialised.warps * LANES))
    queue.launch(specialised, grid, *stored, width, float(scale), *tokens, out, out.stride(0))


def plan_embedding(layout: Layout) -> Kernel:
    return kernel("embed_quantized", 1, LAYOUT=layout.type_name)
