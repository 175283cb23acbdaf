#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <unistd.h>

#include "kernels/cpu/onednn.h"
#include "kernels/host_runtime.h"

typedef struct instruction_set {
    const char *title;
    const tn_kernels *kernels;
    bool (*supported)(void);
    bool bf16;
} instruction_set;

static bool always(void) { return true; }
extern const tn_kernels tn_generic_kernels;

#ifdef __x86_64__
#include <cpuid.h>

extern const tn_kernels tn_avx2_kernels, tn_avx512_kernels, tn_avx512bf16_kernels;

static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512bf16(void) { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }

static bool has_amx(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> 22 & 1;
}
#else
static bool has_amx(void) { return false; }
#endif

// The best comes first.
static const struct variant {
    const char *name;
    instruction_set set;
} variants[] = {
#ifdef __x86_64__
    {"cpu:avx512bf16", {"AVX-512 BF16", &tn_avx512bf16_kernels, has_avx512bf16, true}},
    {"cpu:avx512", {"AVX-512", &tn_avx512_kernels, has_avx512, false}},
    {"cpu:avx2", {"AVX2", &tn_avx2_kernels, has_avx2, false}},
#endif
#ifdef __aarch64__
    {"cpu:generic", {"NEON", &tn_generic_kernels, always, false}}, // which every such processor has
#else
    {"cpu:generic", {"128-bit vectors", &tn_generic_kernels, always, false}},
#endif
};

// The best set, with every matrix product that it can take given to oneDNN.
static const char onednn_variant[] = "cpu:onednn";

const char *tn_cpu_variant_name(int64_t index) {
    if (index < TN_COUNT(variants)) return variants[index].name;
    return index == TN_COUNT(variants) ? onednn_variant : NULL;
}

// NULL asks for the best.
static const instruction_set *find_set(const char *name) {
    for (int64_t i = 0; i < TN_COUNT(variants); i++)
        if ((!name || strcmp(name, variants[i].name) == 0) && variants[i].set.supported()) return &variants[i].set;
    return NULL;
}

bool tn_cpu_variant_available(const char *name) {
    return strcmp(name, onednn_variant) == 0 ? tn_onednn_built() : find_set(name) != NULL;
}

// The rest is for the other operand and the output, which stream past, and for a second thread on the core.
static int64_t share_of_l2(void) {
    const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); // which glibc does not know on Arm
    return bytes > 0 ? tn_min(bytes / 2, 384 << 10) : 256 << 10;
}

tn_device *tn_cpu_open(const char *name, tn_error *error) {
    const bool all_onednn = name && strcmp(name, onednn_variant) == 0;
    const instruction_set *set = find_set(all_onednn ? NULL : name);
    tn_cpu *cpu = (tn_cpu *)tn_host_device_new(sizeof *cpu, error);
    if (!cpu) return NULL;
    tn_device *device = &cpu->device;
    cpu->team = tn_team_new();
    cpu->operand_bytes = share_of_l2();
    device->workspace_bytes = (int64_t)cpu->team.size << 21; // a product's packed operands, and a block of sums
    device->kernels = *set->kernels;
    if (set->bf16) device->fast_dtypes[0] = TN_BF16;
    // Our products do not use AMX's tiles, which are several times faster than vectors for bf16.
    const bool for_amx = !name && has_amx() && tn_onednn_built();
    if ((all_onednn || for_amx) && tn_onednn_attach(cpu, all_onednn) != TN_OK) {
        device->runtime->close(device);
        return NULL;
    }
    snprintf(device->description, sizeof device->description, "cpu (%s%s, %d thread%s)", set->title,
             for_amx      ? ", AMX through oneDNN"
             : all_onednn ? ", oneDNN"
                          : "",
             cpu->team.size, cpu->team.size == 1 ? "" : "s");
    return device;
}
