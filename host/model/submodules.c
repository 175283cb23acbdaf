#include "host/model/submodules.h"

static tn_arena *arena_of(const tn_model *model) { return model->instance->home->arena; }

tn_status tn_submodules_start(tn_model *model) {
    const int64_t count = model->weights.count;
    tn_submodules *all = model->submodules = tn_arena_allocate(arena_of(model), 1, sizeof *all);
    if (!all) return TN_FAILED;
    *all = (tn_submodules){tn_arena_allocate(arena_of(model), 2 * count, sizeof(void *)),
                           .by_weight = tn_arena_allocate(arena_of(model), count, sizeof *all->by_weight), count};
    return arena_of(model)->error->status;
}

// Layers come in order.
static void record(tn_model *model, tn_weight *weight, int64_t kind, int64_t layout, int64_t layer) {
    tn_use *use = &model->submodules->by_weight[weight->index][kind];
    if (kind == TN_LINEAR) model->submodules->last_linear = use;
    if (!use->weight) *use = (tn_use){{.layer = layer, .kind = kind, .layout = layout}, .weight = weight};
    if (layer == (use->later_count ? use->later_layers[use->later_count - 1] : use->submodule.layer)) return;
    if (!use->later_layers) use->later_layers = tn_arena_allocate(arena_of(model), model->layer_count, sizeof layer);
    if (use->later_layers) use->later_layers[use->later_count++] = layer;
}

tn_status tn_submodules_guess(tn_model *model) {
    TN_TRY(tn_submodules_start(model));
    TN_EACH(weight, &model->weights) {
        const bool table = weight->spec.flags & TN_LOOKED_UP;
        if (weight->parameter.value->rank != 2 && !tn_name_ends_with(weight->parameter.name, ".weight")) continue;
        if (weight->parameter.value->rank < 2) continue;
        record(model, weight, table ? TN_EMBEDDING : TN_LINEAR, table ? TN_IN_OUT : TN_OUT_IN, weight->parameter.layer);
        for (int64_t i = 0; i < weight->sharer_count; i++)
            record(model, weight, TN_LINEAR, TN_OUT_IN, weight->sharers[i]);
    }
    return arena_of(model)->error->status;
}

const tn_submodule *tn_submodule_in_use(tn_model *model, const tn_tensor *weight, int64_t kind, int64_t layout) {
    tn_engine *engine = model->instance->caller.engine;
    tn_weight *own = model->submodules && weight ? tn_weight_at(tn_body_of(weight)->link.leaf) : NULL;
    if (!own || own->parameter.value != weight || own->index >= model->submodules->weight_count || !engine->pass)
        return NULL;
    if (model->tracing) return record(model, own, kind, layout, engine->pass->layer), NULL;
    const tn_use *use = &model->submodules->by_weight[own->index][kind];
    if (use->weight && use->submodule.layout == layout) return &use->submodule;
    if (own->quantizable || model->submodules->by_weight[own->index][TN_LINEAR].weight)
        tn_report(engine->error, TN_BAD_INPUT,
                  "the model uses %s in another way than it did on the data's first sample as that is read, before any "
                  "hook; extensions and nf4 go by that sample",
                  own->parameter.name);
    return NULL;
}

void tn_submodule_in_group(tn_model *model, const tn_tensor *weight) {
    const tn_weight *own = tn_weight_at(tn_leaf_of(weight));
    tn_submodule_in_use(model, weight, TN_LINEAR, TN_OUT_IN);
    if (own && own->index < model->submodules->weight_count)
        model->submodules->by_weight[own->index][TN_LINEAR].submodule.flags |= TN_GROUPED;
}

const char *tn_renamed(const tn_model *model, tn_arena *arena, const char *name) {
    const char *rule = model->instance->module.tables.model.renamed_modules;
    for (size_t length; name && rule && *rule; rule += length + (rule[length] == '|')) {
        length = strcspn(rule, "|");
        const size_t old = strcspn(rule, "=");
        const char *found = old < length ? memmem(name, strlen(name), rule, old) : NULL;
        if (found)
            name = tn_arena_format(arena, "%.*s%.*s%s", (int)(found - name), name, (int)(length - old - 1),
                                   rule + old + 1, found + old);
    }
    return name;
}

