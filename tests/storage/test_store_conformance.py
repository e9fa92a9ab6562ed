import pytest

from weft_engine import FileStore, MemoryStore
from weft_engine.testing import stores


@pytest.mark.parametrize("check", stores.CHECKS)
@pytest.mark.parametrize("make", [FileStore, lambda directory: MemoryStore()], ids=["files", "memory"])
def test_stores_conform(tmp_path, make, check):
    check(make(tmp_path / "runs"))


def test_a_store_that_lists_its_oldest_run_first_does_not():
    class Backwards(MemoryStore):
        def run_ids(self):
            return super().run_ids()[::-1]

    with pytest.raises(AssertionError, match="newest run must come first"):
        stores.runs_are_listed_newest_first_and_kept_apart(Backwards())
