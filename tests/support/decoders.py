"""Small decoders of each family, with awkward sizes, and between them every switch that a family has."""

import numpy as np

from support.samples import LLAMA

BASE = LLAMA | {"num_hidden_layers": 3, "pad_token_id": 3, "bos_token_id": 1, "eos_token_id": 2}
SLIDING = {"sliding_window": 5, "use_sliding_window": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
ODD_YARN = YARN | {"beta_fast": 2.0, "beta_slow": 0.1, "mscale": 1.5, "mscale_all_dim": 0.5}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.3, 2.1], "long_factor": [1.2, 3.0, 7.5]}
PHI3 = BASE | {"model_type": "phi3", "max_position_embeddings": 64, "original_max_position_embeddings": 64}
GEMMA = BASE | {"head_dim": 10, "query_pre_attn_scalar": 7, "sliding_window": 5}
MIXTURE = BASE | {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.3}
BLOOM = {
    "model_type": "bloom",
    "hidden_size": 30,
    "n_head": 6,
    "n_layer": 3,
    "vocab_size": 23,
    "initializer_range": 0.2,
}

# The first of each family has that family's name.
DECODERS = {
    "qwen3": BASE | {"model_type": "qwen3", "head_dim": 10, "attention_bias": True, "max_window_layers": 1} | SLIDING,
    "qwen3-yarn": BASE | {"model_type": "qwen3", "head_dim": 16, "rope_scaling": YARN, "tie_word_embeddings": True},
    "llama-yarn": BASE | {"head_dim": 16, "rope_theta": 50.0, "rope_scaling": ODD_YARN},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma2-wide": GEMMA | {"model_type": "gemma2", "vocab_size": 1031, "final_logit_softcapping": 2.0},
    "gemma2-uncapped": GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": None, "final_logit_softcapping": None}
    | {"attention_bias": True, "tie_word_embeddings": False, "hidden_activation": "silu"}
    | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]},
    "gemma3_text": GEMMA
    | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_theta": 90.0, "rope_local_base_freq": 20.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}, "final_logit_softcapping": 2.0},
    "phi3": PHI3 | {"num_key_value_heads": 4, "sliding_window": 5, "hidden_size": 32, "partial_rotary_factor": 0.75},
    "phi3-short": PHI3 | {"rope_scaling": LONGROPE, "original_max_position_embeddings": 32},
    "phi3-long": PHI3
    | {"rope_scaling": LONGROPE, "original_max_position_embeddings": 2, "hidden_size": 32}
    | {"partial_rotary_factor": 0.75},
    "smollm3": BASE | {"model_type": "smollm3", "no_rope_layer_interval": 2, "mlp_bias": True} | SLIDING,
    "smollm3-listed": BASE | {"model_type": "smollm3", "no_rope_layers": [0, 1, 1], "attention_bias": True},
    "bloom": BLOOM,
    "bloom-post": BLOOM | {"n_head": 2, "apply_residual_connection_post_layernorm": True, "tie_word_embeddings": False},
    "mixtral": MIXTURE | {"model_type": "mixtral", "num_local_experts": 5, "sliding_window": 5, "head_dim": 10},
    "mixtral-unbalanced": BASE | {"model_type": "mixtral", "num_local_experts": 37, "num_experts_per_tok": 1},
    "qwen3_moe": MIXTURE
    | {"model_type": "qwen3_moe", "num_experts": 5, "moe_intermediate_size": 13, "norm_topk_prob": True}
    | {"mlp_only_layers": [1]},
    "qwen3_moe-sparse": MIXTURE
    | {"model_type": "qwen3_moe", "num_experts": 7, "moe_intermediate_size": 13, "num_experts_per_tok": 3}
    | {"decoder_sparse_step": 2, "attention_bias": True, "head_dim": 10}
    | SLIDING,
    "internlm2": BASE | {"model_type": "internlm2", "rope_scaling": {"type": "dynamic", "factor": 2.0}},
}
FAMILIES = {name: config for name, config in DECODERS.items() if name == config["model_type"]}


def as_internlm2(weights, key_heads, head_size):
    """A Llama's weights."""
    names = {"embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn.o_proj": "attention.wo"}
    names |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    names |= {f"mlp.{old}_proj": f"feed_forward.{new}" for old, new in [("gate", "w1"), ("up", "w3"), ("down", "w2")]}
    result = {}
    for name, values in weights.items():
        if "q_proj" in name:
            parts = [weights[name.replace("q_proj", f"{part}_proj")] for part in "qkv"]
            joined = np.concatenate([part.reshape(key_heads, -1, head_size, *part.shape[1:]) for part in parts], 1)
            result[name.replace("self_attn.q_proj", "attention.wqkv")] = joined.reshape(-1, *values.shape[1:])
        elif "k_proj" not in name and "v_proj" not in name:
            for old, new in names.items():
                name = name.replace(old, new)
            result[name] = values
    return result
