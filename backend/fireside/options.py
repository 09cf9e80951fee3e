"""The choices made when a model is loaded. The library, the command line and the page share them."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NO_ADAPTER = "none"

Count = Annotated[int, Meta(ge=1, le=2**24)]
Factor = Annotated[float, Meta(gt=0, le=1e12)]
Gigabytes = Annotated[float, Meta(ge=0, le=1e6)]


class ModelOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each field is a keyword of `fireside.load` and a flag; its description is the flag's help."""

    device: Annotated[
        str, Meta(max_length=1024, description="auto, cpu, cuda, or GPUs to share the layers: cuda:0,cuda:2.")
    ] = "auto"
    gpu_split: Annotated[
        tuple[Gigabytes, ...],
        Meta(max_length=64, description="The most GB to take on each GPU: 20,7,7. Default: as few GPUs as will do."),
    ] = ()
    tensor_parallel: Annotated[
        int, Meta(ge=1, le=64, description="Processes that share every layer, each on a GPU or on some cores.")
    ] = 1
    bits: Annotated[
        Literal["auto", 4, 8, 16],
        Meta(description="Width for unquantised checkpoints. auto is 8 under 1B parameters and 4 above."),
    ] = "auto"
    context: Annotated[
        Count | None, Meta(description="Tokens in one conversation. Default: the model's own, if that fits.")
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        Meta(description="CPU threads of each rank. Default: one for each core."),
    ] = None
    kernels: Annotated[
        Literal["auto", "reference"], Meta(description="reference runs plain PyTorch in float32, slowly.")
    ] = "auto"
    prompt_format: Annotated[
        str | None, Meta(description="A built-in chat format to use in place of the model's template.")
    ] = None
    prefill_chunk: Annotated[
        Count | None, Meta(description="Prompt tokens read in one step. Default: chosen for the device.")
    ] = None
    cache_bits: Annotated[Literal[8, 16], Meta(description="Width of cached keys and values.")] = 16
    cache_tokens: Annotated[
        Count | None, Meta(description="Tokens cached on the device in all. Default: from its free memory.")
    ] = None
    host_cache_gb: Annotated[
        Gigabytes | None, Meta(description="Host memory for pages that leave the device. Default: 8, or 1 on a CPU.")
    ] = None
    disk_cache_gb: Annotated[
        Gigabytes | None, Meta(description="Disk for cached pages in the data folder. Default: 20; 0 keeps none.")
    ] = None
    speculate: Annotated[
        bool, Meta(description="Check several draft tokens in a step, where that pays. Replies are the same.")
    ] = True
    draft: Annotated[
        str | None, Meta(description="A small model with the same vocabulary, or a Gemma assistant, to draft tokens.")
    ] = None
    vision: Annotated[bool, Meta(description="Load the vision tower of a model that has one, so it sees pictures.")] = (
        True
    )
    lora: Annotated[
        tuple[str, ...],
        Meta(
            max_length=64,
            description="A PEFT adapter, as FOLDER or NAME=FOLDER. The first is the default.",
        ),
    ] = ()
    mix_layers: Annotated[
        str | None, Meta(description="Take layers, from 0, from another model of the same shape: 1,6-7:OTHER_MODEL.")
    ] = None
    compress_pos_emb: Annotated[Factor | None, Meta(description="Divide RoPE positions by this.")] = None
    rope_alpha: Annotated[Factor | None, Meta(description="Stretch the RoPE base by this NTK factor.")] = None
    rope_theta: Annotated[Factor | None, Meta(description="Replace the RoPE base.")] = None
    ray: Annotated[
        str | None, Meta(description="Run on the Ray cluster whose head is at HOST:PORT, or auto for this machine's.")
    ] = None
    replicas: Annotated[int, Meta(ge=1, le=64, description="Copies of the model on the --ray cluster.")] = 1

    @property
    def draft_in_use(self) -> str | None:
        return self.draft if self.speculate else None
