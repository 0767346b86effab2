"""The only place that knows about pmap, hosts, precision and XLA's options."""

import functools
import importlib.util
import itertools
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.typing import DTypeLike

from hrl_jax.allocator import reuse_freed_memory
from hrl_jax.cache import cache_folder, replace_damaged_programs
from hrl_jax.errors import UserError, suggest

AXIS = "devices"
LEAD = 4  # How many calls the host launches ahead of an accelerator.

# XLA's own CPU convolution runs bfloat16 as float32; oneDNN's is twice as fast.
_X86_OPTIONS = {
    "xla_cpu_use_onednn": True,
    "xla_cpu_experimental_onednn_custom_call": True,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # The default order of operations needs four times the scratch memory.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_portable = jax.make_user_context(False)


def portable() -> Any:
    """A context that traces the plain forms, as for a TPU or an exported model."""
    return _portable(True)


def tracing_for_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _portable.value


def tracing_for_gpu() -> bool:
    return jax.default_backend() == "gpu" and not _portable.value


@functools.cache
def prepare() -> None:
    """Process-wide settings that every job wants. The user's own JAX settings win."""
    # Asking for the backend would start XLA's threads, and the allocator must come first.
    has_accelerator = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if jax.config.jax_platforms == "cpu" or not has_accelerator:
        reuse_freed_memory()
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        replace_damaged_programs()


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """`auto` is bfloat16 where the hardware has instructions for it, else float32."""
    choices = {"auto": None, "bfloat16": jnp.bfloat16, "float32": jnp.float32}
    if precision not in choices:
        raise UserError(f"there is no precision {precision!r}. {suggest(precision, choices)}")
    return choices[precision] or (jnp.bfloat16 if _has_bfloat16() else jnp.float32)


@functools.cache
def _has_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    capability = str(getattr(device, "compute_capability", ""))
    # NVIDIA has it from Ampere (8.0) on. TPUs, and AMD's "gfx" names, have no such number.
    return not capability[:1].isdigit() or float(capability) >= 8


def compiler_options() -> dict[str, Any]:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return _X86_OPTIONS if tracing_for_cpu() and on_x86 else {}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with this platform's compiler options."""
    return jax.jit(function, compiler_options=compiler_options(), **options)


def mapped_count() -> int:
    """How many devices run the function being traced: 1 outside `parallel`."""
    try:
        return jax.lax.axis_size(AXIS)
    except NameError:
        return 1


def total(values: Any) -> Any:
    """The sum over the devices that run the function being traced."""
    return jax.lax.psum(values, AXIS) if mapped_count() > 1 else values


def parallel(
    function: Callable[..., Any], shared: int, *, across_hosts: bool = False, donate: bool = False
) -> Callable[..., Any]:
    """`function` under `pmap`: its first `shared` arguments are whole on every device.

    The one argument after them has a leading axis of `jax.local_device_count()`. With
    `across_hosts` every host takes part and the result, which must be equal on all devices, has
    no such axis. `donate` gives up the first argument's memory to the result.
    """
    donated = (0,) if donate else ()
    several_hosts = jax.process_count() > 1
    mapped = jax.pmap(
        function,
        AXIS,
        in_axes=(*[None] * shared, 0),
        out_axes=None if across_hosts else 0,
        devices=None if across_hosts else jax.local_devices(),
        donate_argnums=donated if several_hosts else (),
    )
    # The outer `jit` carries the compiler options, and dispatches without Python. It cannot hold
    # pmap's conversion between host-local and global arrays.
    return mapped if several_hosts else jit(mapped, donate_argnums=donated)


def replicate(values: Any) -> Any:
    """A copy of every array on each of this host's devices."""
    mesh = jax.sharding.Mesh(jax.local_devices(), (AXIS,))
    everywhere = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    return jax.device_put(values, everywhere, may_alias=False)


def map_batches(
    function: Callable[[Any, jax.Array], Any],
    constants: Any,
    batches: Iterable[np.ndarray],
    batch_size: int,
) -> Iterator[Any]:
    """`function(constants, batch)` of each batch, as NumPy arrays, on all this host's devices.

    Batches are padded to one shape, so that one program is compiled. It is kept for as long as
    `function` compares equal to one seen before.
    """
    count = jax.local_device_count()
    share = -(-batch_size // count)
    mapped, constants = _parallel_over_batch(function), replicate(constants)

    def launch(batch: np.ndarray) -> tuple[Any, int]:
        padding = np.zeros((count * share - len(batch), *batch.shape[1:]), batch.dtype)
        padded = np.concatenate([batch, padding]) if len(padding) else batch
        return mapped(constants, padded.reshape(count, share, *batch.shape[1:])), len(batch)

    for result, length in run_ahead(map(launch, batches)):
        yield jax.tree.map(lambda x, n=length: np.concatenate(np.asarray(x))[:n], result)


@functools.lru_cache(32)
def _parallel_over_batch(function: Callable[..., Any]) -> Callable[..., Any]:
    return parallel(function, 1)


def run_ahead[T](launched: Iterable[T]) -> Iterator[T]:
    """The same items, a few behind, so that reading a result never leaves an accelerator idle."""
    # A CPU has no idle device to feed, and each waiting call would hold its scratch memory.
    lead = 0 if jax.default_backend() == "cpu" else LEAD
    waiting: deque[T] = deque()
    for item in launched:
        waiting.append(item)
        if len(waiting) > lead:
            yield waiting.popleft()
        if not lead:
            reuse_freed_memory()
    yield from waiting


def until[T](steps: Iterator[T], is_due: Callable[[], bool]) -> Iterator[T]:
    """Takes at least one step, and stops when any host is due to: at the same step on all."""
    # Hosts must wait for each other to agree, so they ask only now and then.
    interval = 1 if jax.process_count() == 1 or jax.default_backend() == "cpu" else 100
    for count, step in enumerate(steps, 1):
        yield step
        if count % interval == 0 and on_any_host(is_due()):
            return


def profiled[T](steps: Iterator[T], traced: range, folder: Path) -> Iterator[T]:
    """The same steps, writing a trace of some of them that XProf opens."""
    yield from map(jax.block_until_ready, itertools.islice(steps, traced.start))
    with jax.profiler.trace(folder):
        yield from map(jax.block_until_ready, itertools.islice(steps, len(traced)))
    yield from steps


def inference_batch_size(image_size: int, images: int) -> int:
    """Small enough for a CPU's cache, large enough to fill an accelerator, and no waste."""
    pixels = 2**19 if jax.default_backend() == "cpu" else 2**24
    # On a CPU, 512 images of 32 px took nine times as long each as 128 of them.
    most = max(1, pixels // max(image_size, 64) ** 2) * jax.local_device_count()
    return min(1 << most.bit_length() - 1, 1 << max(images - 1, 0).bit_length())


def can_hold(size_in_bytes: int) -> bool:
    """Whether this much data should stay on each device, beside the training step.

    Not on a CPU, where it would only copy the mapped cache, nor on several hosts, where each
    reads only its share.
    """
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return jax.process_count() == 1 and size_in_bytes < limit / 3


@contextmanager
def advice_when_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        exhausted = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
        if not exhausted and not isinstance(error, MemoryError):
            raise
        raise UserError(
            f"the {jax.default_backend().upper()} ran out of memory. {advice}"
        ) from None


def describe_devices() -> dict[str, Any]:
    device = jax.devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": jax.device_count(),
        "hosts": jax.process_count(),
    }


def join_hosts(coordinator: str = "", count: int = 0, index: int = -1) -> None:
    """Starts `jax.distributed` if asked to, or if this process is one of a Slurm job or TPU pod."""
    required = bool(coordinator) or int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1
    # Importing JAX sets this on any TPU machine. Only JAX can find out whether it is in a pod.
    on_tpu = "TPU_ML_PLATFORM" in os.environ
    if jax.distributed.is_initialized() or not (required or on_tpu):
        return
    prepare()
    # That service takes SIGTERM over, so a scheduler could no longer end the job with it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator or None,
            count or None,
            index if index >= 0 else None,
            # Without this the coordinator listens on every interface.
            coordinator_bind_address=coordinator or None,
        )
    except ValueError as error:
        if required:
            raise UserError(
                f"cannot join the other hosts: {error} Give --coordinator, --hosts and "
                "--host_index."
            ) from None


def is_first_host() -> bool:
    return jax.process_index() == 0


def host_share(items: np.ndarray) -> np.ndarray:
    return items[jax.process_index() :: jax.process_count()]


def sum_over_hosts(values: Any) -> Any:
    if jax.process_count() == 1:
        return values
    return jax.tree.map(lambda x: x.sum(0), multihost_utils.process_allgather(values))


def gather_rows(own: np.ndarray, rows: np.ndarray, length: int) -> np.ndarray:
    """The whole array of which each host holds the given rows."""
    whole = np.zeros((length, *own.shape[1:]), own.dtype)
    whole[rows] = own
    return sum_over_hosts(whole) if length else whole


def on_any_host(condition: bool) -> bool:
    """For decisions that all hosts must share, such as one that follows from a clock."""
    return bool(sum_over_hosts(np.int32(condition)))


def wait_for_hosts(place: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(place)
