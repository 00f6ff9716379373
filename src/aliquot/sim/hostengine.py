"""A simulated nv-hostengine: `python -m aliquot.sim.hostengine PORT`, under `aliquot sim`."""

import ctypes
import signal
import socket
import threading

import click

from aliquot.sim import Machine
from aliquot.sim.dcgm import DCGM_LIBRARY
from aliquot.support.errors import AliquotError


@click.command()
@click.argument("port", type=click.IntRange(0, 65535), default=5555)
def main(port: int) -> None:
    """Serve the simulated machine's DCGM on loopback, and print the address. Port 0 takes a free one.

    \b
    Example:
      aliquot sim -- python -m aliquot.sim.hostengine 5555
    """
    try:
        library = ctypes.CDLL(str(Machine.current().libraries / DCGM_LIBRARY))
        server = socket.create_server(("127.0.0.1", port))
    except (AliquotError, OSError) as error:
        raise click.UsageError(str(error)) from None

    def serve(client: socket.socket) -> None:
        with client:
            library.sim_serve_dcgm(client.fileno())

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    host, bound_port = server.getsockname()
    print(f"{host}:{bound_port}", flush=True)
    while True:
        connection, _ = server.accept()
        threading.Thread(target=serve, args=(connection,), daemon=True).start()


if __name__ == "__main__":
    main()
