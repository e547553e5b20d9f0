"""As a script, prints each module that a run imports at a time when another thread could fork."""

import sys

from numba.core.compiler_lock import global_compiler_lock

import fedrw
import psi
from tests import company


class _Watch:
    def find_spec(self, name, *_):
        if not global_compiler_lock.is_locked():  # A fork waits for that lock.
            print(name)


if __name__ == "__main__":
    sys.meta_path.insert(0, _Watch())
    for job in company.JOBS:
        job()
    psi.intersect(["a", "b"], ["b"], backend="openssl", reveal="size")
    fedrw.simulate(company.ROWS, match="near").pop().weights()
