"""`gated_delta_net` and `short_conv` of every backend against the reference."""

from dataclasses import replace

import pytest
import torch

from fireside.errors import ModelError
from fireside.kernels.interface import ShortConv
from tests.kernels.cases import REFERENCE, Recurrence, Rows, activations, assert_close, make_delta_net, rounding

MIXERS = {
    "Qwen3.5": lambda: make_delta_net(2, 4, 128, 128),
    "tiled heads": lambda: make_delta_net(2, 6, 64, 48, tiled_heads=True),
    "small": lambda: make_delta_net(3, 3, 16, 16, taps=2),
    "uneven": lambda: make_delta_net(1, 3, 48, 112, taps=3),
    "LFM2": lambda: ShortConv(torch.randn(3, 512)),
    "odd convolution": lambda: ShortConv(torch.randn(4, 301), torch.randn(301)),
}

STEPS = [
    [Rows(2, 1, -1, {0: 2})],  # a first token
    [Rows(0, 70, -1, {69: 0}), Rows(2, 30, 2, {29: 2})],  # two prompts
    [Rows(2, 1, 2, {0: 2}), Rows(0, 1, 0, {0: 0})],  # decoding in place
    [Rows(0, 1, 0, {0: 0}), Rows(1, 150, -1, {0: 3, 31: 4, 32: 5, 100: 6, 149: 1}), Rows(2, 2, 2, {1: 2})],  # snapshots
    [Rows(0, 3, 3, {}), Rows(1, 1, 4, {}), Rows(2, 20, 5, {}), Rows(3, 64, 6, {}), Rows(4, 2, 1, {})],  # restored
    [Rows(0, 4, 0, {0: 0, 1: 3, 2: 4, 3: 5}), Rows(2, 2, 2, {0: 6, 1: 2})],  # drafts, each with its own state
    [Rows(0, 1, 4, {0: 0}), Rows(2, 1, 6, {0: 2})],  # of which some were refused
    [Rows(0, 11, 0, {0: 4, 4: 5, 5: 6, 10: 0}), Rows(2, 10, 2, {9: 2})],  # more than are read at once
    [Rows(0, 33, 0, {1: 0, 32: 3}), Rows(1, 17, 1, {16: 1}), Rows(2, 1, 2, {})],  # the entry read is written early
    [Rows(0, 1, 0, {}), Rows(1, 1, 1, {}), Rows(2, 1, 3, {}), Rows(3, 1, 5, {})],
]


class Twins:
    """A backend and the reference, each with a state, taking the same steps."""

    def __init__(self, kernels, mixer):
        self.tested, self.reference = Recurrence(kernels, mixer), Recurrence(REFERENCE, mixer)

    def step(self, sequences, run=None, shape=lambda x: x):
        rows = sum(each.length for each in sequences)
        x, same = activations(self.tested.kernels, shape(torch.randn(rows, self.tested.inputs)))
        out = (run or self.tested.run)(x, sequences)
        assert_close(out, self.reference.run(same, sequences), rounding(self.tested.kernels))


@pytest.mark.parametrize("name", MIXERS)
def test_prompts_snapshots_decoding_and_drafts(kernels, name):
    twins = Twins(kernels, MIXERS[name]())
    for sequences in STEPS:
        before = twins.tested.state.clone()
        twins.step(sequences)
        changed = (twins.tested.state.view(torch.int32) != before.view(torch.int32)).any(1).nonzero()
        assert set(changed.flatten().tolist()) == {entry for each in sequences for entry in each.writes.values()}


@pytest.mark.parametrize("name", ["Qwen3.5", "LFM2"])
def test_a_replay_finds_the_sequences_in_its_tensors(kernels, name):
    twins = Twins(kernels, MIXERS[name]())
    steps = [
        [Rows(0, 4, -1, {3: 0}), Rows(1, 2, -1, {1: 1})],
        [Rows(1, 5, 1, {0: 1, 2: 2}), Rows(0, 1, 0, {0: 0})],
        [Rows(0, 1, 0, {}), Rows(1, 1, 1, {}), Rows(2, 4, 2, {})],
    ]
    batch = replace(twins.tested.batch(steps[0]), spans=None)
    x, _ = activations(kernels, torch.zeros(6, twins.tested.inputs))
    out = x.new_empty(6, twins.tested.outputs)
    replay = kernels.record(lambda: twins.tested.call(x, batch, out))

    def run(inputs, sequences):
        x.copy_(inputs)
        for name in ("slots", "state_reads", "state_writes"):
            getattr(batch, name).copy_(getattr(twins.tested.batch(sequences), name))
        replay()
        return out

    for sequences in steps:
        twins.step(sequences, run)


def test_a_token_repeated_many_times(kernels):
    """Equal keys, written in full and never forgotten, are the worst case for the chunked form's inverse."""
    net = replace(make_delta_net(1, 2, 128, 128), decay=torch.tensor([-1e-4, -1e-2]))

    def repeat(x):
        x[:, :384] = x[0, :384]
        x[:, -4:-2] = 8
        return x

    Twins(kernels, net).step([Rows(0, 200, -1, {})], shape=repeat)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_inputs_far_from_one(kernels, scale):
    net = make_delta_net(1, 2, 128, 128)
    factors = torch.ones(sum(net.widths))
    factors[128:512] = scale  # the keys and the values
    factors[256:384] = 100  # but one head's, whose size does not follow that of its keys
    Twins(kernels, net).step([Rows(0, 40, -1, {}), Rows(1, 3, -1, {})], shape=lambda x: x * factors)


def test_shapes_without_a_kernel_are_refused():
    with pytest.raises(ModelError, match="2 value heads of 256"):
        make_delta_net(1, 2, 128, 256)
    with pytest.raises(ModelError, match="width 5"):
        ShortConv(torch.zeros(5, 16))


def test_each_row_gets_the_one_before_it(kernels):
    device, batches, width = kernels.device, Recurrence(kernels, MIXERS["LFM2"]()), 300
    state, seen = torch.full((7, width), torch.nan, device=device), {-1: torch.zeros(width)}
    for sequences in STEPS:
        x = torch.randn(sum(each.length for each in sequences), width)
        out = torch.empty(len(x), 2 * width, device=device)[:, width:]
        kernels.previous_rows(x.to(device), state, batches.batch(sequences), out)
        parts = list(zip(sequences, x.split([each.length for each in sequences]), strict=True))
        assert out.cpu().equal(torch.cat([torch.cat((seen[each.read][None], own[:-1])) for each, own in parts]))
        seen |= {entry: own[row] for each, own in parts for row, entry in each.writes.items()}
