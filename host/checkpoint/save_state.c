#include "host/checkpoint/save_state.h"

#include "host/base/console.h"
#include "host/checkpoint/store.h"
#include "host/formats/json.h"
#include "host/plugins/call.h"

#include <inttypes.h>
#include <stdlib.h>

static json_t *part_of(tn_saving *saving, const tn_plugin_instance *owner, const char *part) {
    return tn_within(tn_within(tn_within(saving->record, "plugins"), owner->key), part);
}

tn_status tn_saving_keep(tn_instance *self, const char *name, int64_t version, int32_t scope, void *data,
                         int64_t bytes) {
    tn_error *error = tn_engine_of(self)->error;
    tn_saving *saving = tn_call_context(self, TN_SLOT(on_checkpoint_save));
    if (!saving || !name || bytes < 0 || (!data && bytes) ||
        (scope != TN_SAME_ON_ALL_RANKS && scope != TN_OWN_TO_EACH_RANK))
        return tn_fail(error, "`keep` needs a name, a scope and data, during on_checkpoint_save");
    for (const tn_kept *other = saving->kept; other; other = other->next)
        if (other->owner == tn_instance_of(self) && strcmp(other->name, name) == 0)
            return tn_fail(error, "\"%s\" is kept twice", name);
    tn_kept *kept = tn_arena_allocate(&saving->arena, 1, (int64_t)sizeof *kept + bytes);
    if (!kept || !(name = tn_arena_format(&saving->arena, "%s", name))) return TN_FAILED;
    *kept = (tn_kept){tn_instance_of(self), name, version, scope, bytes, kept + 1, saving->kept};
    if (bytes) memcpy(kept + 1, data, (size_t)bytes);
    saving->kept = kept;
    return TN_OK;
}

static tn_status list_kept(tn_saving *saving, const tn_kept *kept, int32_t rank, tn_stored **list) {
    const bool own = kept->scope == TN_OWN_TO_EACH_RANK;
    const char *name = tn_kept_name(&saving->arena, kept->owner->key, kept->name, own ? rank : 0);
    const tn_stored *first = own ? NULL : tn_stored_find(*list, name);
    if (first && !*saving->warned_of_unlike_state &&
        (first->tensor.count != kept->bytes || memcmp(first->data, kept->data, (size_t)kept->bytes) != 0)) {
        *saving->warned_of_unlike_state = true;
        tn_say("warning: %s keeps \"%s\" as the same on all ranks, but rank %" PRId32
               "'s differs; a resumed run will have the lowest rank's",
               kept->owner->choice.id, kept->name, rank);
    }
    tn_stored *stored = first || !name ? NULL : tn_arena_allocate(&saving->arena, 1, sizeof *stored);
    if (!stored) return saving->arena.error->status;
    *stored = (tn_stored){name, .tensor = {TN_U8, 1, kept->bytes, {kept->bytes}}, .data = kept->data, .next = *list};
    *list = stored;
    tn_saving_put(saving, part_of(saving, kept->owner, "kept"), kept->name,
                  json_pack("{s:I,s:s}", "version", (json_int_t)kept->version, "scope", own ? "rank" : "all"));
    return saving->arena.error->status;
}

// Each piece of state is sent as these numbers, its name and its bytes. An owner of 0 ends a rank's list.
enum { OWNER, VERSION, SCOPE, NAME_BYTES, BYTES, NUMBERS };

static tn_status send_kept(tn_group *all, const tn_kept *kept) {
    for (; kept; kept = kept->next) {
        const int64_t numbers[NUMBERS] = {kept->owner->number, kept->version, kept->scope,
                                          (int64_t)strlen(kept->name) + 1, kept->bytes};
        TN_TRY(tn_send(all, numbers, NUMBERS, TN_I64, 0, NULL));
        TN_TRY(tn_send(all, kept->name, numbers[NAME_BYTES], TN_U8, 0, NULL));
        TN_TRY(tn_send(all, kept->data, kept->bytes, TN_U8, 0, NULL));
    }
    return tn_send(all, (int64_t[NUMBERS]){0}, NUMBERS, TN_I64, 0, NULL);
}

static tn_status receive_kept(tn_saving *saving, tn_group *all, int32_t rank, tn_stored **list) {
    for (int64_t numbers[NUMBERS];;) {
        TN_TRY(tn_receive(all, numbers, NUMBERS, TN_I64, rank, NULL));
        if (!numbers[OWNER]) return TN_OK;
        char *name = tn_arena_allocate(&saving->arena, numbers[NAME_BYTES] + numbers[BYTES], 1);
        if (!name) return TN_FAILED;
        const tn_kept kept = {saving->state->instances->items[numbers[OWNER] - 1],
                              name,
                              numbers[VERSION],
                              numbers[SCOPE],
                              numbers[BYTES],
                              .data = name + numbers[NAME_BYTES]};
        TN_TRY(tn_receive(all, name, numbers[NAME_BYTES], TN_U8, rank, NULL));
        TN_TRY(tn_receive(all, name + numbers[NAME_BYTES], kept.bytes, TN_U8, rank, NULL));
        TN_TRY(list_kept(saving, &kept, rank, list));
    }
}

