#include "host/engine/joint.h"

#include <stdlib.h>

#include "host/engine/compute.h"

// What a GPU needs. The CPU's kernels take any address.
enum {
    PART_ALIGNMENT = 8,     // elements, so that each part's rows start on 16 bytes
    WEIGHT_ALIGNMENT = 128, // elements, so that a weight is as well aligned after a move as before it
    MOST_UNEVEN = 64        // so that a small head never drags a vocabulary's logits into memory
};

// ---- Where the weights are ----

typedef struct group {
    tn_tensor *kept[TN_MOST_SIBLINGS]; // held: their storages' own handles
    int count;
} group;

typedef struct groups {
    group *items;
    int64_t count;
} groups;

static tn_buffer *buffer_of(const tn_tensor *tensor) { return tn_body_of(tensor)->buffer; }

static bool lie_together(tn_tensor *const *tensors, int count) {
    for (int i = 1; i < count; i++) {
        const tn_buffer *before = buffer_of(tensors[i - 1]), *after = buffer_of(tensors[i]);
        if (!before->within || !after->within || buffer_of(before->within) != buffer_of(after->within) ||
            (char *)before->data + tn_bytes(tensors[i - 1]) != after->data)
            return false;
    }
    return true;
}

// One that is a part of other memory, such as a bucket's, has been put there for a reason.
static bool own_their_memory(tn_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (!buffer_of(tensors[i]) || !buffer_of(tensors[i])->block) return false;
    return true;
}

static bool have_views(tn_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (buffer_of(tensors[i])->references > 1) return true;
    return false;
}

static tn_tensor *concatenate(tn_engine *engine, tn_tensor *const *tensors, int count, bool with_values) {
    int64_t elements = 0;
    for (int i = 0; i < count; i++) elements += tensors[i]->count;
    tn_tensor *joint = tn_device_vector(engine, tensors[0]->dtype, elements);
    for (int64_t i = 0, first = 0; joint && with_values && i < count; first += tensors[i++]->count)
        if (tn_copy_tensor(engine, tn_matrix_at(tn_rows(joint, 0), 0, first), tensors[i], false) != TN_OK) return NULL;
    return joint;
}

static tn_status move_together(tn_engine *engine, tn_tensor *const *tensors, int count, bool with_values) {
    tn_tensor *joint = concatenate(engine, tensors, count, with_values);
    for (int64_t i = 0, first = 0; joint && i < count; first += tensors[i++]->count) {
        const tn_tensor *place = tn_alias(engine, joint, first, tensors[i]);
        if (place) tn_share_buffer(tensors[i], place);
    }
    return engine->error->status;
}

static void let_go(const group *it) {
    for (int i = 0; i < it->count; i++) tn_release(it->kept[i]);
}

static void free_groups(void *item) {
    groups *all = item;
    for (int64_t i = 0; i < all->count; i++) let_go(&all->items[i]);
    free(all->items);
    free(all);
}

// A dry run may use a teacher that is on the real device, and must leave it alone.
static tn_status ask_for_move(tn_engine *engine, tn_tensor *const *values, int count) {
    group wanted = {.count = count};
    for (int i = 0; i < count; i++) {
        tn_leaf *leaf = tn_leaf_of(values[i]);
        wanted.kept[i] = leaf && leaf->storage->kept ? leaf->storage->kept(leaf, values[i]->dtype) : NULL;
        if (!wanted.kept[i] || buffer_of(wanted.kept[i])->device != engine->device) return TN_OK;
    }
    if (!engine->weights_to_move.item)
        engine->weights_to_move = (tn_owned){tn_allocate(engine->error, 1, sizeof(groups)), free_groups};
    groups *all = engine->weights_to_move.item;
    for (int64_t i = 0; all && i < all->count; i++)
        if (all->items[i].kept[0] == wanted.kept[0]) return TN_OK;
    TN_TRY(all ? tn_grow(engine->error, &all->items, all->count, sizeof wanted) : TN_FAILED);
    for (int i = 0; i < count; i++) tn_retain(wanted.kept[i]);
    all->items[all->count++] = wanted;
    return TN_OK;
}

tn_status tn_joint_move_weights(tn_engine *engine) {
    groups *all = engine->weights_to_move.item;
    for (int64_t i = all ? all->count : 0; i-- > 0;) {
        group *it = &all->items[i];
        if (own_their_memory(it->kept, it->count)) {
            if (have_views(it->kept, it->count)) continue;
            TN_TRY(TN_SCOPED(engine, move_together(engine, it->kept, it->count, true)));
        }
        let_go(it);
        *it = all->items[--all->count];
    }
    return TN_OK;
}

tn_tensor *tn_joint_values(tn_engine *engine, tn_tensor *const *values, int count) {
    if (lie_together(values, count)) return values[0];
    return ask_for_move(engine, values, count) == TN_OK ? concatenate(engine, values, count, true) : NULL;
}

