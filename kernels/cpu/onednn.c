#include "kernels/cpu/onednn.h"

#include "kernels/bands.h"

#include <dnnl.h>
#include <stdlib.h>

enum { CACHED_PRODUCTS = 128 };

// All that selects a primitive. Every member is 64 bits wide, so that two compare as bytes.
typedef struct form {
    int64_t m, n, k, a_stride, b_stride, out_stride, in_dtype, out_dtype, transpose_a, transpose_b, accumulate;
} form;

enum { A, B, OUT, OPERANDS };

typedef struct product {
    form form;
    dnnl_primitive_t primitive; // NULL if oneDNN does not take this form
    dnnl_memory_t operands[OPERANDS];
} product;

typedef struct tn_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    bool fp32_too;
    tn_kernels own;
    const tn_runtime *own_runtime;
    tn_runtime runtime;
    product products[CACHED_PRODUCTS]; // a ring
    int64_t made;
} tn_onednn;

bool tn_onednn_built(void) { return true; }

// Version 3 made memory descriptors opaque and dropped op descriptors.
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;
#define LAYOUT(layout) (layout)
#define describe_layout dnnl_memory_desc_create_with_strides
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef)
static void drop_layout(layout *described) { dnnl_memory_desc_destroy(*described); }

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *matmul, dnnl_engine_t engine, const layout *layouts,
                                     dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(matmul, engine, layouts[A], layouts[B], NULL, layouts[OUT], attributes);
}
#else
typedef dnnl_memory_desc_t layout;
#define LAYOUT(layout) (&(layout))
#define describe_layout dnnl_memory_desc_init_by_strides
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1)
static void drop_layout(layout *described) { (void)described; }

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *matmul, dnnl_engine_t engine, const layout *layouts,
                                     dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t op;
    const dnnl_status_t status = dnnl_matmul_desc_init(&op, &layouts[A], &layouts[B], NULL, &layouts[OUT]);
    return status ? status : dnnl_primitive_desc_create(matmul, &op, attributes, engine, NULL);
}
#endif

static dnnl_status_t describe(layout *described, int64_t rows, int64_t columns, int64_t dtype, int64_t stride,
                              bool transposed) {
    const dnnl_dims_t sizes = {rows, columns}, strides = {transposed ? 1 : stride, transposed ? stride : 1};
    return describe_layout(described, 2, sizes, dtype == TN_BF16 ? dnnl_bf16 : dnnl_f32, strides);
}

static void drop_product(product *made) {
    if (made->primitive) dnnl_primitive_destroy(made->primitive);
    for (int i = 0; i < OPERANDS; i++)
        if (made->operands[i]) dnnl_memory_destroy(made->operands[i]);
    *made = (product){.form = made->form};
}

static void make_product(product *made, dnnl_engine_t engine) {
    const form *f = &made->form;
    layout layouts[OPERANDS] = {0};
    dnnl_post_ops_t post_ops = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_primitive_desc_t matmul = NULL;
    const char *implementation = "";
    bool failed = describe(&layouts[A], f->m, f->k, f->in_dtype, f->a_stride, f->transpose_a) ||
                  describe(&layouts[B], f->k, f->n, f->in_dtype, f->b_stride, f->transpose_b) ||
                  describe(&layouts[OUT], f->m, f->n, f->out_dtype, f->out_stride, false) ||
                  dnnl_post_ops_create(&post_ops) || (f->accumulate && append_sum(post_ops)) ||
                  dnnl_primitive_attr_create(&attributes) || dnnl_primitive_attr_set_post_ops(attributes, post_ops) ||
                  describe_matmul(&matmul, engine, layouts, attributes) ||
                  dnnl_primitive_desc_query(matmul, dnnl_query_impl_info_str, 0, (void *)&implementation) ||
                  strstr(implementation, "ref") || dnnl_primitive_create(&made->primitive, matmul);
    for (int i = 0; i < OPERANDS; i++) {
        failed = failed || dnnl_memory_create(&made->operands[i], LAYOUT(layouts[i]), engine, DNNL_MEMORY_NONE);
        drop_layout(&layouts[i]);
    }
    if (matmul) dnnl_primitive_desc_destroy(matmul);
    if (attributes) dnnl_primitive_attr_destroy(attributes);
    if (post_ops) dnnl_post_ops_destroy(post_ops);
    if (failed) drop_product(made);
}

static const product *find_product(tn_onednn *onednn, const form *wanted) {
    for (int64_t i = 0; i < tn_min(onednn->made, CACHED_PRODUCTS); i++)
        if (memcmp(&onednn->products[i].form, wanted, sizeof *wanted) == 0) return &onednn->products[i];
    product *made = &onednn->products[onednn->made++ % CACHED_PRODUCTS];
    made->form = *wanted;
    drop_product(made);
    make_product(made, onednn->engine);
    return made;
}

