"""`tvm.nd`: TVM's arrays are NumPy's here, with its methods for copying in and out."""

from typing import Any

import numpy as np

from einloom import ir
from einloom.ir.records import record


@record
class cpu:
    dev_id: int = 0

    @property
    def exist(self) -> bool:
        return True

    def sync(self) -> None:
        """A call with the host's arrays has finished when it returns."""


class cuda(cpu):
    """Arrays are always the host's. Code for a GPU copies them in and out."""

    @property
    def exist(self) -> bool:
        from einloom.backends.cuda.runtime import driver

        try:
            return self.dev_id < len(driver.devices())
        except ir.Error:
            return False


def device(dev_type: str, dev_id: int = 0) -> cpu:
    if not str(dev_type).startswith(("cpu", "llvm", "cuda")):
        raise ir.ArgumentError(f'the devices are "cpu" and "cuda", not {dev_type!r}')
    return (cuda if str(dev_type).startswith("cuda") else cpu)(dev_id)


class NDArray(np.ndarray[Any, Any]):
    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "NDArray":
        np.copyto(self, source, casting="unsafe")
        return self


def empty(shape: Any, dtype: Any = "float32", device: cpu | None = None) -> NDArray:
    return np.empty(shape, ir.dtype(dtype).numpy).view(NDArray)


def array(source: Any, device: cpu | None = None) -> NDArray:
    return np.array(source, order="C").view(NDArray)
