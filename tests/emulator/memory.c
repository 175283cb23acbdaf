// Device memory is one mapping that the host cannot touch. A new allocation holds NaN, and has a guard on either side
// that shows a stray write when it is freed; under ASan a stray read shows at once.
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/emulator.h"

enum { GUARD = 256, GUARD_BYTE = 0xfe, NAN_BYTE = 0xff };

typedef struct allocation {
    char *start;
    size_t bytes;
    struct allocation *next;
} allocation;

static char *arena;
static size_t touched_bytes;
static allocation *on_device; // by address
static allocation *pinned;
static bool is_open;
static struct sigaction earlier_handler;

static bool in_arena(const void *pointer) {
    return arena && (uintptr_t)pointer - (uintptr_t)arena < (uint64_t)card()->memory_bytes;
}

static void on_bad_access(int number, siginfo_t *about, void *context) {
    (void)context;
    if (in_arena(about->si_addr))
        fault(is_open ? "a kernel went outside all allocations" : "the host touched device memory");
    sigaction(number, &earlier_handler, NULL);
}

static void map_arena(void) {
    arena = mmap(NULL, (size_t)card()->memory_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(arena != MAP_FAILED, "cannot map the card's memory");
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_bad_access, .sa_flags = SA_SIGINFO}, &earlier_handler);
}

static void protect(const void *start, size_t bytes, int access) {
    const size_t before = (uintptr_t)start % (size_t)getpagesize();
    REQUIRE(card()->dry || mprotect((char *)start - before, before + bytes, access) == 0, "mprotect failed");
}

void open_memory(void) {
    is_open = true;
    protect(arena, touched_bytes, PROT_READ | PROT_WRITE);
}

void close_memory(void) {
    is_open = false;
    protect(arena, touched_bytes, PROT_NONE);
}

static bool holds(const allocation *list, const void *start, size_t bytes) {
    for (; list; list = list->next)
        if ((const char *)start >= list->start && (const char *)start + bytes <= list->start + list->bytes) return true;
    return false;
}

void require_device_memory(const void *start, size_t bytes, const char *what) {
    REQUIRE(holds(on_device, start, bytes), "%s is not within one allocation on the device", what);
}

// Lower addresses may be sizes, or ASan's shadow.
bool is_host_pointer(uint64_t word) {
    const uint64_t page = (uint64_t)getpagesize();
    char *start = (char *)(word / page * page); // NOLINT(performance-no-int-to-ptr)
    unsigned char resident;
    return word >> 46 && !(word >> 48) && !in_arena(start) && mincore(start, page, &resident) == 0;
}

static size_t with_guards(size_t bytes) { return (bytes + GUARD - 1) / GUARD * GUARD + 2UL * GUARD; }

static void prepare(const allocation *made) {
    char *outer = made->start - GUARD;
    protect(outer, with_guards(made->bytes), PROT_READ | PROT_WRITE);
    ASAN_UNPOISON_MEMORY_REGION(outer, with_guards(made->bytes));
    memset(outer, GUARD_BYTE, with_guards(made->bytes));
    memset(made->start, NAN_BYTE, made->bytes);
    ASAN_POISON_MEMORY_REGION(outer, with_guards(made->bytes));
    ASAN_UNPOISON_MEMORY_REGION(made->start, made->bytes);
    protect(outer, with_guards(made->bytes), PROT_NONE);
}

static cudaError_t allocate(void **pointer, size_t bytes) {
    MAY_FAIL();
    if (!arena) map_arena();
    char *outer = arena;
    allocation **link = &on_device;
    for (; *link && outer + with_guards(bytes) > (*link)->start - GUARD; link = &(*link)->next)
        outer = (*link)->start - GUARD + with_guards((*link)->bytes);
    const size_t end = (size_t)(outer - arena) + with_guards(bytes);
    if (end > (size_t)card()->memory_bytes) return failure(cudaErrorMemoryAllocation);
    if (end > touched_bytes) touched_bytes = end;
    allocation *made = zeroed(sizeof *made);
    *made = (allocation){outer + GUARD, bytes, *link};
    *link = made;
    if (!card()->dry) prepare(made);
    note("allocate %zu", bytes);
    *pointer = made->start;
    return cudaSuccess;
}

