"""What the rank programs share."""

import re
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist


def same(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def refuses(kind: type[Exception], words: str, call: Callable[..., Any], *arguments: Any) -> None:
    try:
        call(*arguments)
    except kind as error:
        message = str(error)
    else:
        raise AssertionError(f"{call} did not fail")
    assert re.search(words, message), message


def run_all(checks: list[Callable[[], None]]) -> None:
    for check in checks:
        check()
        print(f"passed {check.__name__} on {dist.get_rank()}\n", end="", flush=True)
