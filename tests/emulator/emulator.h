// A GPU on the CPU, for tests. It runs the CUDA back end's own host code and kernels, and ends the process with status
// 97 at the first thing that NVIDIA's documentation forbids or leaves undefined. It says nothing of speed.
//
// It builds as libcuda.so.1 and libtenter-cuda.so, so LD_LIBRARY_PATH turns it on. These change it:
//   EMULATOR_CARD=h100|rtx3090|t4|none   the second lacks cuBLASLt's epilogues; the third is too old
//   EMULATOR_CARDS=N       how many the machine has
//   EMULATOR_REVERSE=1     streams run as late as they may, not as early; blocks, warps and lanes run backwards
//   EMULATOR_MIB=N         the card's memory
//   EMULATOR_TAKEN_MIB=N   how much of it other programs hold
//   EMULATOR_CUDNN=1       the machine has cuDNN
//   EMULATOR_QUICKEST=1|2  that one of cuBLASLt's algorithms is timed as by far the quickest
//   EMULATOR_DRY=1         nothing runs, and every download gives ones: for counting at full size
//   EMULATOR_EXPERTS=N     in a dry run, a download of 1 KiB or more is a router's picks instead, of each in turn
//   EMULATOR_LOG=FILE      a line for each launch, copy, allocation, transfer and wait; in a job, of rank 0
//   EMULATOR_LAUNCHES=FILE for each launch, the kernel's address in the module, its threads and its shared bytes
//   EMULATOR_FAIL_CALL=N   that call to the runtime or to cuBLASLt fails
//   EMULATOR_FLAW=NAME     a library misbehaves in that way; the mocks' calls of has_flaw have the names
#ifndef EMULATOR_H
#define EMULATOR_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// For the NCCL mock and for plugins' kernels, which are in libraries of their own.
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- card.c ----

typedef struct emulated_card {
    const char *name;
    int major, minor, shared_bytes;
    bool epilogues, reverse, dry;
    int experts;
    uint64_t quickest;
    int64_t memory_bytes, taken_bytes; // the first is what is left for this process
} emulated_card;

const emulated_card *card(void);
int card_in_use(void);
__attribute__((noreturn, format(printf, 1, 2))) void fault(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fault(__VA_ARGS__))
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
// Counts a call, and says whether it is the one that must fail.
bool call_fails(void);
bool has_flaw(const char *name);
// Makes `error` the one that cudaGetLastError gives.
cudaError_t failure(cudaError_t error);
#define MAY_FAIL() \
    if (call_fails()) return failure(cudaErrorUnknown)
void *zeroed(size_t bytes);

// To fp32, toward zero, as tensor cores round their sums.
static inline float truncated(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= ~((UINT64_C(1) << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1);
    memcpy(&value, &bits, sizeof bits);
    return (float)value;
}

// ---- memory.c ----

// Device memory can be touched only between these two.
void open_memory(void);
void close_memory(void);
void require_device_memory(const void *start, size_t bytes, const char *what);
bool is_host_pointer(uint64_t word);

// ---- streams.c ----

int card_of(cudaStream_t stream);
// Whether it has a stream.
bool is_card_open(int index);
// Runs `run` later, on a copy of the arguments.
void enqueue(cudaStream_t stream, void (*run)(void *arguments), const void *arguments, size_t bytes);
// Puts the clock of events forward, by far more than any work takes.
void take_long(void);
// Runs what the stream has queued, and nothing that it does not wait for.
void catch_up(cudaStream_t stream);

// Whether the stream is being captured. If so, the graph gets that many more nodes, and nothing may be enqueued.
bool capture(cudaStream_t stream, int nodes);

// ---- grid.c ----

enum { LANES = 32 };
typedef void any_kernel(void);

typedef struct emulated_launch {
    any_kernel *kernel;
    void (*call)(any_kernel *kernel, const void *arguments);
    unsigned blocks, threads;
    size_t shared_bytes, argument_bytes;
    uint64_t arguments[128];
} emulated_launch;

cudaError_t launch_kernel(const emulated_launch *launch, cudaStream_t stream);

// Of the thread that is running.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void *block_memory(void);
void require_block_memory(const void *start, size_t bytes, const char *what);
void meet_block(void);
// Once the whole warp has called it with the same function, that runs once, on all lanes' operands.
void meet_warp(void (*together)(void *const operands[LANES]), void *operand);
// `global` may be NULL, for zeros.
void start_copy(void *shared, const void *global);
void finish_copies(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
