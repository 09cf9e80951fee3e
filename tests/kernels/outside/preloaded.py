"""A pytest plugin that loads the CPU kernels from the folder in FIRESIDE_TEST_BUILD, into this process."""

import os

from fireside.kernels import cpu

cpu.__path__.insert(0, os.environ["FIRESIDE_TEST_BUILD"])
