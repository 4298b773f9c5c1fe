"""A torch.distributed backend for CPU tensors. Importing the package registers it:

import tagwire
torch.distributed.init_process_group("tagwire")
"""

import os
import sys
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from . import _native
from ._group import ProcessGroupTagwire

__all__ = ["ProcessGroupTagwire", "use_for_nccl"]


def use_for_nccl() -> None:
    """Has NCCL send through tagwire between hosts. Call it before the first NCCL group is made."""
    os.environ["NCCL_NET_PLUGIN"] = _native.__file__
    # Without this, NCCL passes over a plug-in that does not load in silence.
    os.environ["NCCL_NET"] = "tagwire"


def _create(store: Store, rank: int, size: int, timeout: timedelta) -> ProcessGroupTagwire:
    # PyTorch lets a Python backend replace the whole group, and silently drops any other that was
    # asked for. Only the caller's frame tells what was.
    config = sys._getframe(1).f_locals.get("backend_config")
    if config is not None and config.get_device_backend_map() != {"cpu": "tagwire"}:
        raise ValueError(
            f'tagwire cannot serve "{config}": it takes CPU tensors only, and PyTorch does not let '
            "it share a group with another backend. Give each a group of its own, as in "
            'init_process_group("nccl") and then cpu_group = new_group(backend="tagwire")'
        )
    return ProcessGroupTagwire(store, rank, size, timeout)


dist.Backend.register_backend("tagwire", _create, devices=["cpu"])
# Recent versions attach a flight recorder to all other backends, which fails on a Python group.
getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("tagwire")
