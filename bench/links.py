"""A run between two processes over TLS, against the run in one: python -m bench.links"""

import functools
import multiprocessing
from multiprocessing.connection import Connection

import psi
from bench.measure import interleaved, report, two_sets

SIZES = {"ecdh": 2**18, "vole": 2**20}


def serve(protocol: str, identity: psi.Identity, peer: psi.Certificate, pipe: Connection) -> None:
    theirs = two_sets(SIZES[protocol])[1]
    while pipe.recv():
        with psi.listen(0, identity=identity, peer=peer, ready=pipe.send) as link:
            psi.run(psi.Sender(theirs, protocol=protocol), link)


def compare(protocol: str) -> None:
    us, them = psi.Identity.generate("us"), psi.Identity.generate("them")
    pipe, far_end = multiprocessing.Pipe()
    arguments = protocol, them, us.certificate, far_end
    (sender := multiprocessing.get_context("fork").Process(target=serve, args=arguments)).start()
    mine, theirs = two_sets(SIZES[protocol])

    def over_tls() -> None:
        pipe.send(True)
        with psi.connect(pipe.recv(), identity=us, peer=them.certificate) as link:
            if psi.run(psi.Receiver(mine, protocol=protocol), link).size != len(mine) // 2:
                raise SystemExit("wrong intersection")

    local = functools.partial(psi.intersect, mine, theirs, protocol=protocol)
    took = interleaved({"local": local, "tls": over_tls}, 7)
    pipe.send(False)
    sender.join()
    ratio, detail = took["tls"].wall / took["local"].wall, f"{took['tls'].wall:.2f} s"
    report(f"{protocol} at {len(mine):,} over TLS, against one process", ratio, "<= 1.15", detail)


if __name__ == "__main__":
    for name in SIZES:
        compare(name)
