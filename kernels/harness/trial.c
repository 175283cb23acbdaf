#include "kernels/harness/trial.h"

#include <inttypes.h>
#include <stdlib.h>

int64_t tn_trial_between(tn_trial *trial, int64_t low, int64_t high) {
    return low + (int64_t)(tn_random_bits(&trial->random) % (uint64_t)(high - low + 1));
}

int64_t tn_trial_size(tn_trial *trial, int64_t small, int64_t large) {
    int64_t size =
        trial->large ? tn_trial_between(trial, tn_divide_up(large, 2), large) : tn_trial_between(trial, 1, small);
    if (trial->aligned) return size >= 8 ? size / 8 * 8 : size;
    const int64_t kind = trial->large ? -1 : tn_trial_between(trial, 0, 5);
    return kind == 0 ? tn_min(size % 3 + 1, small) : kind == 1 && size >= 16 ? size / 16 * 16 : size;
}

static tn_operand *new_operand(tn_trial *trial, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                               int64_t stride) {
    tn_error *error = trial->device->error;
    if (trial->count == TN_TRIAL_OPERANDS) return tn_fail_null(error, "a case has too many operands");
    tn_operand *operand = &trial->operands[trial->count++];
    const int64_t bytes = ((rows - 1) * stride + columns) * tn_dtype_size(dtype);
    *operand = (tn_operand){name, {NULL, dtype, stride}, rows, columns, bytes, NULL, tn_allocate(error, bytes, 1)};
    operand->block = tn_pool_take(&trial->device->pool, bytes, error);
    if (!operand->values || !operand->block) return NULL;
    memset(operand->values, 0xff, (size_t)bytes);
    operand->matrix.data = operand->block->data;
    return operand;
}

static tn_matrix upload(tn_trial *trial, const tn_operand *operand) {
    tn_device *device = trial->device;
    const tn_status status = device->runtime->upload(device, operand->matrix.data, operand->values, operand->bytes);
    return status == TN_OK ? operand->matrix : (tn_matrix){0};
}

tn_matrix tn_trial_matrix(tn_trial *trial, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                          double deviation) {
    const int64_t gap = tn_trial_coin(trial) ? 0 : tn_trial_between(trial, 1, 9);
    const int64_t stride = tn_round_up(columns + gap, trial->aligned ? 8 : 1);
    const tn_operand *operand = new_operand(trial, name, dtype, rows, columns, stride);
    if (!operand) return (tn_matrix){0};
    if (trial->blank) { // but later draws are the same
        trial->random.position += isnan(deviation) ? 0 : 2 * (uint64_t)(rows * columns);
        return operand->matrix;
    }
    for (int64_t i = 0; i < rows && !isnan(deviation); i++)
        for (int64_t j = 0; j < columns; j++)
            tn_store(operand->values, dtype, i * stride + j, deviation * tn_random_normal(&trial->random));
    return upload(trial, operand);
}

void *tn_trial_array(tn_trial *trial, const char *name, tn_dtype dtype, int64_t count, const void *values) {
    const tn_operand *operand = new_operand(trial, name, dtype, 1, count, count);
    if (!operand) return NULL;
    if (values) memcpy(operand->values, values, (size_t)operand->bytes);
    return upload(trial, operand).data;
}

tn_matrix tn_trial_codes(tn_trial *trial, int64_t count, int64_t stride, double size, tn_quantization *how) {
    how->levels = tn_trial_matrix(trial, "levels", TN_F32, 1, TN_LEVELS, 1).data;
    how->scales = tn_trial_matrix(trial, "scales", TN_F32, 1, ((count - 1) >> how->shift) + 1, size).data;
    uint8_t *bytes = tn_allocate(trial->device->error, (count + 1) / 2, 1);
    for (int64_t i = 0; bytes && i < (count + 1) / 2; i++) bytes[i] = (uint8_t)tn_random_bits(&trial->random);
    const tn_matrix codes = {tn_trial_array(trial, "codes", TN_U8, (count + 1) / 2, bytes), TN_4_BIT, stride};
    free(bytes);
    return codes;
}

