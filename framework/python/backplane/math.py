"""What a program may call. The names are those of the Python array API."""

from ._core.math import *  # noqa: F403
