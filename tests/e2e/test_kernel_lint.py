"""tools/lint-kernels is worth only what it catches."""

import runpy
import shutil
import subprocess

from support.emulator import needs_toolkit
from support.plugins import once
from support.tenter import ROOT

pytestmark = [needs_toolkit, once]

KERNELS = """
#define MMA(sums, x) asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, " \\
    "{%0,%1,%2,%3};" : "+f"(sums.x_), "+f"(sums.y_), "+f"(sums.z_), "+f"(sums.w_) : "r"(x))
struct __align__(16) four { float x_, y_, z_, w_; };

// Hot: tensor cores, 16-byte loads, 16-byte stores, 32 warps.
__global__ void sound(four *out, const uint4 *in, int count) {
    four sums = {};
    for (int i = threadIdx.x; i < count; i += 32) {
        const uint4 all = in[i];
        MMA(sums, all.x ^ all.y ^ all.z ^ all.w);
    }
    out[threadIdx.x] = sums;
}

// Hot: tensor cores, 16-byte loads, 16-byte stores, 32 warps, fairy dust.
template <int N> __global__ void __launch_bounds__(32 * (N + 3)) narrow(float *out, const uint4 *in, int count) {
    four sums = {};
    const uint4 all = in[threadIdx.x];
    MMA(sums, all.x ^ all.y ^ all.z ^ all.w);
    for (int i = threadIdx.x; i < count; i += 32) out[i] += sums.x_;
}
template __global__ void narrow<1>(float *, const uint4 *, int);

__global__ void __launch_bounds__(1024, 2) spills(volatile float *data) {
    float held[48];
#pragma unroll
    for (int i = 0; i < 48; i++) held[i] = data[i];
#pragma unroll
    for (int i = 0; i < 48; i++) data[i] = held[47 - i];
}

__global__ void greedy(float *out) { *out = 0; }
"""


def test_each_kind_of_fault_is_found_and_a_sound_kernel_passes(tmp_path):
    lint = runpy.run_path(str(ROOT / "tools/lint-kernels"))
    source, compiled = tmp_path / "planted.cu", tmp_path / "planted.o"
    source.write_text(KERNELS)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    subprocess.run([nvcc, "-arch=sm_80", "-c", source, "-o", compiled], check=True)
    shared_kib = {"sound": 0, "narrow<1>": 81, "greedy": 164}
    launches = {("rtx3090", name): {lint["Launch"](kib << 10, 128)} for name, kib in shared_kib.items()}
    rows, faults = lint["check"](compiled, lint["read_declarations"]([source]), launches)
    assert [row.split(" | ")[-1] for row in rows if "sound" in row] == ["64 |"]
    assert [fault.removeprefix("planted.cu: ").replace(" for sm_80", "").partition(":")[0] for fault in faults] == [
        "greedy needs more registers or shared memory than a multiprocessor has",
        "narrow<1> has no tensor cores in a loop",
        "narrow<1> has no 16-byte loads in a loop",
        "narrow<1> has no 16-byte stores",
        "narrow<1> fits 8 warps on a multiprocessor, not 32 warps",
        'narrow<1> declares "fairy dust", which is none of tensor cores, 16-byte loads, 16-byte stores and N warps',
        "spills spills, or keeps an array in local memory",
    ]
