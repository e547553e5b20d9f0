"""Both sides of `openmined.psi`, which has no transport: in memory, with our error bound."""

from pathlib import Path

import private_set_intersection.python as psi

from bench.sides.timed import timed

if __name__ == "__main__":
    mine, theirs = (Path(f"{rank}.csv").read_text().split()[1:] for rank in "01")

    def work() -> None:
        client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
        setup = server.CreateSetupMessage(2**-40, len(mine), theirs, psi.DataStructure.GCS)
        request = client.CreateRequest(mine)
        response = server.ProcessRequest(request)
        found = client.GetIntersection(setup, response)
        Path("out.csv").write_text("\n".join(["id", *(mine[i] for i in found)]))
        Path("bytes").write_text(str(sum(m.ByteSize() for m in (setup, request, response))))

    timed(work, "0.json")