static bool have_buckets(tn_tensor *const *gradients, int count) {
    for (int i = 0; i < count; i++) {
        const tn_tensor *within = buffer_of(gradients[i])->within;
        if (within && tn_body_of(within)->role == TN_ROLE_GRADIENT) return true;
    }
    return false;
}

// A gradient is moved at once, since nothing points into it yet. It may be moved again, as after a sibling was frozen
// for a while: which products run must not depend on what came before, or a resumed run would round in another way.
tn_status tn_joint_targets(tn_engine *engine, const tn_siblings *siblings, int input, tn_target *targets, bool *joint) {
    tn_tensor *gradients[TN_MOST_SIBLINGS];
    int found = 0, adding = 0;
    const int count = siblings->count;
    for (int i = 0; i < count; i++) {
        const tn_link link = siblings->entries[i]->inputs[input];
        // Its owner holds it, and a handle that was left in the scope would count as a view.
        TN_TRY(TN_SCOPED(engine, tn_gradient_tensor(engine, link, &gradients[i], &targets[i].accumulate)));
        found += gradients[i] != NULL;
        adding += targets[i].accumulate;
    }
    if (count > 1 && found == count && !lie_together(gradients, count) && !have_buckets(gradients, count) &&
        !have_views(gradients, count))
        TN_TRY(TN_SCOPED(engine, move_together(engine, gradients, count, adding)));
    for (int i = 0; i < count; i++) targets[i].matrix = tn_rows(gradients[i], 0);
    *joint &= !found || (found == count && (!adding || adding == count) && lie_together(gradients, count));
    return TN_OK;
}

// ---- Forward ----

static bool is_kept(const tn_tensor *values) {
    const tn_leaf *leaf = tn_leaf_of(values);
    return leaf && leaf->storage->kept;
}

static bool are_siblings(const tn_product *a, const tn_product *b) {
    const tn_tensor *bias = a->operands[2], *other_bias = b->operands[2];
    return a->args.k == b->args.k && a->args.m == b->args.m &&
           tn_max(a->args.n, b->args.n) <= MOST_UNEVEN * tn_min(a->args.n, b->args.n) &&
           tn_leaf_of(a->operands[1]) != tn_leaf_of(b->operands[1]) && !bias == !other_bias &&
           (!bias || tn_leaf_of(bias) != tn_leaf_of(other_bias));
}

// Only weights with a row for each output make one matrix when they lie one after another.
void tn_joint_offer(const tn_engine *engine, tn_tensor *product, const tn_tensor *x) {
    const tn_product *own = tn_body_of(product)->pending;
    const tn_matmul_args *args = &own->args;
    const bool aligned = args->n % PART_ALIGNMENT == 0 && args->n * args->k % WEIGHT_ALIGNMENT == 0;
    if (!engine->fuse_model || !args->transpose_b || (engine->device->remote && !aligned) ||
        !is_kept(own->operands[1]) || (own->operands[2] && !is_kept(own->operands[2])))
        return;
    if (buffer_of(x) != buffer_of(own->operands[0])) return; // it has been converted for this product alone
    tn_tensor **siblings = buffer_of(x)->siblings;
    int i = 0;
    while (i < TN_MOST_SIBLINGS && siblings[i] && are_siblings(tn_body_of(siblings[i])->pending, own)) i++;
    if (i < TN_MOST_SIBLINGS && !siblings[i]) siblings[i] = product;
}

static tn_status run_joint_product(tn_engine *engine, tn_tensor **siblings) {
    tn_tensor *weights[TN_MOST_SIBLINGS], *biases[TN_MOST_SIBLINGS];
    tn_matmul_args args = tn_body_of(siblings[0])->pending->args;
    int count = 0;
    for (args.n = 0; count < TN_MOST_SIBLINGS && siblings[count]; count++) {
        const tn_product *product = tn_body_of(siblings[count])->pending;
        weights[count] = product->operands[1];
        biases[count] = product->operands[2];
        args.n += product->args.n;
    }
    tn_tensor *joint = tn_device_vector(engine, engine->dtype, args.m * args.n);
    args.out = tn_rows(joint, args.n);
    args.b.data = tn_data(tn_joint_values(engine, weights, count));
    if (args.bias.data) args.bias.data = tn_data(tn_joint_values(engine, biases, count));
    TN_TRY(engine->error->status);
    TN_TRY(TN_LAUNCH(engine->device, matmul, &args));
    for (int i = 0; i < count; i++) {
        tn_product *product = tn_body_of(siblings[i])->pending;
        product->part = (tn_part){tn_retain(joint), args.out, .unread = true};
        args.out = tn_matrix_at(args.out, 0, product->args.n);
        siblings[i] = NULL;
    }
    return TN_OK;
}

// NULL unless x is a part with so many columns, or has just become one.
static tn_part *part_of(tn_engine *engine, const tn_tensor *x, int64_t columns) {
    tn_product *product = x ? tn_body_of(x)->pending : NULL;
    if (!product || product->args.n != columns) return NULL;
    tn_tensor **siblings = product->operands[0] ? buffer_of(product->operands[0])->siblings : NULL;
    for (int i = 0; siblings && siblings[1] && i < TN_MOST_SIBLINGS; i++)
        if (siblings[i] == x && TN_SCOPED(engine, run_joint_product(engine, siblings)) != TN_OK) return NULL;
    return product->part.joint ? &product->part : NULL;
}

