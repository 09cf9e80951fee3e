"""The shape of each kind of vision tower, and how it lays a picture out in a prompt. No torch here."""

import math
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta

Size = Annotated[int, Meta(ge=1, le=2**16)]
Count = Annotated[int, Meta(ge=0, le=2**16)]
Layout = list[str | int]  # the text around a picture's tokens, and the length of each run of them


class Vision(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """The fields are named as in a config's `vision_config`, as far as it has them."""

    placeholder: ClassVar[str]  # what the chat template writes for a picture
    token: ClassVar[str]  # whose embedding the tower's outputs replace

    hidden_size: Count = 0
    intermediate_size: Count = 0
    num_hidden_layers: Annotated[int, Meta(ge=0, le=256)] = 0
    num_attention_heads: Count = 0
    patch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    layer_norm_eps: Annotated[float, Meta(gt=0, le=1)] = 1e-6
    merge: Annotated[int, Meta(ge=1, le=8)]  # a token stands for a square of this many patches a side
    output_size: int  # the decoder's hidden size
    identity: str = ""  # changes when the weights do
    # Whether a run's tokens also attend to its later ones in sliding-window layers. It must then fit in one step.
    bidirectional: bool = False
    # With RoPE on three axes: how many of the pairs follow the time, the row and the column.
    mrope_section: tuple[Count, Count, Count] | None = None

    def __post_init__(self) -> None:
        if self.num_hidden_layers and (not self.num_attention_heads or self.hidden_size % self.num_attention_heads):
            raise ValueError(f"its width of {self.hidden_size} cannot be shared among {self.num_attention_heads} heads")

    @property
    def token_pixels(self) -> int:
        return self.patch_size * self.merge

    @property
    def longest_run(self) -> int:
        raise NotImplementedError

    @property
    def rough_weight_bytes(self) -> int:
        width = self.hidden_size
        layers = self.num_hidden_layers * width * (4 * width + 2 * self.intermediate_size)
        return 2 * (layers + width * self.merge**2 * self.output_size)

    @property
    def scratch_bytes(self) -> int:
        """The most that encoding holds at once, at four bytes a value."""
        patch_floats = 3 * self.intermediate_size + 8 * self.hidden_size + 9 * self.patch_size**2
        return 4 * self.longest_run * (self.merge**2 * patch_floats + 4 * self.output_size)

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of tokens in each of a picture's runs."""
        raise NotImplementedError

    def layout(self, width: int, height: int) -> Layout:
        raise NotImplementedError

    def count_tokens(self, width: int, height: int) -> int:
        """About how many, with its markers."""
        return sum(2 if isinstance(part, str) else part for part in self.layout(width, height))


class Idefics3Vision(Vision, frozen=True, kw_only=True):
    """SmolVLM's. A picture is cut into square tiles, each a run of its own, and a last run shows the whole."""

    placeholder = token = "<image>"

    image_size: Annotated[int, Meta(ge=8, le=2048)]  # of a tile
    longest_edge: Annotated[int, Meta(ge=8, le=4096)]  # to which every picture is scaled
    swapped_mlp: bool = False  # the first mmproj files call the up projection ffn_down, and the down one ffn_up

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size % self.token_pixels:
            raise ValueError(f"its tiles of {self.image_size} pixels are not whole tokens of {self.token_pixels}")

    @property
    def longest_run(self) -> int:
        return (self.image_size // self.token_pixels) ** 2

    def grid(self, width: int, height: int) -> tuple[int, int]:
        return (side := self.image_size // self.token_pixels), side

    def scaled(self, width: int, height: int) -> tuple[int, int]:
        if width < height:
            short = int(self.longest_edge * (width / height))
            return max(short + short % 2, 1), self.longest_edge
        short = int(self.longest_edge / (width / height))
        return self.longest_edge, max(short + short % 2, 1)

    def tiles(self, width: int, height: int) -> tuple[int, int]:
        """Their columns and rows."""
        width, height = self.scaled(width, height)
        long = math.ceil(max(width, height) / self.image_size)
        short = max(math.ceil(long * self.image_size * min(width, height) // max(width, height) / self.image_size), 1)
        return (short, long) if width < height else (long, short)

    def layout(self, width: int, height: int) -> Layout:
        (columns, rows), around = self.tiles(width, height), "<fake_token_around_image>"
        layout: Layout = []
        if is_split := columns * rows > 1:
            for row in range(rows):
                for column in range(columns):
                    lead = "\n" * (row > 0 and column == 0)
                    layout += [f"{lead}{around}<row_{row + 1}_col_{column + 1}>", self.longest_run]
        return [*layout, "\n\n" * is_split + f"{around}<global-img>", self.longest_run, around]


class Qwen35Vision(Vision, frozen=True, kw_only=True):
    """A picture keeps its own size, within these bounds."""

    placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
    token = "<|image_pad|>"
    shortest_run: ClassVar[int] = 64
    longest_run: ClassVar[int] = 1024  # a million pixels; the tower's time grows with the square of this

    num_position_embeddings: Size

    def grid(self, width: int, height: int) -> tuple[int, int]:
        unit = self.token_pixels
        columns, rows = round(width / unit), round(height / unit)
        if columns * rows > self.longest_run:
            scale = math.sqrt(width * height / (self.longest_run * unit**2))
            columns, rows = (max(math.floor(side / scale / unit), 1) for side in (width, height))
        elif columns * rows < self.shortest_run:
            scale = math.sqrt(self.shortest_run * unit**2 / (width * height))
            columns, rows = (math.ceil(side * scale / unit) for side in (width, height))
        return columns, rows

    def layout(self, width: int, height: int) -> Layout:
        return ["<|vision_start|>", math.prod(self.grid(width, height)), "<|vision_end|>"]


class Gemma4Vision(Vision, frozen=True, kw_only=True):
    """Every picture is scaled to about the same area. With no layers it is the 12B's, which only projects pixels."""

    placeholder = "<|image|>"
    token = "<pad>"  # which also picks the per-layer embeddings
    longest_run: ClassVar[int] = 280

    position_embedding_size: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.position_embedding_size < self.longest_run * (self.merge if self.num_hidden_layers else 1):
            raise ValueError(f"its {self.position_embedding_size} positions are too few for a long picture")

    def grid(self, width: int, height: int) -> tuple[int, int]:
        scale = math.sqrt(self.longest_run * self.token_pixels**2 / (width * height))
        columns, rows = (math.floor(scale * side / self.token_pixels) for side in (width, height))
        return min(max(columns, 1), self.longest_run), min(max(rows, 1), self.longest_run)

    def layout(self, width: int, height: int) -> Layout:
        return ["<|image>", math.prod(self.grid(width, height)), "<image|>"]


AnyVision = Idefics3Vision | Qwen35Vision | Gemma4Vision
