"""Imported by the template alone. It has Triton do, once, what it would otherwise do in every attempt.

Before Triton looks a kernel up in its cache, it imports 40 more modules, hashes its own library of 400 MB, and asks
other programs for versions and paths. It keeps the answers, which a forked attempt inherits. None of it opens a device.
"""

import contextlib
from pkgutil import resolve_name

# Triton does not promise these names. Where one has gone, each attempt merely does that work itself.
TO_LOAD = (
    "triton.compiler.code_generator",
    "triton.experimental.gluon.nvidia.hopper",
    "triton.tools.tensor_descriptor",
    f"{__package__}.cuda_kernel:matmul.cache_key",
)
TO_CALL = (
    "triton.runtime.cache:triton_key",
    "triton.runtime.build:platform_key",
    "triton.backends.nvidia.driver:library_dirs",
    "triton.backends.nvidia.compiler:get_ptxas_version",
)

for name in TO_LOAD:
    with contextlib.suppress(Exception):
        resolve_name(name)
for name in TO_CALL:
    with contextlib.suppress(Exception):
        resolve_name(name)()