static tn_tensor *new_part(tn_engine *engine, const tn_tensor *like, int64_t columns, tn_part part) {
    const tn_matmul_args sizes = {.m = like->count / columns, .n = columns};
    tn_tensor *tensor = tn_defer_product(engine, like->rank, like->shape, &sizes, NULL, NULL, NULL);
    if (!tensor) return NULL;
    tn_retain(part.joint);
    tn_body_of(tensor)->pending->part = part;
    return tensor;
}

tn_strided tn_strided_operand(tn_engine *engine, tn_tensor *x, int64_t columns) {
    tn_part *part = part_of(engine, x, columns);
    if (part) part->unread = false;
    if (part) return (tn_strided){tn_view(engine, part->joint), part->rows};
    x = tn_operand(engine, x);
    return (tn_strided){x, tn_rows(x, columns)};
}

tn_strided tn_strided_in_place(tn_engine *engine, tn_tensor *x, int64_t columns, tn_tensor **out, tn_matrix *out_rows) {
    tn_part *part = part_of(engine, x, columns);
    const bool in_place = part && part->unread;
    const tn_strided in = tn_strided_operand(engine, x, columns);
    *out = !in.owner  ? NULL
           : in_place ? new_part(engine, x, columns, *part)
                      : tn_device_tensor(engine, in.rows.dtype, x->rank, x->shape);
    *out_rows = in_place ? in.rows : tn_rows(*out, columns);
    if (in_place) tn_hold(&part->joint, NULL);
    return in;
}

// ---- Backward ----

// Parts never overlap unless they are the same.
static bool fill_one_matrix(const tn_entry *entry, const tn_strided_inputs *inputs) {
    int64_t columns = 0;
    for (int i = 0; i < inputs->count; columns += inputs->columns[i++])
        for (int j = 0; j < i; j++)
            if (buffer_of(entry->record.saved[i]) != buffer_of(entry->record.saved[j]) ||
                inputs->matrices[i].data == inputs->matrices[j].data)
                return false;
    return inputs->count > 1 && columns == inputs->matrices[0].stride;
}

tn_status tn_make_input_gradients(tn_engine *engine, const tn_entry *entry, tn_strided_inputs *inputs) {
    const tn_tensor *forward = entry->record.saved[0];
    tn_tensor *joint = fill_one_matrix(entry, inputs) ? tn_device_vector(engine, forward->dtype, forward->count) : NULL;
    for (int i = 0; i < inputs->count; i++) {
        tn_matrix *matrix = &inputs->matrices[i];
        const int64_t count = inputs->rows * inputs->columns[i];
        if (joint) {
            matrix->data = (char *)tn_data(joint) + ((char *)matrix->data - (char *)tn_data(forward));
            inputs->gradients[i] = new_part(engine, &(tn_tensor){.rank = 1, count, {count}}, inputs->columns[i],
                                            (tn_part){joint, *matrix, .unread = true});
        } else {
            inputs->gradients[i] = tn_device_vector(engine, matrix->dtype, count);
            *matrix = tn_rows(inputs->gradients[i], inputs->columns[i]);
        }
    }
    return engine->error->status;
}

static tn_tensor *joint_of(const tn_tensor *tensor) {
    return tensor && tn_body_of(tensor)->pending ? tn_body_of(tensor)->pending->part.joint : NULL;
}

// Two views of the same values may differ in where their gradients go, as when one is detached.
static bool have_one_input(const tn_entry *a, const tn_entry *b) {
    return memcmp(&a->inputs[0], &b->inputs[0], sizeof(tn_link)) == 0;
}

// A part's gradient is a part only if one op has used it, and so it can have reached no entry but its own product's.
// All siblings were recorded before any was used, so by the last one's turn they all have their gradients.
tn_siblings tn_take_siblings(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *joint = joint_of(gradient);
    tn_entry *found[TN_MOST_SIBLINGS], *entries = engine->tape->entries;
    tn_siblings all = {0};
    const int64_t rows = entry->record.args.matmul.m;
    for (int64_t i = entry - entries; joint && i >= 0 && rows * all.columns < joint->count; i--) {
        if (joint_of(entries[i].gradient) != joint || !have_one_input(&entries[i], entry)) continue;
        found[all.count++] = &entries[i];
        all.columns += entries[i].record.args.matmul.n;
    }
    if (!joint || rows * all.columns < joint->count)
        return (tn_siblings){{entry}, 1, tn_materialize(engine, gradient), entry->record.args.matmul.n};
    all.gradient = tn_view(engine, joint);
    for (int i = 0; i < all.count; i++) {
        all.entries[all.count - 1 - i] = found[i];
        tn_hold(&found[i]->gradient, NULL);
    }
    return all;
}
