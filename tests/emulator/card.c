// The card's settings and description, errors, and the log.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/emulator.h"

enum { FAULT_STATUS = 97 };

static cudaError_t last_error;
static _Thread_local int chosen_card;

static int64_t setting(const char *name, int64_t fallback) {
    const char *text = getenv(name);
    return text && *text ? strtoll(text, NULL, 10) : fallback;
}

// The limits are those of the programming guide's table of compute capabilities.
const emulated_card *card(void) {
    static const emulated_card cards[] = {{.name = "h100", 9, 0, 227 << 10, true},
                                          {.name = "rtx3090", 8, 6, 99 << 10, false},
                                          {.name = "t4", 7, 5, 64 << 10, false}};
    static emulated_card chosen;
    if (chosen.name) return &chosen;
    const char *name = getenv("EMULATOR_CARD");
    for (size_t i = 0; i < sizeof cards / sizeof cards[0]; i++)
        if (strcmp(cards[i].name, name ? name : "h100") == 0) chosen = cards[i];
    REQUIRE(chosen.name, "there is no card %s", name);
    chosen.reverse = setting("EMULATOR_REVERSE", 0);
    chosen.quickest = (uint64_t)setting("EMULATOR_QUICKEST", 0);
    chosen.dry = setting("EMULATOR_DRY", 0);
    chosen.experts = (int)setting("EMULATOR_EXPERTS", 0);
    chosen.taken_bytes = setting("EMULATOR_TAKEN_MIB", 0) << 20;
    chosen.memory_bytes = (setting("EMULATOR_MIB", 1024) << 20) - chosen.taken_bytes;
    return &chosen;
}

void fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(FAULT_STATUS);
}

void note(const char *format, ...) {
    static FILE *log;
    const char *path = getenv("EMULATOR_LOG");
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!path || (rank && strcmp(rank, "0") != 0)) return;
    REQUIRE(log || (log = fopen(path, "we")), "cannot write %s", path);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log, format, arguments);
    fputc('\n', log);
    va_end(arguments);
}

bool call_fails(void) {
    static int64_t calls;
    const bool fails = ++calls == setting("EMULATOR_FAIL_CALL", 0);
    note(fails ? "failed" : "call");
    return fails;
}

bool has_flaw(const char *name) {
    const char *flaw = getenv("EMULATOR_FLAW");
    return flaw && strcmp(flaw, name) == 0;
}

cudaError_t failure(cudaError_t error) { return last_error = error; }

void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    REQUIRE(memory, "the host is out of memory");
    return memory;
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "unknown error";
}

// Two multiprocessors, so that small inputs take the paths on which a thread has several items.
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    MAY_FAIL();
    REQUIRE(device >= 0 && device < setting("EMULATOR_CARDS", 1), "there is no card %d", device);
    *prop = (struct cudaDeviceProp){.major = card()->major, .minor = card()->minor, .multiProcessorCount = 2};
    snprintf(prop->name, sizeof prop->name, "emulated %s", card()->name);
    return cudaSuccess;
}

int card_in_use(void) { return chosen_card; }

cudaError_t cudaGetDevice(int *device) {
    *device = chosen_card;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    chosen_card = device;
    MAY_FAIL();
    REQUIRE(device >= 0 && device < setting("EMULATOR_CARDS", 1), "there is no card %d", device);
    return cudaSuccess;
}
