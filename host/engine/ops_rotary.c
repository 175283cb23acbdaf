// Rotary position embedding. Sines and cosines are worked out on the host, once, for as many positions as are in use.
#include <stdlib.h>

#include "host/engine/batch.h"
#include "host/engine/joint.h"
#include "host/engine/kv_cache.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

enum { MOST_POSITIONS = 1 << 24 }; // beyond which fp32 cannot tell them apart

enum { TABLES = 4 }; // for a model whose layers differ, and a teacher beside it

typedef struct table {
    tn_tensor *frequencies, *turns; // held
} table;

static void free_tables(void *tables) {
    for (table *it = tables; it < (table *)tables + TABLES; it++) tn_release(it->frequencies), tn_release(it->turns);
    free(tables);
}

static bool is_for(const table *it, const float *frequencies, int64_t half) {
    return it->turns && it->frequencies->count == half &&
           memcmp(tn_data(it->frequencies), frequencies, (size_t)half * sizeof *frequencies) == 0;
}

// The table of these frequencies, or else an unused one, or else the last.
static table *find_table(tn_engine *engine, const float *frequencies, int64_t half) {
    if (!engine->rotary_tables.item)
        engine->rotary_tables = (tn_owned){tn_allocate(engine->error, TABLES, sizeof(table)), free_tables};
    table *it = engine->rotary_tables.item;
    for (int i = 1; it && i < TABLES && it->turns && !is_for(it, frequencies, half); i++) it++;
    return it;
}

static tn_tensor *turns_for(tn_engine *engine, tn_tensor *frequencies, int64_t positions) {
    const int64_t half = frequencies->count;
    const float *given = tn_read(engine, frequencies, TN_F32);
    table *kept = given ? find_table(engine, given, half) : NULL;
    if (!kept) return NULL;
    if (is_for(kept, given, half) && kept->turns->count >= positions * 2 * half) return kept->turns;
    positions = tn_round_up(positions, 512);
    float *turns = tn_scope_allocate(engine, positions * 2 * half, sizeof *turns);
    tn_tensor *copy = turns ? tn_host_tensor(engine, TN_F32, 1, &half) : NULL;
    if (!copy) return NULL;
    memcpy(tn_data(copy), given, (size_t)half * sizeof *given);
    for (int64_t position = 0; position < positions; position++)
        for (int64_t i = 0; i < half; i++) {
            const float angle = (float)position * given[i]; // rounded to fp32, as in transformers
            turns[2 * position * half + i] = cosf(angle);
            turns[(2 * position + 1) * half + i] = sinf(angle);
        }
    tn_hold(&kept->frequencies, copy);
    return tn_hold(&kept->turns, tn_upload(engine, turns, TN_F32, positions * 2 * half));
}

static tn_tensor *turn(tn_engine *engine, tn_tensor *x, tn_rotary_args args) {
    tn_tensor *out;
    args.x = tn_strided_in_place(engine, x, args.heads * args.head_size, &out, &args.out).rows;
    return out && TN_LAUNCH(engine->device, rotary, &args) == TN_OK ? out : NULL;
}

static tn_status rotary_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_rotary_args args = entry->record.args.rotary;
    args.inverse = true;
    return tn_gradient_add(engine, entry->inputs[0], turn(engine, gradient, args));
}

tn_tensor *tn_op_rotary(tn_instance *self, tn_tensor *x, tn_tensor *frequencies, tn_tensor *positions) {
    tn_engine *engine = tn_engine_of(self);
    if (!x || !tn_body_of(x)->pending) x = tn_operand(engine, x);
    if (!x || !tn_materialize(engine, frequencies)) return NULL;
    if (!positions && tn_kv_cache_of(engine)) { // counting from 0 would put every new token first
        positions = tn_batch_field(engine->pass->batch, "position_ids");
        tn_kv_cache_of(engine)->positioned = true;
    }
    const int64_t head_size = 2 * frequencies->count, rows = x->count / tn_width(x);
    if (x->rank != 3 || !head_size || tn_width(x) % head_size != 0 || (positions && positions->count != rows))
        return tn_refuse_null(engine->error, "rotary: %s does not fit the frequencies %s or the positions", TN_SHAPE(x),
                              TN_SHAPE(frequencies));
    const int32_t *places = positions ? tn_checked_ids(engine, positions, MOST_POSITIONS, false, "position") : NULL;
    if (positions && !places) return NULL;
    int64_t end = places ? 1 : x->shape[1];
    for (int64_t i = 0; places && i < rows; i++) end = tn_max(end, places[i] + 1);
    tn_tensor *turns = turns_for(engine, frequencies, end), *uploaded = tn_upload(engine, places, TN_I32, rows);
    if (engine->error->status != TN_OK) return NULL;
    const tn_rotary_args args = {.turns = tn_data(turns),
                                 .positions = tn_data(uploaded),
                                 .rows = rows,
                                 .length = x->shape[1],
                                 .heads = tn_width(x) / head_size,
                                 .head_size = head_size};
    const tn_record record = {rotary_backward, {turns, uploaded}, .args.rotary = args};
    return tn_tape_record(engine, turn(engine, x, args), &record, x, NULL, NULL);
}
