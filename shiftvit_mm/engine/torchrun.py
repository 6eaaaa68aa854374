"""Run a command on several processes, through torchrun."""

import logging
import os
from collections.abc import Sequence

from torch.distributed import DistError
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from ..errors import UserError
from ..utils.console import muted_logging

_TORCHRUN_PORT = 29500


def launch(
    processes: int,
    arguments: Sequence[str],
    *,
    nodes: int = 1,
    node_rank: int = 0,
    master_addr: str = "127.0.0.1",
    port: int | None = None,
) -> int:
    """Return the exit status. A process that fails has printed its own error."""
    if processes < 1 or not 0 <= node_rank < nodes:
        raise UserError("Give at least 1 process, and a --node-rank from 0 to --nodes less 1.")
    if port is not None and not 0 < port < 2**16:
        raise UserError(f"--port is {port}. Give 1 to 65535.")
    if nodes == 1 and port is None:  # On a free port, so that runs on one machine do not clash.
        rendezvous = ["--standalone", "--local-addr=127.0.0.1"]
    else:
        rendezvous = [
            f"--nnodes={nodes}",
            f"--node-rank={node_rank}",
            f"--master-addr={master_addr}",
        ]
        rendezvous.append(f"--master-port={port or _TORCHRUN_PORT}")
    if processes > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # As torchrun would, with a warning.
    command = ["-m", "shiftvit_mm", *arguments, "--launcher=pytorch"]
    try:
        with muted_logging(logging.ERROR):
            torchrun.run(
                torchrun.parse_args([*rendezvous, f"--nproc-per-node={processes}", *command])
            )
    except SignalException as stop:
        return 128 + stop.sigval
    except DistError as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"The torchrun rendezvous failed ({reason}). Try another --port."
        ) from error
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            hint = ", as when memory runs out" * (failure.signal_name() == "SIGKILL")
            cure = " Add --resume to go on." * (arguments[0] == "train")
            raise UserError(
                f"Process {rank} was ended by {failure.signal_name()}{hint}.{cure}"
            ) from error
        return failure.exitcode
    return 0
