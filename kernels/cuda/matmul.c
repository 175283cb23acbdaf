// Gives cuBLASLt as much of a product's epilogue as it will take, and the rest to a kernel of ours.
#include "kernels/bands.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/fast_paths.h"
#include "kernels/cuda/own_products.h"

enum { ALIGNED = 8, WORTH_SPLITTING = 256 };

static tn_matmul_args bare_product(const tn_matmul_args *args, tn_matrix out) {
    return (tn_matmul_args){.out = out,
                            .a = args->a,
                            .b = args->b,
                            .m = args->m,
                            .n = args->n,
                            .k = args->k,
                            .transpose_a = args->transpose_a,
                            .transpose_b = args->transpose_b};
}

// cuBLASLt wants the bias in the output's type.
static tn_status try_with_bias(tn_device *device, tn_matmul_args args, bool *ran) {
    *ran = true;
    if (args.bias.data || args.activation)
        TN_TRY(tn_vet_product(device, args.activation ? TN_FAST_gelu : TN_FAST_bias, &args, 40, 72, 48, ran));
    if (!*ran) return TN_OK;
    if (!args.bias.data || (args.bias.dtype == args.out.dtype && (uintptr_t)args.bias.data % 256 == 0))
        return tn_cublas_try(device, &args, NULL, ran);
    tn_block *block = tn_pool_take(&device->pool, args.n * tn_dtype_size(args.out.dtype), device->error);
    if (!block) return TN_FAILED;
    const tn_map_args cast = {{block->data, args.out.dtype, 0}, args.bias,  .rows = 1, .columns = args.n,
                              .function = TN_MAP_SCALE,         .factor = 1};
    args.bias = cast.out;
    tn_status status = tn_cuda_map(device, &cast);
    if (status == TN_OK) status = tn_cublas_try(device, &args, NULL, ran);
    tn_pool_give(&device->pool, block);
    return status;
}

static bool is_fusable(const tn_cuda *cuda, const tn_matmul_args *args) {
    const tn_matrix addend = args->addend, preactivation = args->preactivation;
    if (!args->activation) return !addend.data || (addend.dtype == args->out.dtype && addend.stride >= args->n);
    // On other cards cuBLASLt's GELU is a second, slow kernel. Its tanh is too coarse for any type but bf16.
    return cuda->major == 9 && args->activation == TN_GELU_TANH && args->out.dtype == TN_BF16 && !addend.data &&
           preactivation.dtype == TN_BF16 && (uintptr_t)preactivation.data % 256 == 0 &&
           preactivation.stride % ALIGNED == 0 && !(args->activation_gradient && args->bias.data);
}

static tn_status in_two_kernels(tn_device *device, tn_matmul_args args, tn_matrix value) {
    tn_matmul_args product = bare_product(&args, value);
    bool ran = false;
    // With its bias in, a preactivation needs no second write.
    if (value.data == args.preactivation.data && args.bias.data) {
        product.bias = args.bias;
        TN_TRY(try_with_bias(device, product, &ran));
        product.bias = (tn_matrix){0};
    }
    if (ran)
        args.bias = (tn_matrix){0};
    else
        TN_TRY(tn_cublas_run(device, &product, NULL));
    return tn_cuda_epilogue(device, &args, value);
}

static tn_status multiply(tn_device *device, const tn_matmul_args *args) {
    bool ran = false;
    if (is_fusable(tn_cuda_of(device), args)) TN_TRY(try_with_bias(device, *args, &ran));
    if (ran) return TN_OK;
    if (args->activation && !args->activation_gradient) return in_two_kernels(device, *args, args->preactivation);
    if (args->addend.data != args->out.data) return in_two_kernels(device, *args, args->out);
    const int64_t stride = tn_round_up(args->n, ALIGNED);
    tn_block *block = tn_pool_take(&device->pool, args->m * stride * (int64_t)sizeof(float), device->error);
    const tn_status status =
        block ? in_two_kernels(device, *args, (tn_matrix){block->data, TN_F32, stride}) : TN_FAILED;
    tn_pool_give(&device->pool, block);
    return status;
}

