"""Running one job in several processes from a notebook, where accelerate's own launcher can hang."""

import codecs
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import torch
import torch.distributed.run

LOOPBACK = {"linux": "lo", "darwin": "lo0"}


def is_main_process() -> bool:
    """True in the one process, over all machines, that writes."""
    return os.environ.get("RANK", "0") == "0"


def launch(job: Callable[[], object], processes: int) -> None:
    """Call `job` in each of several processes under torchrun. It may use code from a notebook's cells."""
    threads = str(max(1, torch.get_num_threads() // processes))
    environment = dict(
        os.environ,
        OMP_NUM_THREADS=threads,
        MKL_NUM_THREADS=threads,  # which torch obeys first
        PYTHONPATH=os.pathsep.join(sys.path),  # the job may use any module that the notebook can import
        PYTHONIOENCODING="utf-8",
    )
    if sys.platform == "win32":
        environment.setdefault("USE_LIBUV", "0")  # torch's Windows wheels are built without it
    if sys.platform in LOOPBACK:
        environment.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK[sys.platform])
    with TemporaryDirectory() as private:
        file = Path(private, "job.pickle")
        file.write_bytes(cloudpickle.dumps(job))
        command = [sys.executable, "-m", __name__, f"--nproc-per-node={processes}"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        _relay([*command, "-m", __name__, str(file)], environment)


def _relay(command: list[str], environment: dict[str, str]) -> None:
    """Show the workers' output in the notebook, and their last words if they fail."""
    last = deque[str](maxlen=20_000)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        assert run.stdout
        output = run.stdout.fileno()
        try:
            for chunk in codecs.iterdecode(iter(lambda: os.read(output, 4096), b""), "utf-8", "replace"):
                print(chunk, end="", flush=True)
                last.extend(chunk)
        except KeyboardInterrupt:
            run.terminate()
            raise
    if run.returncode:
        causes = [
            line for line in "".join(last).splitlines() if "Error: " in line and "ChildFailed" not in line
        ]
        raise RuntimeError(f"A training process failed. {causes[0] if causes else 'Its output is above.'}")


def exit_with_torchrun() -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        _exit_with_parent()


@cache
def _exit_with_parent() -> None:
    """Workers outlive a killed torchrun, and it a killed kernel, writing the run that a successor resumes."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


if __name__ == "__main__":  # first as torchrun, then as each of its workers
    _exit_with_parent()
    if "LOCAL_RANK" not in os.environ:
        torch.distributed.run.main(sys.argv[1:])
    else:
        cloudpickle.loads(Path(sys.argv[1]).read_bytes())()
        torch.distributed.destroy_process_group()
