"""Running jobs side by side: as local processes, or on a Slurm cluster."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from entailed.display import Update
from entailed.runs.job import Job, is_done
from finetune.models.device_choice import asked_device
from kg.common.errors import InputError, first_line, log


def command(job: Job, devices: int) -> list[str]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={devices}"]
    trust = ["--trust-remote-code"] if job.trust_remote_code else []
    own = ["-m", "entailed", "job", str(job.folder.resolve()), *trust]
    return [sys.executable, *(launcher if devices > 1 else []), *own]


def slots(count: int, devices: int, gpus: int) -> list[dict[str, str]]:
    """The environment of each job that runs at once: its share of the cores, and its own GPUs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shared = {"OMP_NUM_THREADS": str(max(1, (cores or 1) // (count * devices)))}
    if not gpus:
        return [dict(shared) for _ in range(count)]
    if devices > gpus:
        raise InputError(f"--devices-per-job {devices}: there are only {gpus} GPUs")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = visible.split(",") if visible else list(map(str, range(gpus)))
    # With more jobs than groups of GPUs, jobs share a group.
    starts = [slot % (gpus // devices) * devices for slot in range(count)]
    return [{**shared, "CUDA_VISIBLE_DEVICES": ",".join(ids[s : s + devices])} for s in starts]


def run_locally(
    jobs: Sequence[Job],
    count: int,
    devices: int,
    make_bar: Callable[[str], Update],
    finished: Callable[[Job], None],
) -> None:
    import torch

    gpus = torch.cuda.device_count() if asked_device() in (None, "cuda") else 0
    free = slots(min(count, len(jobs)), devices, gpus)
    waiting = list(jobs)
    running: dict[subprocess.Popen[bytes], tuple[Job, dict[str, str], Update]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop()
                with (job.folder / "log.txt").open("wb") as output:
                    # The job ends when this pipe closes, even if we are killed outright.
                    process = subprocess.Popen(
                        [*command(job, devices), "--while-stdin-open"],
                        env={**os.environ, **slot},
                        stdin=subprocess.PIPE,
                        stdout=output,
                        stderr=subprocess.STDOUT,
                    )
                running[process] = job, slot, make_bar(str(job))
            time.sleep(0.25)
            for process, (job, slot, bar) in list(running.items()):
                if process.poll() is None:
                    _show_progress(job, bar)
                    continue
                process.communicate()
                del running[process]
                free.append(slot)
                bar(1, 1, "")
                _relay(job, job.folder / "log.txt")
                finished(job)
    finally:
        for process in running:
            process.terminate()
            process.communicate()


def run_on_slurm(
    jobs: Sequence[Job],
    count: int | None,
    devices: int,
    parameters: Mapping[str, Any],
    logs: Path,
    finished: Callable[[Job], None],
) -> None:
    """One array, with a task per job on one node. `parameters` are submitit's for Slurm."""
    try:
        import submitit
    except ImportError:
        raise InputError(
            "--slurm needs submitit: install entailed with its [slurm] extra"
        ) from None
    gpus = 0 if asked_device() == "cpu" else devices
    defaults = {"job_name": "entailed", "time": 240, "gpus_per_node": gpus}
    chosen = {**defaults, "array_parallelism": count or len(jobs), **parameters}
    if not chosen["gpus_per_node"]:
        del chosen["gpus_per_node"]
    try:
        executor = submitit.SlurmExecutor(logs)
        executor.update_parameters(**chosen)
        tasks = executor.submit_array(
            [submitit.helpers.CommandFunction(command(job, devices)) for job in jobs]
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"--slurm: {first_line(error)}") from None
    log.info(f"Submitted {len(tasks)} jobs to Slurm; their logs are in {logs}.")
    pending, failures = dict(zip(tasks, jobs, strict=True)), []
    while pending:
        time.sleep(1)
        for task in [task for task in pending if task.done()]:
            try:
                _relay(job := pending.pop(task), task.paths.stderr)
                finished(job)
            except InputError as error:
                failures.append(error)
    if failures:
        raise failures[0]


def _show_progress(job: Job, bar: Update) -> None:
    try:
        with (job.folder / "model" / "train.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1000))
            line = json.loads(file.read().split(b"\n")[-2])
    except (OSError, IndexError, ValueError):
        return
    train = job.settings.train
    tokens, steps = getattr(train, "tokens", None), getattr(train, "length", train.steps)
    # Training that goes on until all is learned has no known end.
    total = tokens or steps or line["step"] + 1
    bar(line["tokens" if tokens else "step"], total, f"loss {line['loss']:.3f}")


def _relay(job: Job, output: Path) -> None:
    """Pass on an ended job's warnings, and its error if it failed."""
    lines = output.read_text("utf-8", "replace").splitlines() if output.exists() else []
    for line in lines:
        if line.startswith("warning: "):
            log.warning(line.removeprefix("warning: "))
    if not is_done(job.folder):
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        cause = errors[0] if errors else f"ended early, with: {' '.join(lines[-1:]) or 'no output'}"
        raise InputError(f"{job}: {cause}")