// The product for the output from one element on, and for the inner dimension from `inner` on.
static tn_matmul_args from(tn_matmul_args args, int64_t row, int64_t column, int64_t inner) {
    args.out = tn_matrix_at(args.out, row, column);
    args.preactivation = tn_matrix_at(args.preactivation, row, column);
    args.addend = tn_matrix_at(args.addend, row, column);
    args.bias = tn_matrix_at(args.bias, 0, column);
    args.a = args.transpose_a ? tn_matrix_at(args.a, inner, row) : tn_matrix_at(args.a, row, inner);
    args.b = args.transpose_b ? tn_matrix_at(args.b, column, inner) : tn_matrix_at(args.b, inner, column);
    args.m -= row, args.n -= column, args.k -= inner;
    return args;
}

static bool is_ragged(int64_t size) { return size >= WORTH_SPLITTING && size % ALIGNED != 0; }

// The fast algorithms need rows whose lengths are multiples of 8 too. So a size such as GPT-2's 50,257 is cut into an
// aligned body and a thin tail.
tn_status tn_cuda_matmul(tn_device *device, const tn_matmul_args *args) {
    bool ran;
    TN_TRY(tn_try_own_product(device, args, &ran));
    if (ran) return TN_OK;
    if (args->b.dtype != args->a.dtype) return tn_multiply_by_bands(device, args, tn_cuda_matmul);
    if (args->a.dtype == TN_F32 || !tn_cuda_aligned(args->a) || !tn_cuda_aligned(args->b) ||
        !tn_cuda_aligned(args->out))
        return multiply(device, args);
    tn_matmul_args body = *args, tail;
    if (is_ragged(args->n)) {
        tail = from(*args, 0, body.n -= body.n % ALIGNED, 0);
    } else if (is_ragged(args->m) && args->transpose_a) {
        tail = from(*args, body.m -= body.m % ALIGNED, 0, 0);
    } else if (is_ragged(args->k) && (!args->transpose_a || args->transpose_b) && !args->activation) {
        tail = from(*args, 0, 0, body.k -= body.k % ALIGNED);
        body.bias = (tn_matrix){0};
        body.addend = body.out;
    } else {
        return multiply(device, args);
    }
    TN_TRY(multiply(device, &tail));
    return tn_cuda_matmul(device, &body);
}

// cuBLASLt cannot add to the sums that it makes, so those go through a row of their own.
static tn_status try_with_sums(tn_device *device, const tn_matmul_with_sums_args *args, bool *ran) {
    const tn_sum_rows_args *sums = &args->sums;
    const bool of_a = sums->x.data == args->product.a.data && sums->columns == args->product.m;
    const bool direct = !sums->accumulate && sums->out.dtype == TN_F32 && (uintptr_t)sums->out.data % 256 == 0;
    tn_block *block =
        direct ? NULL : tn_pool_take(&device->pool, sums->columns * (int64_t)sizeof(float), device->error);
    if (!direct && !block) return TN_FAILED;
    tn_matmul_args product = args->product;
    product.bias = direct ? sums->out : (tn_matrix){block->data, TN_F32, 0};
    tn_status status = tn_cublas_try_with_sums(device, &product, of_a, ran);
    if (status == TN_OK && *ran && !direct)
        status =
            tn_cuda_sum_rows(device, &(tn_sum_rows_args){sums->out, product.bias, 1, sums->columns, sums->accumulate});
    tn_pool_give(&device->pool, block);
    return status;
}

tn_status tn_cuda_matmul_with_sums(tn_device *device, const tn_matmul_with_sums_args *args) {
    const tn_matmul_args *product = &args->product;
    bool ran = product->a.dtype != TN_F32 && product->out.dtype == TN_F32 && (product->m | product->n) % ALIGNED == 0 &&
               tn_cuda_aligned(product->a) && tn_cuda_aligned(product->b) && tn_cuda_aligned(product->out);
    TN_TRY(tn_vet_sums(device, args, &ran));
    if (ran) TN_TRY(try_with_sums(device, args, &ran));
    if (ran) return TN_OK;
    TN_TRY(tn_cuda_sum_rows(device, &args->sums));
    return tn_cuda_matmul(device, product);
}
