#include <stdlib.h>

#include "kernels/reference/reference.h"

// One query of one head, and the keys [first, end) that it sees.
typedef struct query {
    const tn_attention_args *args;
    int64_t sample, head, position, first, end;
    int64_t row, column, kv_column; // where it is in the matrices
} query;

static query query_at(const tn_attention_args *args, int64_t index) {
    query q = {.args = args,
               .sample = index / args->length / args->heads,
               .head = index / args->length % args->heads,
               .position = index % args->length};
    q.row = q.sample * args->length + q.position;
    q.column = q.head * args->head_size;
    q.kv_column = q.head / (args->heads / args->kv_heads) * args->head_size;
    q.first = args->first_key ? args->first_key[q.row] : 0;
    q.end = args->causal ? q.position + 1 : args->length;
    return q;
}

// The query's row of one matrix times a key's row of another.
static double dot(const query *q, tn_matrix by_query, tn_matrix by_key, int64_t key) {
    double sum = 0;
    for (int64_t d = 0; d < q->args->head_size; d++)
        sum += get(by_query, q->row, q->column + d) * get(by_key, q->sample * q->args->length + key, q->kv_column + d);
    return sum;
}

static double capped_score(const query *q, int64_t key) {
    const double scaled = dot(q, q->args->q, q->args->k, key) * q->args->scale, cap = q->args->soft_cap;
    return cap != 0 ? cap * tanh(scaled / cap) : scaled;
}

static double score(const query *q, int64_t key) {
    const float *bias = q->args->key_bias;
    return capped_score(q, key) + (bias ? bias[(q->sample * q->args->heads + q->head) * q->args->length + key] : 0);
}

static double score_slope(const query *q, int64_t key) {
    return q->args->scale * (q->args->soft_cap != 0 ? 1 - pow(capped_score(q, key) / q->args->soft_cap, 2) : 1);
}

static double kept(const query *q, int64_t key) {
    const tn_dropout *dropout = &q->args->dropout;
    if (dropout->probability == 0) return 1;
    return tn_dropout_factor(dropout, tn_dropout_row(dropout, q->sample, q->head, q->position), key);
}

tn_status tn_reference_attention(tn_device *device, const tn_attention_args *args) {
    double *weights = tn_allocate(device->error, args->length, sizeof *weights);
    if (!weights) return TN_FAILED;
    for (int64_t i = 0; i < args->samples * args->heads * args->length; i++) {
        const query q = query_at(args, i);
        double largest = -INFINITY, sum = 0;
        for (int64_t key = q.first; key < q.end; key++) {
            weights[key] = score(&q, key);
            if (weights[key] > largest) largest = weights[key]; // fmax here crashes gcc 12 for Arm
        }
        for (int64_t key = q.first; key < q.end; key++) sum += weights[key] = exp(weights[key] - largest);
        for (int64_t key = q.first; key < q.end; key++) weights[key] *= kept(&q, key) / sum;
        args->log_sum_exp[i] = (float)(largest + log(sum));
        for (int64_t d = 0; d < args->head_size; d++) {
            double value = 0;
            for (int64_t key = q.first; key < q.end; key++)
                value += weights[key] * get(args->v, q.sample * args->length + key, q.kv_column + d);
            set(args->out, q.row, q.column + d, value);
        }
    }
    free(weights);
    return TN_OK;
}

// Adds one query's share to the gradients, which are fp64 so that the sums lose nothing.
static void backward_query(const tn_attention_backward_args *args, int64_t index, const tn_matrix sums[3]) {
    const tn_attention_args *forward = &args->forward;
    const query q = query_at(forward, index);
    double expected = 0;
    for (int64_t d = 0; d < forward->head_size; d++)
        expected += get(args->out_gradient, q.row, q.column + d) * get(forward->out, q.row, q.column + d);
    for (int64_t key = q.first; key < q.end; key++) {
        const int64_t key_row = q.sample * forward->length + key;
        const double probability = exp(score(&q, key) - forward->log_sum_exp[index]), keep = kept(&q, key);
        const double of_score =
            probability * (keep * dot(&q, args->out_gradient, forward->v, key) - expected) * score_slope(&q, key);
        for (int64_t d = 0; d < forward->head_size; d++) {
            const int64_t own = q.column + d, shared = q.kv_column + d;
            set_or_add(sums[0], q.row, own, of_score * get(forward->k, key_row, shared), true);
            set_or_add(sums[1], key_row, shared, of_score * get(forward->q, q.row, own), true);
            set_or_add(sums[2], key_row, shared, probability * keep * get(args->out_gradient, q.row, own), true);
        }
    }
}

tn_status tn_reference_attention_backward(tn_device *device, const tn_attention_backward_args *args) {
    const tn_attention_args *forward = &args->forward;
    const int64_t rows = forward->samples * forward->length, width = forward->heads * forward->head_size;
    double *memory = tn_allocate(device->error, 3 * rows * width, sizeof *memory);
    if (!memory) return TN_FAILED;
    const tn_matrix gradients[3] = {args->q_gradient, args->k_gradient, args->v_gradient};
    tn_matrix sums[3];
    for (int64_t part = 0; part < 3; part++) sums[part] = (tn_matrix){memory + part * rows * width, TN_F64, width};
    for (int64_t i = 0; i < rows * forward->heads; i++) backward_query(args, i, sums);
    for (int64_t part = 0; part < 3; part++)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < (part ? forward->kv_heads * forward->head_size : width); j++)
                set(gradients[part], i, j, get(sums[part], i, j));
    free(memory);
    return TN_OK;
}
