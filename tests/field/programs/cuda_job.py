"""Small CUDA jobs for `nvtap explain`, which need only libcuda and the standard library."""

import atexit
import contextlib
import ctypes
import mmap
import os
import resource
import signal
import struct
import sys
import threading
import time
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
MIB = 1 << 20


def start(flags: int = 0) -> None:
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuCtxCreate_v2(ctypes.byref(context), flags, 0) == 0


def start_slowly() -> None:
    """On a busy machine, nvtap needs time to find the interpreter, and then to read its names."""
    start()
    time.sleep(0.5)
    atexit.register(time.sleep, 0.5)


def allocate(size: int) -> None:
    pointer = ctypes.c_uint64()
    if cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) != 0:  # allocates
        raise MemoryError(size)


def größe_wählen(count: int) -> int:
    allocate(count * MIB)  # chooses
    return count


def exhaust() -> None:
    start_slowly()
    # The interpreter is entered anew from C here.
    sorted([1024, 30 * 1024], key=größe_wählen)  # sorts


def wait_for_gpu() -> None:
    cuda.cuLaunchHostFunc(None, ctypes.CDLL(None).pause, None)
    print("waiting", os.getpid(), flush=True)
    cuda.cuCtxSynchronize()


def stall() -> None:
    def work() -> None:
        start()
        wait_for_gpu()

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()


def doze() -> None:
    """Beside the thread that sleeps for good, one sleeps outside libcuda."""
    blocking_sync = 4
    start(blocking_sync)
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    wait_for_gpu()


def nap() -> None:
    """Is nearly always asleep in the same call, but gets on."""
    blocking_sync = 4
    start(blocking_sync)
    print("waiting", os.getpid(), flush=True)
    while True:
        cuda.cuLaunchHostFunc(None, ctypes.CDLL(None).usleep, ctypes.c_void_p(50_000))
        cuda.cuCtxSynchronize()


def call_back() -> None:
    """A host function sleeps, and with a further argument the job waits for it."""

    def sleep(_: int) -> None:
        time.sleep(600)  # in the host function

    start()
    host_function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(sleep)
    cuda.cuLaunchHostFunc(None, host_function, None)
    print("waiting", os.getpid(), flush=True)
    if sys.argv[2:]:
        cuda.cuCtxSynchronize()
    time.sleep(600)


def hold_lock() -> None:
    """Keeps Python's lock while it waits for a host function that needs it."""
    start()
    with_lock = ctypes.PyDLL("libcuda.so.1")
    host_function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id)
    print("waiting", os.getpid(), flush=True)
    while True:  # The function may get the lock between the two calls.
        with_lock.cuLaunchHostFunc(None, host_function, None)
        with_lock.cuCtxSynchronize()


def fill_queue() -> None:
    """Launches for good, and with a further argument behind work that never ends."""
    start()
    memory = ctypes.c_uint64()
    assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(MIB)) == 0
    if sys.argv[2:]:
        cuda.cuLaunchHostFunc(None, ctypes.CDLL(None).pause, None)
    print("waiting", os.getpid(), flush=True)
    while True:
        cuda.cuMemsetD8Async(memory, 0, ctypes.c_size_t(MIB), None)  # fills


def compile_ptx() -> None:
    """Loads one module after another, as a framework does that is too old for the GPU."""
    start()
    stores = "".join(f"st.volatile.u32 [%at+{4 * i}], {i};" for i in range(5000))
    kernel = ".entry k(.param .u64 at) { .reg .u64 %at; ld.param.u64 %at, [at]; " + stores + "}"
    ptx = f".version 7.0\n.target sm_75\n.address_size 64\n{kernel}\n".encode()
    print("waiting", os.getpid(), flush=True)
    while cuda.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), ptx) == 0:  # compiles
        pass


def compute() -> None:
    """Is as busy, with the compiler loaded."""
    load_kernel()
    print("waiting", os.getpid(), flush=True)
    while True:
        pass


def leak() -> None:
    start_slowly()
    allocate(1024 * MIB)
    for _ in range(30):
        allocate(8 * MIB)  # leaks
        time.sleep(0.1)


def orphan() -> None:
    start()
    allocate(4096 * MIB)
    worker = os.fork()
    if worker == 0:
        sys.stdout.close()
        time.sleep(float(sys.argv[2]))
        os._exit(0)
    print("forked", os.getpid(), worker, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def forget() -> None:
    """Fails while the tracer is stopped, in code whose memory is reused before it goes on."""
    start_slowly()
    code = compile("x = 1\n" * 6 + "allocate(size)", __file__, "exec")
    exec(code, {"allocate": allocate, "size": MIB})
    time.sleep(1)
    os.system(sys.argv[2].replace("$PPID", str(os.getppid())))
    with contextlib.suppress(MemoryError):
        exec(code, {"allocate": allocate, "size": 30 * 1024 * MIB})
    size = len(code.co_linetable)
    del code
    litter = [b"\xdf" * size for _ in range(10_000)]
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(1)
    litter.clear()


def gorge() -> None:
    """Runs out of memory after a burst of allocations, while nvtap cannot look."""
    start()
    time.sleep(1)
    os.kill(os.getppid(), signal.SIGSTOP)
    with contextlib.suppress(MemoryError):
        while True:
            allocate(24 * MIB)  # gorges
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(3)


def fork() -> None:
    """Like a pool of workers, it survives the error of one."""
    start()
    if os.fork() == 0:
        with contextlib.suppress(MemoryError):
            allocate(MIB)
        os._exit(0)
    os.wait()


def ask_version() -> None:
    """Begins as a CUDA runtime does, which goes on only if libcuda is new enough."""
    version = ctypes.c_int()
    if cuda.cuDriverGetVersion(ctypes.byref(version)) == 0 and version.value >= int(sys.argv[2]):
        start()
    sys.exit(int(sys.argv[3]))


def load_kernel() -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
    start()
    ptx = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n"
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuModuleLoadData(ctypes.byref(module), ptx)
    cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"k")
    return module, kernel