static tn_status run_product(tn_device *device, const product *made, void *const data[OPERANDS]) {
    const tn_onednn *onednn = ((tn_cpu *)device)->onednn;
    const dnnl_exec_arg_t operands[OPERANDS] = {
        {DNNL_ARG_SRC, made->operands[A]}, {DNNL_ARG_WEIGHTS, made->operands[B]}, {DNNL_ARG_DST, made->operands[OUT]}};
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < OPERANDS && !status; i++) status = dnnl_memory_set_data_handle(made->operands[i], data[i]);
    if (!status) status = dnnl_primitive_execute(made->primitive, onednn->stream, OPERANDS, operands);
    if (!status) status = dnnl_stream_wait(onednn->stream);
    return status ? tn_fail(device->error, "oneDNN failed a matrix product with status %d", (int)status) : TN_OK;
}

// The epilogue as passes of our own kernels, from the bare product in `value` to args->out.
static tn_status finish(tn_device *device, const tn_matmul_args *args, tn_matrix value) {
    tn_matrix bias = args->bias;
    bias.stride = 0;
    tn_map_args passes[4];
    int count = 0;
    if (bias.data) passes[count++] = (tn_map_args){.out = value, .b = bias, .function = TN_MAP_ADD};
    if (args->activation_gradient) {
        passes[count++] = (tn_map_args){.out = value, .b = args->preactivation, .function = TN_MAP_ACTIVATION_GRADIENT};
    } else if (args->activation) {
        passes[count++] = (tn_map_args){.out = args->preactivation, .function = TN_MAP_SCALE, .factor = 1};
        passes[count++] = (tn_map_args){.out = value, .function = TN_MAP_ACTIVATE};
    }
    if (args->addend.data) passes[count++] = (tn_map_args){.b = args->addend, .function = TN_MAP_ADD};
    for (int i = 0; i < count; i++) {
        passes[i].a = value;
        passes[i].rows = args->m;
        passes[i].columns = args->n;
        passes[i].activation = args->activation;
        if (i == count - 1) passes[i].out = args->out;
        TN_TRY(TN_LAUNCH(device, map, &passes[i]));
    }
    return TN_OK;
}

static tn_status matmul(tn_device *device, const tn_matmul_args *args) {
    tn_onednn *onednn = ((tn_cpu *)device)->onednn;
    const bool memory_bound = args->m <= 4 && !args->transpose_a; // our own kernel streams the weight as it is stored
    if (memory_bound || (args->a.dtype != TN_BF16 && !(args->a.dtype == TN_F32 && onednn->fp32_too)))
        return onednn->own.matmul(device, args);
    if (args->b.dtype != args->a.dtype) return tn_multiply_by_bands(device, args, matmul);
    const bool bare = !args->bias.data && !args->activation;
    const bool accumulate = bare && args->addend.data == args->out.data;
    const bool direct = accumulate || (bare && !args->addend.data);
    tn_matrix value = direct ? args->out : (tn_matrix){NULL, TN_F32, args->n};
    const form wanted = {args->m,       args->n,     args->k,           args->a.stride,    args->b.stride, value.stride,
                         args->a.dtype, value.dtype, args->transpose_a, args->transpose_b, accumulate};
    const product *made = find_product(onednn, &wanted);
    if (!made->primitive) return onednn->own.matmul(device, args);
    if (direct) return run_product(device, made, (void *[]){args->a.data, args->b.data, value.data});

    tn_block *block = tn_pool_take(&device->pool, args->m * args->n * (int64_t)sizeof(float), device->error);
    if (!block) return TN_FAILED;
    value.data = block->data;
    tn_status status = run_product(device, made, (void *[]){args->a.data, args->b.data, value.data});
    if (status == TN_OK) status = finish(device, args, value);
    tn_pool_give(&device->pool, block);
    return status;
}

static tn_status grouped_matmul(tn_device *device, const tn_grouped_matmul_args *args) {
    const tn_onednn *onednn = ((tn_cpu *)device)->onednn;
    if (args->products->a.dtype == TN_F32 && !onednn->fp32_too) return onednn->own.grouped_matmul(device, args);
    for (int64_t i = 0; i < args->count; i++) TN_TRY(matmul(device, &args->products[i]));
    return TN_OK;
}

static void close_device(tn_device *device) {
    tn_onednn *onednn = ((tn_cpu *)device)->onednn;
    device->runtime = onednn->own_runtime;
    for (int64_t i = 0; i < CACHED_PRODUCTS; i++) drop_product(&onednn->products[i]);
    if (onednn->stream) dnnl_stream_destroy(onednn->stream);
    if (onednn->engine) dnnl_engine_destroy(onednn->engine);
    free(onednn);
    device->runtime->close(device);
}

tn_status tn_onednn_attach(tn_cpu *cpu, bool fp32_too) {
    tn_device *device = &cpu->device;
    tn_onednn *onednn = cpu->onednn = tn_allocate(device->error, 1, sizeof *onednn);
    if (!onednn) return TN_FAILED;
    onednn->fp32_too = fp32_too;
    onednn->own = device->kernels;
    onednn->own_runtime = device->runtime;
    onednn->runtime = *device->runtime;
    onednn->runtime.close = close_device;
    device->runtime = &onednn->runtime;
    device->kernels.matmul = matmul;
    device->kernels.grouped_matmul = grouped_matmul;
    if (dnnl_engine_create(&onednn->engine, dnnl_cpu, 0) ||
        dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags))
        return tn_fail(device->error, "oneDNN could not start its CPU engine");
    return TN_OK;
}
