"""The kernels for NVIDIA GPUs: the sources in csrc/cuda, compiled on first use and launched through the driver."""

from fireside.kernels.cuda.backend import CudaKernels

__all__ = ["CudaKernels"]
