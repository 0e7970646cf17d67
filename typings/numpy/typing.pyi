from typing import Any

from numpy import ndarray

type ArrayLike = Any
type DTypeLike = Any
type NDArray[Scalar] = ndarray
