"""SecretFlow's `spu`, CSV to CSV in plain text, on its fastest settings."""

import os
import sys

from spu import libspu, psi

from bench.sides.timed import timed

if __name__ == "__main__":
    rank, protocol, *ports = sys.argv[1:]
    parties = libspu.link.Desc()
    for i, port in enumerate(ports):
        parties.add_party(f"party{i}", f"127.0.0.1:{port}")
    parties.recv_timeout_ms = 600_000
    link = libspu.link.create_brpc(parties, int(rank))
    config = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(
            protocol=psi.parse_protocol(f"PROTOCOL_{protocol}"),
            receiver_rank=0,
            ecdh_params=psi.EcdhParams(curve=psi.EllipticCurveType.CURVE_25519),
        ),
        input_params=psi.InputParams(
            path=os.path.abspath(f"{rank}.csv"), selected_keys=["id"], keys_unique=True
        ),
        output_params=psi.OutputParams(
            path=os.path.abspath("out.csv" if rank == "0" else "unused.csv"), disable_alignment=True
        ),
    )
    timed(lambda: psi.psi_execute(config, link), f"{rank}.json")
    link.stop_link()
