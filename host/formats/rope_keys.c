#include "host/formats/rope_keys.h"

#include "host/base/scalar.h"

// In the order in which transformers prefers them.
static const char *const mappings[] = {"rope_scaling", "rope_parameters"};

static const tn_node *theta_in(const tn_node *config) {
    static const char *const paths[] = {"rope_scaling.rope_theta", "rope_parameters.rope_theta", "rope_theta"};
    const tn_node *theta = NULL;
    for (int64_t i = 0; i < TN_COUNT(paths) && !theta; i++) theta = tn_node_find(config, paths[i]);
    return theta;
}

static const tn_node *scaling_in(const tn_node *config) {
    for (int64_t i = 0; i < TN_COUNT(mappings); i++) {
        const tn_node *scaling = tn_node_find(config, mappings[i]);
        if (scaling && scaling->kind == TN_NODE_MAP && scaling->count) return scaling;
    }
    return NULL;
}

// Gives `mapping` the entries of `other` that it lacks, apart from the base.
static void fill_in(tn_arena *arena, tn_node *mapping, const tn_node *other) {
    for (const tn_node *entry = other ? other->first : NULL; entry; entry = entry->next)
        if (strcmp(entry->key, "rope_theta") != 0 && !tn_node_entry(mapping, entry->key))
            tn_node_put(mapping, entry->key, tn_node_copy(arena, entry));
}

// The settings of one type of layer. `theta` and `scaling` are what the run file says in transformers 4's spelling.
static tn_node *of_layer_type(tn_arena *arena, const tn_node *stored, const tn_node *given, const tn_node *theta,
                              const tn_node *scaling) {
    if (!given) given = scaling;
    const bool amends = given && given->kind == TN_NODE_MAP;
    tn_node *own = amends ? tn_node_copy(arena, given) : tn_node_new(arena, TN_NODE_MAP, stored->origin);
    if (!own) return NULL;
    if (!given || (amends && !tn_node_find(own, "rope_type") && !tn_node_find(own, "type")))
        fill_in(arena, own, stored);
    if (!theta) theta = tn_node_find(stored, "rope_theta");
    if (theta && !tn_node_find(own, "rope_theta")) tn_node_put(own, "rope_theta", tn_node_copy(arena, theta));
    return own;
}

// All goes into rope_parameters, and the older spelling is left for the model to fill in again.
static const tn_node *by_layer_type(tn_arena *arena, const tn_node *stored, const tn_node *given) {
    static const char *const older[] = {"rope_theta", "rope_local_base_freq", "rope_scaling"};
    static const char *const types[] = {"full_attention", "sliding_attention"};
    const tn_node *newer = tn_node_entry(given, "rope_parameters");
    bool any = newer;
    for (int64_t i = 0; i < TN_COUNT(older); i++) any = any || tn_node_entry(given, older[i]);
    if (!any) return given;
    tn_node *keys = tn_node_copy(arena, given), *parameters = tn_node_new(arena, TN_NODE_MAP, stored->origin);
    for (int64_t i = 0; i < TN_COUNT(types); i++)
        if (tn_node_find(stored, types[i]))
            tn_node_put(parameters, types[i],
                        of_layer_type(arena, tn_node_find(stored, types[i]), tn_node_entry(newer, types[i]),
                                      tn_node_find(given, older[i]), i ? NULL : tn_node_entry(given, "rope_scaling")));
    tn_node_put(keys, "rope_parameters", parameters);
    for (int64_t i = 0; i < TN_COUNT(older); i++)
        tn_node_put(keys, older[i], tn_node_new(arena, TN_NODE_NULL, stored->origin));
    return arena->error->status == TN_OK ? keys : NULL;
}

const tn_node *tn_rope_overrides(tn_arena *arena, const tn_node *config, const tn_node *given) {
    const bool rescaled = tn_node_entry(given, "rope_scaling") || tn_node_entry(given, "rope_parameters");
    if (tn_node_find(config, "rope_parameters.full_attention"))
        return by_layer_type(arena, tn_node_find(config, "rope_parameters"), given);
    if ((!rescaled && !theta_in(given)) || tn_node_find(given, "rope_parameters.full_attention")) return given;
    const tn_node *theta = theta_in(given) ? theta_in(given) : theta_in(config);
    tn_node *keys = tn_node_copy(arena, given);
    if (!keys) return NULL;
    for (int64_t i = 0; i < TN_COUNT(mappings); i++) {
        tn_node *own = tn_node_entry(keys, mappings[i]);
        const tn_node *stored = tn_node_find(config, mappings[i]);
        if (!own && stored && stored->kind == TN_NODE_MAP) {
            own = tn_node_put(keys, mappings[i],
                              tn_node_new(arena, rescaled ? TN_NODE_NULL : TN_NODE_MAP, stored->origin));
            if (own && !rescaled) fill_in(arena, own, stored);
        } else if (own && own->kind == TN_NODE_MAP && !tn_node_find(own, "rope_type") && !tn_node_find(own, "type")) {
            fill_in(arena, own, scaling_in(config));
        }
    }
    tn_node *parameters = tn_node_find(keys, "rope_parameters");
    if (theta && parameters && parameters->kind == TN_NODE_MAP && !tn_node_find(parameters, "rope_theta"))
        tn_node_put(parameters, "rope_theta", tn_node_copy(arena, theta));
    if (theta && !tn_node_find(keys, "rope_theta")) tn_node_put(keys, "rope_theta", tn_node_copy(arena, theta));
    return arena->error->status == TN_OK ? keys : NULL;
}