static tn_status gather_kept(tn_saving *saving, tn_stored **list) {
    tn_group *all = saving->state->world->groups[TN_WORLD];
    if (tn_group_rank(all)) return send_kept(all, saving->kept);
    for (const tn_kept *kept = saving->kept; kept; kept = kept->next) TN_TRY(list_kept(saving, kept, 0, list));
    for (int32_t rank = 1; rank < tn_group_size(all); rank++) TN_TRY(receive_kept(saving, all, rank, list));
    return TN_OK;
}

// As JSON: [weight, owner, name] for each state of the weights whose home is this stage, and then the type and the axes
// of a shaped one.
static char *describe_states(const tn_instances *instances) {
    json_t *list = json_array();
    bool whole = true;
    for (int64_t i = 0; i < instances->weights->count; i++) {
        const tn_weight *weight = instances->weights->items[i];
        for (int64_t j = 0; j < weight->state_count && weight->home == instances->run->pipeline.rank; j++) {
            const tn_plugin_instance *owner = weight->states[j].owner;
            const tn_tensor *tensor = weight->states[j].tensor;
            json_t *entry = json_pack("[I,I,s]", (json_int_t)i, (json_int_t)owner->number, weight->states[j].name);
            for (int32_t axis = -1; weight->states[j].shaped && axis < tensor->rank; axis++)
                whole &=
                    json_array_append_new(entry, json_integer(axis < 0 ? tensor->dtype : tensor->shape[axis])) == 0;
            whole &= json_array_append_new(list, entry) == 0;
        }
    }
    char *text = whole ? tn_json_dump(list, JSON_COMPACT) : NULL;
    json_decref(list);
    return text;
}

static const tn_tensor *own_shape(tn_engine *engine, const json_t *entry) {
    enum { DTYPE = 3, AXES };
    int64_t shape[TN_MAX_RANK];
    int32_t rank = 0;
    if (json_array_size(entry) <= DTYPE) return NULL;
    for (; (size_t)rank + AXES < json_array_size(entry); rank++)
        shape[rank] = json_integer_value(json_array_get(entry, (size_t)rank + AXES));
    return tn_handle(engine, (tn_dtype)json_integer_value(json_array_get(entry, DTYPE)), rank, shape);
}

static void list_state(tn_saving *saving, const json_t *entry, tn_stored **list) {
    const tn_instances *instances = saving->state->instances;
    const tn_weight *weight = instances->weights->items[json_integer_value(json_array_get(entry, 0))];
    const tn_plugin_instance *owner = instances->items[json_integer_value(json_array_get(entry, 1)) - 1];
    const char *name = json_string_value(json_array_get(entry, 2));
    const tn_stand_in *stand_in = &instances->weights->stand_ins[TN_IN_EXPORT];
    if (saving->only_model && (owner != stand_in->owner || strcmp(name, stand_in->state) != 0)) return;
    const tn_tensor *shape = own_shape(instances->engine, entry);
    tn_saving_put(saving, part_of(saving, owner, shape ? "shaped_states" : "states"), name, json_true());
    tn_holding holding = tn_holding_of_state(weight, owner, name, shape);
    holding.alike = !shape && owner == instances->weights->optimizer;
    tn_list_holding(&saving->arena, list, tn_state_name(&saving->arena, owner->key, name, weight->parameter.name),
                    holding);
}

// Only a stage knows the states that the optimizer has made there.
static tn_status list_states(tn_saving *saving, int32_t stage, tn_stored **list) {
    const tn_instances *instances = saving->state->instances;
    const int32_t rank = tn_layout_rank(&saving->state->world->layout, stage, 0, 0);
    char *own = rank == instances->run->world.rank ? describe_states(instances) : NULL;
    if (rank == instances->run->world.rank && !own)
        return tn_fail(saving->arena.error, "cannot save a state: its name is not UTF-8, or memory ran out");
    const char *text = tn_world_broadcast_text(saving->state->world, instances->engine, own, rank);
    json_t *entries = text ? json_loads(text, 0, NULL) : NULL;
    if (!entries) tn_report(saving->arena.error, TN_FAILED, "out of memory");
    for (size_t i = json_array_size(entries); i-- > 0;) list_state(saving, json_array_get(entries, i), list);
    json_decref(entries);
    free(own);
    return saving->arena.error->status;
}

// The list is built backwards, and so ends up in the model's order.
tn_status tn_saving_add_state(tn_saving *saving) {
    const tn_run_state *state = saving->state;
    tn_stored *tensors = NULL, *blobs = NULL;
    if (saving->only_model && !state->instances->weights->stand_ins[TN_IN_EXPORT].owner) return TN_OK;
    if (!saving->only_model) TN_TRY(gather_kept(saving, &blobs));
    for (int32_t stage = state->instances->run->pipeline.size; stage-- > 0;)
        TN_TRY(list_states(saving, stage, &tensors));
    return tn_tensor_files_add(&saving->files, TN_STATE_FILE, tensors, blobs, state->settings->shard_bytes, true);
}
