"""The library among threads, other processes and torch."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests import company
from tests.support import ROOT


def test_threads_that_share_their_items():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(company.job, range(12))) == [True] * 12


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_compute_and_draw_their_own_keys(method):
    assert company.job(1)
    with multiprocessing.get_context(method).Pool(2, maxtasksperchild=1) as pool:
        assert pool.map_async(company.job, range(2), 1).get(120) == [True, True]
        points = pool.map_async(company.blinded, ["x", "x"], 1).get(120)
    assert len({*points, company.blinded("x")}) == 3


def test_forking_while_other_threads_load_kernels_and_compute():
    subprocess.run([sys.executable, "-m", "tests.company"], cwd=ROOT, check=True, timeout=240)


@pytest.mark.slow
@pytest.mark.parametrize("pause_ms", range(1, 40, 2))
def test_forking_while_the_libraries_set_themselves_up(pause_ms):
    assert all(job() for job in company.JOBS)  # Or each child would compile the kernels.
    command = [sys.executable, "-m", "tests.company", "12", str(pause_ms), "12"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=240)


def test_a_run_imports_nothing_that_a_fork_could_interrupt():
    command = [sys.executable, "-m", "tests.late_imports"]
    assert subprocess.check_output(command, cwd=ROOT, text=True, timeout=240).split() == []


def test_in_the_workers_of_a_data_loader():
    loader = torch.utils.data.DataLoader(
        range(len(company.JOBS)), None, num_workers=2, collate_fn=company.job, timeout=120
    )
    assert list(loader) == [True] * len(company.JOBS)


def test_beside_the_threads_of_torch():
    before, ones = torch.get_num_threads(), torch.ones(256, 256)
    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(company.job, number) for number in range(len(company.JOBS))]
            while not all(job.done() for job in jobs):
                assert (ones @ ones == 256).all()
        assert all(job.result() for job in jobs)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
