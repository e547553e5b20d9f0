"""The `psi` command, CSV to CSV over TLS. Its connection is timed too, which is to our cost."""

import sys

import psi
from bench.sides.timed import timed
from psi._command.main import main

if __name__ == "__main__":
    rank, protocol, port, _ = sys.argv[1:]
    psi.intersect(["x"], ["x"], protocol=protocol)  # Loads the kernels, as importing does for spu.
    psi.Identity.load(f"{rank}.key")
    verb, extra = ("connect", "--out out.csv") if rank == "0" else ("listen", "")
    flags = f"--identity {rank}.key --peer {1 - int(rank)}.crt --protocol {protocol}"

    timed(lambda: main(f"{verb} {port} {rank}.csv {flags} {extra}".split()), f"{rank}.json")
