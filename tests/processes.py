"""Running the command in real processes."""

import os
import socket
import subprocess
import sys
import time

ENVIRONMENT = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def python(*arguments, cwd=None, status=0, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**ENVIRONMENT, **environment},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == status, done.stderr[-4000:]
    return done


def torchrun(*arguments, **options):
    return python(*TORCHRUN, f"--master-port={free_port()}", *arguments, **options)


def kill_when(ready, *arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=ENVIRONMENT)
    try:
        deadline = time.monotonic() + 300
        while not ready():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
    finally:
        process.kill()
        process.wait()
