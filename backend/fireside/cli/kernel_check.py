"""The part of `fireside doctor` that loads PyTorch and runs a kernel on each device. It prints a line for each."""

from collections.abc import Callable
from functools import partial

from fireside.errors import FiresideError

PROBLEM = "PROBLEM: "
TOLERANCE = 0.03  # of a row's norm; the kernels round their inputs to 8 bits
ROWS = [1, 3, 40]  # a GPU has a kernel for each


def attempt(check: Callable[[], str]) -> str:
    try:
        return check()
    except Exception as error:
        cause = str(error) if isinstance(error, FiresideError) else f"{type(error).__name__}: {error}"
        return PROBLEM + " ".join(cause.split())


def _report(subject: str, check: Callable[[], str]) -> bool:
    print(subject, end="\t", flush=True)  # first, so that a crash is put down to the right one
    print(finding := attempt(check), flush=True)
    return not finding.startswith(PROBLEM)


def _torch() -> str:
    import torch

    built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
    return f"{torch.__version__}, built for {built_for}, GPUs seen: {torch.cuda.device_count()}"


def _multiply(device: str) -> str:
    import torch

    from fireside.kernels.select import select_kernels
    from fireside.kernels.weights import DenseWeight
    from fireside.quantization.rtn import quantize

    kernels, notes = select_kernels(device, "auto", None)
    if notes:
        return PROBLEM + " ".join(notes)
    torch.manual_seed(0)
    weight = quantize(DenseWeight(torch.randn(256, 512).half()), bits=4)
    x, product = torch.randn(sum(ROWS), 512).to(kernels.activation_dtype), torch.empty(sum(ROWS), 256, device=device)
    matrix = kernels.pack(weight)
    for some, out in zip(torch.split(x.to(device), ROWS), torch.split(product, ROWS), strict=True):
        kernels.linear(some, matrix, out)
    expected = x.float() @ weight.expand().T
    if ((product.cpu() - expected).norm(dim=1) < TOLERANCE * expected.norm(dim=1)).all():
        return f"{kernels.description}: a 4-bit product is right"
    return f"{PROBLEM}{kernels.description}: a 4-bit product is wrong. Use --kernels reference, and report this."


def main() -> None:
    if _report("PyTorch", _torch):
        import torch

        from fireside.kernels.select import unusable_card_note

        if note := unusable_card_note():
            _report("cuda", lambda: PROBLEM + note)
        for device in ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]:
            _report(device, partial(_multiply, device))


if __name__ == "__main__":
    main()
