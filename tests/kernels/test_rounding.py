"""Quantising on load in the CPU library, against PyTorch."""

import pytest
import torch

from fireside.kernels.cpu.rounding import round_groups
from fireside.quantization.rtn import REACHES, round_in_torch


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bits", [4, 8])
def test_plain_rounding_is_the_same_to_the_bit(cpu_kernels, bits, dtype):
    values = (torch.randn(301, 96) * 10 ** torch.linspace(-9, 4, 301)[:, None]).to(dtype)  # some scales are subnormal
    codes, scales = round_groups(cpu_kernels.library, values, bits, [], REACHES)
    expected_codes, expected_scales = round_in_torch(values, bits, [])
    assert scales.equal(expected_scales)
    assert codes.equal(expected_codes)


def test_the_search_differs_only_where_the_order_of_a_sum_tips_a_scale(cpu_kernels):
    values, emphasis = torch.randn(301, 256).half(), [torch.rand(256) ** 4, 1 + torch.rand(256), 1 + torch.rand(301)]
    codes, scales = round_groups(cpu_kernels.library, values, 4, emphasis, REACHES)
    expected_codes, expected_scales = round_in_torch(values, 4, emphasis)
    same = scales == expected_scales
    assert same.float().mean() > 0.995
    assert codes.view(301, 8, 16)[same].equal(expected_codes.view(301, 8, 16)[same])


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
@pytest.mark.parametrize("emphasis", [[], [torch.ones(64), torch.ones(64), torch.ones(3)]], ids=["plain", "searched"])
def test_a_value_that_no_scale_can_hold_spoils_its_own(cpu_kernels, value, emphasis):
    values = torch.randn(3, 64).bfloat16()
    values[1, 40] = value
    _, scales = round_groups(cpu_kernels.library, values, 4, emphasis, REACHES)
    assert scales.isfinite().flatten().tolist() == [True, True, True, False, True, True]
