"""The size of one sequence's recurrent state in one layer, on every backend. No torch here, as in `paging`."""


def delta_net_floats(value_heads: int, key_size: int, value_size: int, taps: int) -> int:
    """Each value head has its matrix, and the last inputs of its query, key and value.

    Heads that share a key head each keep a copy of its inputs, so that every head can update its state in place alone.
    """
    return value_heads * (key_size * value_size + (taps - 1) * (2 * key_size + value_size))


def short_conv_floats(width: int, taps: int) -> int:
    return (taps - 1) * width
