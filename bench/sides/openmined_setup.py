"""Prints the seconds of `openmined.psi`'s set-up for a file's items, with our error bound."""

import sys
import time
from pathlib import Path

import private_set_intersection.python as psi

if __name__ == "__main__":
    items, start = Path(sys.argv[1]).read_text().split()[1:], time.perf_counter()
    psi.server.CreateWithNewKey(True).CreateSetupMessage(2**-40, 1000, items, psi.DataStructure.GCS)
    print(time.perf_counter() - start)
