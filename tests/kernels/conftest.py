import pytest
import torch

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cpu.library import supported_instruction_sets

CPU_PATHS = supported_instruction_sets()
CUDA_PATHS = [pytest.param(path, marks=pytest.mark.cuda) for path in ("cuda", "cuda sm_86", "cuda sm_75")]


def _open(path):
    if path.startswith("cuda"):
        from fireside.kernels.cuda import CudaKernels

        return CudaKernels(torch.device("cuda"), architecture=path.partition(" ")[2])
    return CpuKernels(threads=3, instruction_set=path)  # an odd count shares the work out unevenly


@pytest.fixture(scope="session", params=[*CPU_PATHS, *CUDA_PATHS])
def kernels(request):
    """Each backend that can run here."""
    return _open(request.param)


@pytest.fixture(scope="session", params=CPU_PATHS)
def cpu_kernels(request):
    return _open(request.param)


@pytest.fixture(scope="session", params=CUDA_PATHS)
def cuda_kernels(request):
    return _open(request.param)


@pytest.fixture(autouse=True)
def _quiet_torch():
    """Seeded, and on one thread: the reference's tensors are small, and a busy machine stalls torch's threads."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
