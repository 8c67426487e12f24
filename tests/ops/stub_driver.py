"""A GPU that is not there. Triton compiles for it as for a real one, and launches do nothing."""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from segtool.ops.cuda import first_use


def install(capability, launcher, shared_kb=128):
    """`launcher(source, metadata)` is called for each compiled kernel, and gives what starts it."""
    facts = {"max_shared_mem": shared_kb << 10, "multiprocessor_count": 132}

    class Driver:
        launcher_cls = staticmethod(launcher)
        utils = SimpleNamespace(
            get_device_properties=lambda device: facts,
            load_binary=lambda *_: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
        )
        get_current_device = staticmethod(lambda: 0)
        get_current_stream = staticmethod(lambda device: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cuda", capability, 32))

    triton.runtime.driver.set_active(Driver())
    first_use.CHECKED_DEVICES.clear()
