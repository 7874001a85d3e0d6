"""Turn a GPU's running out of memory into an error that names the setting to lower."""

import contextlib
import sys
import traceback
from collections.abc import Iterator

import torch

SIGNS = ("out of memory", "_ALLOC_FAILED")  # of CUDA itself, and of cuBLAS and cuDNN


@contextlib.contextmanager
def explained(advice: str) -> Iterator[None]:
    earlier = sys.exception()  # the caller may be trying again, inside an `except`
    try:
        yield
    except RuntimeError as error:
        chain = list(_chain(error, earlier))  # in a CUDA graph's capture, another error follows
        if not (cause := next(filter(_is_out_of_memory, chain), None)):
            raise
        for each in chain:  # a notebook keeps the traceback, whose tensors would fail the next try
            traceback.clear_frames(each.__traceback__)
        detail = str(cause).partition("\n")[0]
        raise torch.OutOfMemoryError(f"The GPU ran out of memory. {advice} ({detail})") from None


def _chain(error: BaseException | None, end: BaseException | None) -> Iterator[BaseException]:
    while error is not None and error is not end:
        yield error
        error = error.__context__


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in SIGNS)
