"""Real processes: killed, restarted, spawned, and two at once. script.py is what they run."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmcl_lib.training.processes import LOOPBACK, launch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and signals, as only Linux allows")
SCRIPT = Path(__file__).with_name("script.py")
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def run(action, pictures, folder, runner=(), hash_seed=0):
    environment = dict(
        os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYTHONHASHSEED=str(hash_seed)
    )
    environment["GLOO_SOCKET_IFNAME"] = LOOPBACK[sys.platform]
    command = [sys.executable, *runner, SCRIPT, action, Path(pictures.table.path[0]).parent, folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_equal(file, other):
    torch.testing.assert_close(torch.load(file), torch.load(other), rtol=0, atol=0)


@pytest.fixture(scope="module")
def killed(pictures, tmp_path_factory):
    """A run that was killed six times, and what it printed then and in the interpreter that finished it."""
    folder = tmp_path_factory.mktemp("killed")
    return folder, run("killed", pictures, folder, hash_seed=1), run("resumed", pictures, folder, hash_seed=2)


@pytest.fixture(scope="module")
def shell(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    return folder, run("under_torchrun", pictures, folder, TORCHRUN)


def test_a_run_killed_six_times_ends_with_the_weights_of_an_unbroken_one(killed):
    folder, attempts, _ = killed
    assert attempts.count(f"Ended by {-signal.SIGKILL}") == 6
    assert_equal(folder / "resumed.pt", folder / "unbroken/unbroken.pt")
    assert not list(folder.rglob(".partial*"))


def test_each_attempt_goes_on_from_the_last_whole_checkpoint(killed):
    steps = [line.split()[-1] for line in killed[1].splitlines() if line.startswith("Resuming")]
    assert steps == ["1.", "2.", "3.", "5."]


def test_a_new_interpreter_finds_the_runs_of_a_loss_in_main(killed):
    reused, resumed = killed[2].splitlines()[:2]
    assert reused.startswith("Reusing the finished run")
    assert resumed.endswith("after step 4.")


def test_spawned_workers_give_the_same_weights(killed):
    spawned, unbroken = (torch.load(killed[0] / name) for name in ("spawned.pt", "unbroken/unbroken.pt"))
    torch.testing.assert_close(spawned, unbroken["mmcl"], rtol=0, atol=0)


def test_two_processes_end_with_equal_weights_and_queues_and_one_of_them_writes(shell):
    folder = shell[0]
    assert_equal(folder / "0/first.pt", folder / "1/first.pt")
    assert [len(list(folder.glob(f"{rank}/*/checkpoint.pt"))) for rank in (0, 1)] == [2, 0]
    assert torch.load(folder / "0/first.pt")["history"]["process"] == [0.5] * 6  # the mean of 0 and 1


def test_the_queue_gathers_the_keys_of_both_processes(shell):
    """The last step's 16 keys: 4 of the first process and 4 of the second, for each of two passes."""
    first, second = (torch.load(shell[0] / f"{rank}/keys.pt") for rank in (0, 1))
    queue = torch.load(shell[0] / "0/first.pt")["mmcl"]["queue.keys"]
    assert not torch.equal(first[0], second[0])
    assert torch.equal(queue[-16:], torch.cat([first[0], second[0], first[1], second[1]]))


def test_two_processes_resume_without_a_shared_disk(shell):
    folder, output = shell
    assert output.count("after step 3") == 1
    assert_equal(folder / "resumed-1/resumed.pt", folder / "0/first.pt")


def test_processes_2_with_a_loss_in_main_equals_torchrun(shell, killed):
    assert_equal(killed[0] / "launched/launched.pt", shell[0] / "0/first.pt")


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        launch(lambda: 1 / 0, 1)


def test_workers_share_the_cores_whatever_the_shell_says(monkeypatch, capsys):
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    launch(lambda: [torch.distributed.init_process_group("gloo"), print(f"<{torch.get_num_threads()}>")], 2)
    assert capsys.readouterr().out.count("<1>") == 2


def test_workers_do_not_outlive_a_killed_notebook():
    """The worker's standard input closes only when it and torchrun have both gone."""
    job = "lambda: [print('started', flush=True), __import__('time').sleep(300)]"
    code = f"from mmcl_lib.training.processes import launch; launch({job}, 1)"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as notebook:
        assert b"started\n" in iter(notebook.stdout)
        notebook.kill()
        watcher = select.poll()
        watcher.register(notebook.stdin, select.POLLERR)
        assert watcher.poll(60_000)
