import collections

import opinfo
import pytest


@pytest.mark.parametrize("dtype", opinfo.DTYPES)
def test_no_op_is_wrong(dtype, whole):
    found = list(opinfo.survey(opinfo.DTYPES[dtype], most_samples=10**6 if whole else 3))
    assert {name: reason for name, verdict, reason, _ in found if verdict == "wrong"} == {}
    counts = collections.Counter((verdict, not fell) for _, verdict, _, fell in found)
    assert counts["right", True] + counts["right", False] >= 0.99 * len(found)
    assert counts["right", True] >= {"f32": 470, "bf16": 470, "i64": 370}[dtype]
