// A thread to each pack.
#include "kernels/cuda/device/epilogue.cuh"

static __global__ void map(const tn_map_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        pack x = load(args.a, p);
        if (args.function == TN_MAP_SCALE) {
            UNROLLED(i, PACK) x[i] *= args.factor;
        } else if (args.function == TN_MAP_ACTIVATE) {
            x = activate(args.activation, x);
        } else {
            const pack b = load(args.b, p);
            if (args.function == TN_MAP_ADD)
                x += b;
            else if (args.function == TN_MAP_ADD_SCALED)
                UNROLLED(i, PACK) x[i] += args.factor * b[i];
            else if (args.function == TN_MAP_INTERPOLATE)
                UNROLLED(i, PACK) x[i] += args.factor * (b[i] - x[i]);
            else
                x *= args.function == TN_MAP_MULTIPLY ? b : slope(args.activation, b);
        }
        store(args.out, p, x);
    }
}

// By itself, so that its registers do not count against the others.
static __global__ void power(const tn_map_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        pack x = load(args.a, p);
        UNROLLED(i, PACK) x[i] = args.factor == 2 ? x[i] * x[i] : powf(x[i], args.factor);
        store(args.out, p, x);
    }
}

tn_status tn_cuda_map(tn_device *device, const tn_map_args *args) {
    if (args->function >= TN_MAP_DIVIDE) return tn_cuda_map_elements(device, args);
    const grid shape = covering(device, args->rows * packs_in(args->columns));
    return args->function == TN_MAP_POWER ? LAUNCH(device, power, shape, *args) : LAUNCH(device, map, shape, *args);
}

struct epilogue_args {
    tn_matmul_args product;
    tn_matrix value;
};

static __global__ void epilogue(const epilogue_args all) {
    const tn_matmul_args &args = all.product;
    FOR_EACH(index, args.m * packs_in(args.n), 1) {
        const place p = place_of(index, args.n);
        finish_product(args, p, load(all.value, p), !args.bias.data && all.value.data == args.preactivation.data);
    }
}

tn_status tn_cuda_epilogue(tn_device *device, const tn_matmul_args *args, tn_matrix value) {
    return LAUNCH(device, epilogue, covering(device, args->m * packs_in(args->n)), epilogue_args{*args, value});
}

static __global__ void gate(const tn_gate_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        pack x = load(args.value, p);
        x *= activate(args.activation, load(args.gate, p));
        store(args.out, p, x);
    }
}

tn_status tn_cuda_gate(tn_device *device, const tn_gate_args *args) {
    return LAUNCH(device, gate, covering(device, args->rows * packs_in(args->columns)), *args);
}

static __global__ void gate_backward(const tn_gate_backward_args args) {
    const tn_gate_args &forward = args.forward;
    FOR_EACH(index, forward.rows * packs_in(forward.columns), 1) {
        const place p = place_of(index, forward.columns);
        const pack gates = load(forward.gate, p);
        pack of_gate = load(forward.value, p), of_value = load(args.out_gradient, p);
        of_gate *= of_value;
        of_gate *= slope(forward.activation, gates);
        of_value *= activate(forward.activation, gates);
        store(args.gate_gradient, p, of_gate);
        store(args.value_gradient, p, of_value);
    }
}

tn_status tn_cuda_gate_backward(tn_device *device, const tn_gate_backward_args *args) {
    return LAUNCH(device, gate_backward, covering(device, args->forward.rows * packs_in(args->forward.columns)), *args);
}

// A thread takes a pack from each half of a head.
static __global__ void rotary(const tn_rotary_args args) {
    const int64_t half = args.head_size / 2;
    FOR_EACH(index, args.rows * args.heads * packs_in(half), 1) {
        const place in_head = place_of(index, half);
        const int64_t row = in_head.row / args.heads, head = in_head.row - row * args.heads;
        const float *turn = args.turns + (args.positions ? args.positions[row] : row % args.length) * args.head_size;
        const pack cosines = load_under(floats(turn), in_head), sines = load_under(floats(turn + half), in_head);
        const place low = {row, head * args.head_size + in_head.column, in_head.left},
                    high = {row, low.column + half, low.left};
        pack first = load(args.x, low), second = load(args.x, high);
        UNROLLED(i, PACK) {
            const float sine = args.inverse ? -sines[i] : sines[i], turned = first[i] * cosines[i] - second[i] * sine;
            second[i] = second[i] * cosines[i] + first[i] * sine;
            first[i] = turned;
        }
        store(args.out, low, first);
        store(args.out, high, second);
    }
}

tn_status tn_cuda_rotary(tn_device *device, const tn_rotary_args *args) {
    return LAUNCH(device, rotary, covering(device, args->rows * args->heads * packs_in(args->head_size / 2)), *args);
}

static __global__ void dropout(const tn_dropout_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        const int64_t token = args.first_row + p.row;
        const uint32_t key = tn_dropout_row(&args.dropout, token / args.positions, 0, token % args.positions);
        pack x = load(args.x, p);
        UNROLLED(i, PACK) x[i] *= tn_dropout_factor(&args.dropout, key, p.column + i);
        store(args.out, p, x);
    }
}

tn_status tn_cuda_dropout(tn_device *device, const tn_dropout_args *args) {
    return LAUNCH(device, dropout, covering(device, args->rows * packs_in(args->columns)), *args);
}
