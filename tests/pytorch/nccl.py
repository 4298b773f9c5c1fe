"""Runs the stand-in for NCCL within Python, as PyTorch runs NCCL: nccl.py LIBRARY."""

import ctypes
import os
import sys

import tagwire

tagwire.use_for_nccl()
arguments = (ctypes.c_char_p * 2)(b"nccl", b"rings")
# The ranks that it forks return from the call too.
os._exit(ctypes.CDLL(sys.argv[1]).main(len(arguments), arguments))
