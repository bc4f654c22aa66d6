"""Which of a cluster's executors have GPUs, and how a stage asks for them."""

from pyspark import SparkContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfile, ResourceProfileBuilder, TaskResourceRequests

from newsim.errors import InputError
from newsim.spark.runtime.session import is_local

_GPU = "spark.executor.resource.gpu"
# With two, one task reads its input while the other computes.
_TASKS_PER_GPU = 2
# Spark starts separate executors for each profile object, so an application uses one.
_profiles: dict[str, ResourceProfile] = {}


def has_gpu_executors(context: SparkContext) -> bool:
    return not is_local(context) and float(str(context.getConf().get(f"{_GPU}.amount", "0"))) > 0


def get_gpu_profile(context: SparkContext, device: str) -> ResourceProfile | None:
    """Return the profile of a stage that needs a GPU, if `device` is one and the default executors are given 0."""
    conf = context.getConf()
    if is_local(context) or not device.startswith("cuda") or conf.get(f"{_GPU}.amount", "") != "0":
        return None
    if context.version.startswith("3.") or str(conf.get("spark.dynamicAllocation.enabled", "")).lower() != "true":
        raise InputError(
            f"scoring.device={device} with {_GPU}.amount=0 needs Spark 4 and spark.dynamicAllocation.enabled=true; "
            "or give every executor a GPU, as conf/spark-gpu-cluster.conf does"
        )
    if context.applicationId not in _profiles:
        discovery_script, vendor = (str(conf.get(f"{_GPU}.{key}", "")) for key in ("discoveryScript", "vendor"))
        executor = ExecutorResourceRequests().cores(_TASKS_PER_GPU).resource("gpu", 1, discovery_script, vendor)
        task = TaskResourceRequests().cpus(1).resource("gpu", 1 / _TASKS_PER_GPU)
        _profiles[context.applicationId] = ResourceProfileBuilder().require(executor).require(task).build
    return _profiles[context.applicationId]