def make(function: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    assert cuda[function](ctypes.byref(handle), 0) == 0
    return handle


def misshape() -> None:
    _, kernel = load_kernel()
    sys.exit(cuda.cuLaunchKernel(kernel, 1, 1, 1, 2048, 1, 1, 0, None, None, None))


def pick_absent_gpu() -> None:
    start()
    sys.exit(cuda.cuDeviceGet(ctypes.byref(ctypes.c_int()), 5))


def ask_for_absent_variable() -> None:
    module, _ = load_kernel()
    sys.exit(cuda.cuModuleGetGlobal_v2(ctypes.byref(ctypes.c_uint64()), None, module, b"v") != 0)


def ask_for_too_much_shared_memory() -> None:
    max_dynamic_shared_size = 8
    _, kernel = load_kernel()
    sys.exit(cuda.cuFuncSetAttribute(kernel, max_dynamic_shared_size, MIB))


def record_foreign_event() -> None:
    start()
    event = make("cuEventCreate")
    start()
    sys.exit(cuda.cuEventRecord(event, make("cuStreamCreate")) != 0)


def leave_capture_unjoined() -> None:
    _, kernel = load_kernel()
    main, side, event = make("cuStreamCreate"), make("cuStreamCreate"), make("cuEventCreate")
    assert cuda.cuStreamBeginCapture_v2(main, 0) == 0
    assert cuda.cuEventRecord(event, main) == 0
    assert cuda.cuStreamWaitEvent(side, event, 0) == 0
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, side, None, None) == 0
    sys.exit(cuda.cuStreamEndCapture(main, ctypes.byref(ctypes.c_void_p())) != 0)


def cramp() -> None:
    start()
    resource.setrlimit(resource.RLIMIT_AS, (4096 * MIB, 4096 * MIB))
    allocate(8192 * MIB)


def overdraw_pool() -> None:
    start()
    allocate(4096 * MIB)
    size = ctypes.c_size_t(40 * 1024 * MIB)
    sys.exit(cuda.cuMemAllocAsync(ctypes.byref(ctypes.c_uint64()), size, None) != 0)


def free_twice() -> None:
    start()
    pointer = ctypes.c_uint64()
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(MIB)) == 0
    sys.exit(cuda.cuMemFree_v2(pointer) or cuda.cuMemFree_v2(pointer))


def crash() -> None:
    start()
    cuda.cuMemAlloc_v2(ctypes.c_void_p(8), ctypes.c_size_t(MIB))


def crash_elsewhere() -> None:
    start()
    ctypes.string_at(8, 1)


def die() -> None:
    start()
    os.kill(os.getpid(), signal.Signals[sys.argv[2]])


def need_jit() -> None:
    os.environ["CUDA_DISABLE_PTX_JIT"] = "1"
    module, _ = load_kernel()
    # By now the load's own record is written, so the consequence comes last.
    time.sleep(0.3)
    sys.exit(cuda.cuModuleGetFunction(ctypes.byref(ctypes.c_void_p()), module, b"k") != 0)


def ask_new_ptx_for_managed_variable() -> None:
    """That is the first thing that the runtime asks of a module that has one."""
    start()
    ptx = b".version 99.0\n.target sm_75\n.address_size 64\n.global .attribute(.managed) .u32 m;\n"
    library, address = ctypes.c_void_p(), ctypes.c_uint64()
    assert cuda.cuLibraryLoadData(ctypes.byref(library), ptx, 0, 0, 0, 0, 0, 0) == 0
    sys.exit(cuda.cuLibraryGetManaged(ctypes.byref(address), None, library, b"m") != 0)


def give_up() -> None:
    start()
    sys.exit(1)


def ask_for_code() -> None:
    """Loads the images at the given offsets of a file, as a runtime does, and asks for each.

    It ends if it is refused the last one.
    """
    start()
    with open(sys.argv[2], "rb") as file:
        images = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for offset in sys.argv[3:]:
        image = ctypes.byref(ctypes.c_char.from_buffer(images, int(offset)))
        library, module = ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cuLibraryLoadData(ctypes.byref(library), image, 0, 0, 0, 0, 0, 0) == 0
        result = cuda.cuLibraryGetModule(ctypes.byref(module), library)
    sys.exit(result)


def relink() -> None:
    """Loads the first fatbin as a program built with -rdc does, with the others as its parts."""
    start()
    images = [ctypes.create_string_buffer(Path(name).read_bytes()) for name in sys.argv[2:]]
    linked, *parts = map(ctypes.addressof, images)
    ended_parts = (ctypes.c_void_p * len(images))(*parts)
    wrapper = struct.pack("IIPP", 0x466243B1, 2, linked, ctypes.addressof(ended_parts))
    library, module = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuLibraryLoadData(ctypes.byref(library), wrapper, 0, 0, 0, 0, 0, 0) == 0
    assert cuda.cuLibraryGetModule(ctypes.byref(module), library) == 0
    sys.exit(cuda.cuModuleGetFunction(ctypes.byref(ctypes.c_void_p()), module, b"scale") != 0)


globals()[sys.argv[1]]()
