"""The kernels for CPUs: a thin binding to the C++ library in csrc/cpu."""

from fireside.kernels.cpu.backend import CpuKernels

__all__ = ["CpuKernels"]
