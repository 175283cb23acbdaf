// Runs a kernel. Blocks go one at a time, and each warp runs as far as it can before the next starts, which is what
// exposes a missing barrier. Shared memory starts as NaN, and so does the destination of a copy until it is waited for.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/emulator.h"
#include "tests/emulator/fiber.h"

enum { MOST_THREADS = 1024, MOST_COPIES = 64, COPY_BYTES = 16, SHARED_WITHOUT_ASKING = 48 << 10, MOST_KERNELS = 128 };

typedef struct thread {
    fiber *fiber;
    enum { AT_WARP, AT_BLOCK, FINISHED } state;
    int copy_count;
    void (*together)(void *const[LANES]);
    void *operand;
    struct copy {
        void *shared;
        const void *global;
    } copies[MOST_COPIES];
} thread;

uint3 threadIdx, blockIdx, blockDim, gridDim;
static thread threads[MOST_THREADS];
static const emulated_launch *current;
static char *shared_bytes;

static struct allowance {
    const void *kernel;
    size_t bytes;
} allowances[MOST_KERNELS];

static thread *self(void) { return &threads[threadIdx.x]; }
static unsigned nth(unsigned i, unsigned count) { return card()->reverse ? count - 1 - i : i; }

void *block_memory(void) {
    REQUIRE(current->shared_bytes, "a kernel uses shared memory that its launch did not ask for");
    return shared_bytes;
}

void require_block_memory(const void *start, size_t bytes, const char *what) {
    const uintptr_t offset = (uintptr_t)start - (uintptr_t)shared_bytes;
    REQUIRE(offset < current->shared_bytes && offset + bytes <= current->shared_bytes, "%s is outside shared memory",
            what);
    REQUIRE(offset % bytes == 0, "%s is misaligned", what);
}

void meet_block(void) {
    self()->state = AT_BLOCK;
    fiber_pause();
}

void meet_warp(void (*together)(void *const[LANES]), void *operand) {
    self()->state = AT_WARP;
    self()->together = together;
    self()->operand = operand;
    fiber_pause();
}

void start_copy(void *shared, const void *global) {
    require_block_memory(shared, COPY_BYTES, "cp.async's destination");
    REQUIRE((uintptr_t)global % COPY_BYTES == 0, "cp.async's source is misaligned");
    REQUIRE(self()->copy_count < MOST_COPIES, "a thread has more copies under way than the emulator holds");
    memset(shared, 0xff, COPY_BYTES);
    self()->copies[self()->copy_count++] = (struct copy){shared, global};
}

void finish_copies(void) {
    static const char zeros[COPY_BYTES];
    for (const struct copy *copy = self()->copies; copy < self()->copies + self()->copy_count; copy++)
        memcpy(copy->shared, copy->global ? copy->global : zeros, COPY_BYTES);
    self()->copy_count = 0;
}

static void run_kernels_for_ever(void) {
    for (;;) {
        current->call(current->kernel, current->arguments);
        REQUIRE(!self()->copy_count, "a thread ended with a copy under way");
        self()->state = FINISHED;
        fiber_pause();
    }
}

// Until all its lanes are at a barrier, or all have finished.
static void run_warp(unsigned warp) {
    thread *lanes = &threads[(size_t)warp * LANES];
    for (;;) {
        void *operands[LANES];
        for (unsigned i = 0; i < LANES; i++) {
            threadIdx.x = warp * LANES + nth(i, LANES);
            if (!self()->fiber) self()->fiber = fiber_new(run_kernels_for_ever);
            fiber_resume(self()->fiber);
        }
        for (int i = 0; i < LANES; i++) {
            REQUIRE(lanes[i].state == lanes[0].state &&
                        (lanes[0].state != AT_WARP || lanes[i].together == lanes[0].together),
                    "lane %d of warp %u did not reach the same shuffle or barrier as lane 0", i, warp);
            operands[i] = lanes[i].operand;
        }
        if (lanes[0].state != AT_WARP) return;
        if (lanes[0].together) lanes[0].together(operands);
    }
}

static void run_block(void) {
    const unsigned warps = blockDim.x / LANES;
    memset(shared_bytes, 0xff, current->shared_bytes);
    do {
        for (unsigned i = 0; i < warps; i++) run_warp(nth(i, warps));
        for (size_t i = 0; i < warps; i++)
            REQUIRE(threads[i * LANES].state == threads[0].state, "warp %zu did not reach the same barrier as warp 0",
                    i);
    } while (threads[0].state == AT_BLOCK);
}

static void run_grid(void *arguments) {
    current = arguments;
    shared_bytes = zeroed(current->shared_bytes);
    blockDim = (uint3){current->threads, 1, 1};
    gridDim = (uint3){current->blocks, 1, 1};
    for (unsigned i = 0; i < gridDim.x; i++) {
        blockIdx.x = nth(i, gridDim.x);
        run_block();
    }
    free(shared_bytes);
}

static struct allowance *allowance_of(const void *kernel) {
    struct allowance *found = allowances;
    while (found->kernel && found->kernel != kernel) REQUIRE(++found < allowances + MOST_KERNELS, "too many kernels");
    if (!found->kernel) *found = (struct allowance){kernel, SHARED_WITHOUT_ASKING};
    return found;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    MAY_FAIL();
    REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, "the emulator lacks attribute %d", (int)attr);
    REQUIRE(value <= card()->shared_bytes, "a kernel asks for %d bytes of shared memory, more than the card has",
            value);
    allowance_of(func)->bytes = (size_t)value;
    return cudaSuccess;
}

static void list_launch(const emulated_launch *launch) {
    static FILE *list;
    const char *path = getenv("EMULATOR_LAUNCHES");
    if (!path) return;
    Dl_info module;
    REQUIRE(dladdr((const void *)launch->kernel, &module) && (list || (list = fopen(path, "we"))), "cannot write %s",
            path);
    fprintf(list, "%td %u %zu\n", (const char *)launch->kernel - (const char *)module.dli_fbase, launch->threads,
            launch->shared_bytes);
}

cudaError_t launch_kernel(const emulated_launch *launch, cudaStream_t stream) {
    MAY_FAIL();
    REQUIRE(card_of(stream) == card_in_use(), "a kernel went to a stream of another card than the thread's");
    REQUIRE(launch->blocks >= 1 && launch->blocks <= INT32_MAX, "a grid has %u blocks", launch->blocks);
    REQUIRE(launch->threads >= 1 && launch->threads <= MOST_THREADS && launch->threads % LANES == 0,
            "a block has %u threads", launch->threads);
    REQUIRE(launch->shared_bytes <= allowance_of((const void *)launch->kernel)->bytes,
            "a kernel uses %zu bytes of shared memory without asking", launch->shared_bytes);
    for (size_t i = 0; i < launch->argument_bytes / sizeof(uint64_t); i++)
        REQUIRE(!is_host_pointer(launch->arguments[i]), "a kernel was given a host pointer, at byte %zu",
                i * sizeof(uint64_t));
    list_launch(launch);
    note("kernel %u", launch->blocks);
    enqueue(stream, card()->dry ? NULL : run_grid, launch, sizeof *launch);
    return cudaSuccess;
}