// "x" for "x.weight"; any other name as it is.
static const char *module_name(tn_arena *arena, const char *name, const char *ending) {
    return name && tn_name_ends_with(name, ending)
               ? tn_arena_format(arena, "%.*s", (int)(strlen(name) - strlen(ending)), name)
               : name;
}

// It is declared in the same layer, and so nearby.
static tn_weight *partner_of(const tn_model *model, const tn_weight *weight, const char *own, const char *other) {
    const char *name = weight->parameter.name;
    const size_t length = strlen(name) - strlen(own);
    if (!tn_name_ends_with(name, own)) return NULL;
    TN_EACH(partner, &model->weights)
        if (partner->parameter.layer == weight->parameter.layer &&
            strncmp(partner->parameter.name, name, length) == 0 && strcmp(partner->parameter.name + length, other) == 0)
            return partner;
    return NULL;
}

static void size_submodule(tn_submodule *submodule, const tn_weight *weight) {
    const tn_tensor *value = weight->parameter.value;
    const int outputs = submodule->layout == TN_OUT_IN ? 0 : value->rank - 1;
    const tn_cut cut = weight->spec.cut;
    submodule->outputs = value->shape[outputs];
    submodule->inputs = value->count / submodule->outputs;
    if (value->rank == 2)
        *(cut.axis == outputs ? &submodule->output_cut : &submodule->input_cut) = (tn_cut){0, cut.parts, cut.sections};
}

// A table that is the head too has the head's name as its alias.
static void list(tn_model *model, tn_use *use, bool second) {
    tn_arena *arena = arena_of(model);
    tn_submodules *all = model->submodules;
    tn_submodule *submodule = &use->submodule;
    const tn_weight *weight = use->weight, *bias = second ? NULL : partner_of(model, weight, ".weight", ".bias");
    use->stored_as = !second              ? weight->parameter.name
                     : weight->spec.alias ? weight->spec.alias
                                          : tn_arena_format(arena, "%s.weight", model->layers[submodule->layer]);
    submodule->size = sizeof *submodule;
    submodule->name_on_disk = module_name(arena, use->stored_as, ".weight");
    submodule->name = tn_renamed(model, arena, submodule->name_on_disk);
    submodule->index = all->count;
    submodule->flags |= use == all->last_linear && submodule->layer == model->layer_count - 1 ? TN_OUTPUT_HEAD : 0;
    submodule->flags |= submodule->name_on_disk == use->stored_as ? TN_BARE_PARAMETER : 0;
    submodule->weight = weight->parameter.value;
    submodule->bias = bias ? bias->parameter.value : NULL;
    if (submodule->kind) size_submodule(submodule, weight);
    all->items[all->count++] = submodule;
}

tn_status tn_submodules_finish(tn_model *model) {
    tn_submodules *all = model->submodules;
    TN_EACH(weight, &model->weights) {
        tn_use *uses = all->by_weight[weight->index], *linear = &uses[TN_LINEAR], *table = &uses[TN_EMBEDDING];
        if (!linear->weight && !table->weight && !tn_weight_is_buffer(weight) &&
            !partner_of(model, weight, ".bias", ".weight"))
            uses[0] = (tn_use){{.layer = weight->parameter.layer}, .weight = weight};
        if (uses[0].weight) list(model, &uses[0], false);
        if (table->weight) list(model, table, false);
        if (!linear->weight || table->weight) continue;
        list(model, linear, false);
        weight->inputs_first = linear->submodule.layout == TN_IN_OUT;
        weight->quantizable = weight->parameter.value->rank == 2 && !(linear->submodule.flags & TN_OUTPUT_HEAD) &&
                              !(weight->spec.flags & TN_UNQUANTIZED);
    }
    for (int64_t i = 0; i < all->weight_count; i++)
        if (all->by_weight[i][TN_LINEAR].weight && all->by_weight[i][TN_EMBEDDING].weight)
            list(model, &all->by_weight[i][TN_LINEAR], true);
    return arena_of(model)->error->status;
}
