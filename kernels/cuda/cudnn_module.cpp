#include "kernels/cuda/cudnn_module.h"

#include <cudnn_frontend.h>

#include <map>
#include <stdexcept>

namespace fe = cudnn_frontend;
using fe::graph::Graph;
using tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

struct tn_cudnn {
    cudnnHandle_t handle = nullptr;
    int capability = 0;
    std::shared_ptr<fe::DeviceProperties> card;
    // By the form of a call. One that cuDNN refused has its reason instead of a graph.
    std::map<std::vector<double>, std::pair<std::shared_ptr<Graph>, std::string>> plans;
};

namespace {

// Each is a tensor's id in a graph.
enum operand { Q = 1, K, V, OUT, OUT_GRADIENT, Q_GRADIENT, K_GRADIENT, V_GRADIENT, LOG_SUM_EXP };

std::map<operand, tn_matrix> matrices_of(const tn_attention_backward_args &args) {
    const tn_attention_args &forward = args.forward;
    std::map<operand, tn_matrix> all = {{Q, forward.q}, {K, forward.k}, {V, forward.v}, {OUT, forward.out}};
    if (args.out_gradient.data)
        all.insert({{OUT_GRADIENT, args.out_gradient},
                    {Q_GRADIENT, args.q_gradient},
                    {K_GRADIENT, args.k_gradient},
                    {V_GRADIENT, args.v_gradient}});
    return all;
}

std::vector<double> form_of(const tn_attention_backward_args &args) {
    const tn_attention_args &it = args.forward;
    std::vector<double> form = {(double)it.q.dtype,  (double)it.samples,   (double)it.length, (double)it.heads,
                                (double)it.kv_heads, (double)it.head_size, (double)it.causal, it.scale};
    for (const auto &[id, matrix] : matrices_of(args)) form.push_back((double)matrix.stride);
    return form;
}

void check(fe::error_t result) {
    if (result.is_bad()) throw std::runtime_error(result.get_message());
}

void check(cudnnStatus_t result) {
    if (result != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(result));
}

// cuDNN's axes are [samples,heads,length,head_size].
fe::graph::Tensor_attributes &lay_out(fe::graph::Tensor_attributes &it, const tn_attention_backward_args &args,
                                      operand id) {
    const tn_attention_args &sizes = args.forward;
    const int64_t length = sizes.length;
    const int64_t heads = id == K || id == V || id == K_GRADIENT || id == V_GRADIENT ? sizes.kv_heads : sizes.heads;
    it.set_uid(id);
    if (id == LOG_SUM_EXP)
        return it.set_dim({sizes.samples, heads, length, 1})
            .set_stride({heads * length, length, 1, 1})
            .set_data_type(fe::DataType_t::FLOAT);
    const int64_t stride = matrices_of(args).at(id).stride;
    return it.set_dim({sizes.samples, heads, length, sizes.head_size})
        .set_stride({length * stride, sizes.head_size, stride, 1});
}

void describe(Graph &graph, const tn_attention_backward_args &args) {
    const tn_attention_args &forward = args.forward;
    const auto input = [&](operand id) {
        fe::graph::Tensor_attributes it;
        return graph.tensor(lay_out(it, args, id));
    };
    const auto output = [&](const tensor &it, operand id) { lay_out(*it, args, id).set_output(true); };
    graph.set_io_data_type(forward.q.dtype == TN_BF16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const tensor q = input(Q), k = input(K), v = input(V);
    if (!args.out_gradient.data) {
        fe::graph::SDPA_attributes options;
        options.set_generate_stats(true).set_attn_scale(forward.scale).set_causal_mask(forward.causal);
        const auto [out, log_sum_exp] = graph.sdpa(q, k, v, options);
        output(out, OUT), output(log_sum_exp, LOG_SUM_EXP);
        return;
    }
    fe::graph::SDPA_backward_attributes options;
    options.set_deterministic_algorithm(true).set_attn_scale(forward.scale).set_causal_mask(forward.causal);
    const auto [of_q, of_k, of_v] =
        graph.sdpa_backward(q, k, v, input(OUT), input(OUT_GRADIENT), input(LOG_SUM_EXP), options);
    output(of_q, Q_GRADIENT), output(of_k, K_GRADIENT), output(of_v, V_GRADIENT);
}

// The kernel is the heuristic's choice, and never a timed one, so that a run repeats bit for bit.
std::shared_ptr<Graph> compile(const tn_cudnn &cudnn, const tn_attention_backward_args &args) {
    auto graph = std::make_shared<Graph>();
    graph->set_sm_version(cudnn.capability);
    if (cudnn.card) graph->set_device_properties(cudnn.card);
    describe(*graph, args);
    check(graph->validate());
    check(cudnn.card ? graph->build_operation_graph() : graph->build_operation_graph(cudnn.handle));
    check(graph->create_execution_plans({fe::HeurMode_t::A}));
    graph->deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
    check(graph->check_support());
    check(graph->build_plans());
    return graph;
}

// No exception may cross into C.
template <class Work> tn_status guarded(tn_error *error, Work work) {
    try {
        work();
        return TN_OK;
    } catch (const std::exception &failure) {
        return tn_fail(error, "cuDNN %zu says: %.400s", cudnnGetVersion(), failure.what());
    }
}

void close_cudnn(tn_cudnn *cudnn) {
    if (!cudnn) return;
    cudnn->plans.clear();
    if (cudnn->handle) (void)cudnnDestroy(cudnn->handle); // nothing depends on it any more
    delete cudnn;
}

tn_cudnn *open_cudnn(cudaStream_t stream, int capability, const char *described_card, tn_error *error) {
    tn_cudnn *cudnn = nullptr;
    const tn_status status = guarded(error, [&] {
        cudnn = new tn_cudnn;
        cudnn->capability = capability;
        if (described_card) {
            cudnn->card = std::make_shared<fe::DeviceProperties>();
            return check(cudnn->card->deserialize({described_card, described_card + strlen(described_card) + 1}));
        }
        check(cudnnCreate(&cudnn->handle));
        check(cudnnSetStream(cudnn->handle, stream));
    });
    if (status == TN_OK) return cudnn;
    close_cudnn(cudnn);
    return nullptr;
}

tn_status plan(tn_cudnn *cudnn, const tn_attention_backward_args *args, int64_t *workspace_bytes, tn_error *error) {
    return guarded(error, [&] {
        const auto [place, is_new] = cudnn->plans.try_emplace(form_of(*args));
        auto &[graph, refusal] = place->second;
        try {
            if (is_new) graph = compile(*cudnn, *args);
        } catch (const std::exception &failure) {
            refusal = failure.what();
        }
        if (!graph) throw std::runtime_error(refusal);
        check(graph->get_workspace_size(*workspace_bytes));
    });
}

tn_status run(tn_cudnn *cudnn, const tn_attention_backward_args *args, void *workspace, tn_error *error) {
    return guarded(error, [&] {
        std::unordered_map<int64_t, void *> pointers = {{LOG_SUM_EXP, args->forward.log_sum_exp}};
        for (const auto &[id, matrix] : matrices_of(*args)) pointers[id] = matrix.data;
        check(cudnn->plans.at(form_of(*args)).first->execute(cudnn->handle, pointers, workspace));
    });
}

} // namespace

const tn_cudnn_calls tn_cudnn_module = {open_cudnn, plan, run, close_cudnn};