static allocation unlink_from(allocation **link, const void *start) {
    while (*link && (*link)->start != start) link = &(*link)->next;
    REQUIRE(*link, "what was freed is not an allocation");
    const allocation found = **link;
    free(*link);
    *link = found.next;
    return found;
}

static void release(void *arguments) {
    const allocation gone = unlink_from(&on_device, *(void **)arguments);
    const size_t outer_bytes = with_guards(gone.bytes);
    unsigned char *outer = (unsigned char *)gone.start - GUARD;
    note("free %zu", gone.bytes);
    if (card()->dry) return;
    protect(outer, outer_bytes, PROT_READ | PROT_WRITE);
    ASAN_UNPOISON_MEMORY_REGION(outer, outer_bytes);
    for (size_t i = 0; i < outer_bytes; i = i + 1 == GUARD ? GUARD + gone.bytes : i + 1)
        REQUIRE(outer[i] == GUARD_BYTE, "something wrote outside an allocation of %zu bytes", gone.bytes);
    ASAN_POISON_MEMORY_REGION(outer, outer_bytes);
    if (!is_open) protect(outer, outer_bytes, PROT_NONE);
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    REQUIRE(is_card_open(card_in_use()), "memory was taken on card %d, which is not in use", card_in_use());
    return allocate(devPtr, size);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    MAY_FAIL();
    *total = (size_t)(card()->memory_bytes + card()->taken_bytes);
    *free = (size_t)card()->memory_bytes;
    for (const allocation *it = on_device; it; it = it->next) *free -= it->bytes;
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
    (void)hStream;
    return allocate(devPtr, size);
}

// The documentation does not promise that it waits for queued work, so that work then finds the memory gone.
cudaError_t cudaFree(void *devPtr) {
    release(&devPtr);
    MAY_FAIL();
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
    enqueue(hStream, release, &devPtr, sizeof devPtr);
    MAY_FAIL();
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    MAY_FAIL();
    allocation *made = zeroed(sizeof *made);
    *made = (allocation){*ptr = zeroed(size), size, pinned};
    pinned = made;
    note("allocate_pinned %zu", size);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    free(unlink_from(&pinned, ptr).start);
    MAY_FAIL();
    return cudaSuccess;
}

typedef struct transfer {
    void *to;
    const void *from; // or NULL, to fill
    size_t bytes;
    enum cudaMemcpyKind kind;
    int value;
} transfer;

// Pageable memory is allowed by CUDA, but makes the host wait.
static void check_end(const void *start, size_t bytes, bool on_host, const char *what) {
    if (on_host)
        REQUIRE(holds(pinned, start, bytes), "%s is not pinned memory", what);
    else
        require_device_memory(start, bytes, what);
}

static void run_transfer(void *arguments) {
    const transfer *it = arguments;
    check_end(it->to, it->bytes, it->kind == cudaMemcpyDeviceToHost, "a copy's destination");
    if (it->from) check_end(it->from, it->bytes, it->kind == cudaMemcpyHostToDevice, "a copy's source");
    if (card()->dry) {
        for (size_t i = 0; it->kind == cudaMemcpyDeviceToHost && i < it->bytes / sizeof(float); i++)
            if (card()->experts && it->bytes >= 1024)
                ((int32_t *)it->to)[i] = (int32_t)(i % (size_t)card()->experts);
            else
                ((float *)it->to)[i] = 1;
    } else if (it->from) {
        memcpy(it->to, it->from, it->bytes);
    } else {
        memset(it->to, it->value, it->bytes);
    }
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream) {
    MAY_FAIL();
    REQUIRE(src, "a copy has no source");
    note("%s %zu",
         kind == cudaMemcpyHostToDevice   ? "upload"
         : kind == cudaMemcpyDeviceToHost ? "download"
                                          : "copy",
         count);
    enqueue(stream, run_transfer, &(transfer){dst, src, count, kind, 0}, sizeof(transfer));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    MAY_FAIL();
    note("fill %zu", count);
    enqueue(stream, run_transfer, &(transfer){devPtr, NULL, count, cudaMemcpyDeviceToDevice, value}, sizeof(transfer));
    return cudaSuccess;
}

// After a call that failed, what is left cannot safely be freed.
__attribute__((destructor)) static void check_for_leaks(void) {
    REQUIRE((!on_device && !pinned) || getenv("EMULATOR_FAIL_CALL"), "memory is still allocated at exit");
}