// Tensor cores truncate a sum after every 16 terms, so their errors add up. In fp32 a GPU may add all k terms in one
// chain, rounding to nearest, and those errors add up as a random walk does. The CPU's sums are made in blocks.
void tn_trial_allow_for_sums(tn_trial *trial, int64_t k) {
    if (trial->device->tensor_cores && trial->dtype != TN_F32)
        trial->roundings = 3, trial->truncations = (double)k / 16;
    else if (trial->device->remote)
        trial->truncations = sqrt((double)k);
}

static tn_status fetch(tn_trial *trial) {
    tn_device *device = trial->device;
    for (const tn_operand *operand = trial->operands; operand < trial->operands + trial->count; operand++)
        TN_TRY(device->runtime->download(device, operand->values, operand->matrix.data, operand->bytes));
    return device->runtime->wait(device);
}

// The largest relative error of rounding to a 16-bit type.
static double half_step(tn_dtype dtype) { return dtype == TN_BF16 ? 0x1p-8 : dtype == TN_F16 ? 0x1p-11 : 0; }

// An error is measured against the element and against the operand's typical size, or the inputs' size of 1 if that is
// larger, since a sum may cancel. Integers, and the gaps between rows, must be equal.
static tn_status compare_operand(const tn_trial *trial, const tn_operand *tested, const tn_operand *reference) {
    const tn_dtype dtype = reference->matrix.dtype;
    const int64_t size = tn_dtype_size(dtype), stride = reference->matrix.stride;
    const int64_t count = (reference->rows - 1) * stride + reference->columns;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = tn_load(reference->values, dtype, i);
        if (isfinite(value)) squares += value * value;
    }
    const double typical = fmax(sqrt(squares / (double)(reference->rows * reference->columns)), 1);
    const double shared = 4e-6 + trial->truncations * 0x1p-23 + trial->roundings * half_step(trial->dtype);
    const double own = 2 * half_step(dtype);
    for (int64_t i = 0; i < count; i++) {
        if (memcmp((char *)tested->values + i * size, (char *)reference->values + i * size, (size_t)size) == 0)
            continue;
        const double got = tn_load(tested->values, dtype, i), wanted = tn_load(reference->values, dtype, i);
        const double allowed = own * fabs(wanted) + shared * (fabs(wanted) + typical);
        if (tn_dtype_is_float(dtype) && fabs(got - wanted) <= allowed) continue;
        return tn_fail(trial->device->error, "%s[%" PRId64 "][%" PRId64 "] is %.9g, and the reference's is %.9g%s",
                       tested->name, i / stride, i % stride, got, wanted,
                       i % stride >= reference->columns ? " (outside the row)" : "");
    }
    return TN_OK;
}

tn_status tn_trial_compare(tn_trial *tested, tn_trial *reference) {
    TN_TRY(fetch(tested));
    TN_TRY(fetch(reference));
    for (int64_t i = 0; i < reference->count; i++)
        TN_TRY(compare_operand(tested, &tested->operands[i], &reference->operands[i]));
    return TN_OK;
}

tn_status tn_trial_compare_bits(tn_trial *again, const tn_trial *first) {
    TN_TRY(fetch(again));
    for (int64_t i = 0; i < first->count; i++)
        if (memcmp(again->operands[i].values, first->operands[i].values, (size_t)first->operands[i].bytes) != 0)
            return tn_fail(again->device->error, "%s differs from one run to the next", first->operands[i].name);
    return TN_OK;
}

void tn_trial_free(tn_trial *trial) {
    for (int64_t i = 0; i < trial->count; i++) {
        tn_pool_give(&trial->device->pool, trial->operands[i].block);
        free(trial->operands[i].values);
    }
}
