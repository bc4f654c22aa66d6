import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from newsim.errors import OutputBusyError
from newsim.spark.runtime.hadoop_path import HadoopPath
from newsim.spark.storage import lease as leases
from newsim.spark.storage.lease import EXPIRY_SECONDS, Lease


def test_a_lease_from_another_machine_counts_until_it_expires(spark, tmp_path):
    foreign = tmp_path / "old-run@elsewhere-1"
    foreign.touch()
    lease = Lease(HadoopPath(spark, str(tmp_path)), "new-run")
    with pytest.raises(OutputBusyError, match="old-run"):
        lease.acquire(0)
    os.utime(foreign, (0, time.time() - EXPIRY_SECONDS - 1))
    lease.acquire(0)
    lease.release()
    assert not list(tmp_path.iterdir())


def test_contenders_never_hold_the_lease_concurrently(spark, tmp_path):
    holders = []

    def contend(index):
        lease = Lease(HadoopPath(spark, str(tmp_path)), f"run-{index}")
        lease.acquire(60)
        holders.append(index)
        time.sleep(0.1)
        holder_count = len(holders)
        holders.remove(index)
        lease.release()
        return holder_count

    assert list(ThreadPoolExecutor(4).map(contend, range(4))) == [1, 1, 1, 1]


def test_a_holder_whose_lease_was_deleted_may_not_commit(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_INTERVAL_SECONDS", 0.2)
    lease = Lease(HadoopPath(spark, str(tmp_path)), "stalled")
    lease.acquire(0)
    lease.check()
    next(tmp_path.iterdir()).unlink()
    lease._heartbeat_thread.join(30)
    with pytest.raises(OutputBusyError, match="was deleted or not renewed"):
        lease.check()
