"""The numpy array alias and the numeric limit that the engine shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
MAX_FEATURE_MAGNITUDE = 1e30  # Tree models compute in float32.
