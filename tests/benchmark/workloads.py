"""The timed models and batches. A step is forward, loss, backward, clipping at 1 and AdamW, with no dropout."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    config: dict
    batch: int
    length: int  # tokens per sample; 0 for images
    warm_up: int
    steps: int
    frozen_dtype: str = ""  # of the base, if the step trains the adapter LORA
    side: int = 0  # of the images, if the config does not say

    @property
    def flops(self):
        """Of a step: for each token, 6 x the parameters of matrices + 12 x layers x width x sequence length."""
        size = self.config
        if size == RESNET_50:
            return self.batch * (6 * RESNET_50_PRODUCTS - 2 * RESNET_STEM_PRODUCTS)  # the pixels get no gradient
        width = size.get("hidden_size") or size.get("n_embd", 768)
        layers = size.get("num_hidden_layers") or size.get("n_layer", 12)
        length = self.length or (size["image_size"] // size["patch_size"]) ** 2 + 1
        kv_share = size.get("num_key_value_heads", 1) / size["num_attention_heads"] if self.is_llama else 1
        mlp = (3 if self.is_llama else 2) * size.get("intermediate_size", 4 * width)
        if "num_experts" in size:
            mlp = 3 * size["num_experts_per_tok"] * size["moe_intermediate_size"] + size["num_experts"]
        head = 0 if "num_labels" in size else size["vocab_size"]  # a classifier's sees one token
        matrices = width * (layers * ((2 + 2 * kv_share) * width + mlp) + head)
        per_parameter = 4 if self.frozen_dtype else 6  # a frozen matrix gets no gradient; the adapter is not counted
        return self.batch * length * (per_parameter * matrices + 12 * layers * width * length)

    @property
    def classifies_text(self):
        return bool(self.length) and "num_labels" in self.config

    @property
    def is_llama(self):
        return self.config["model_type"] in ("llama", "qwen3_moe")


def gpt2(**sizes):
    return {"model_type": "gpt2", "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0} | sizes


VIT = {
    "model_type": "vit",
    "image_size": 28,
    "num_channels": 1,
    "patch_size": 4,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_labels": 10,
}

RESNET_50 = {"model_type": "resnet", "num_channels": 3, "num_labels": 1000}
RESNET_50_PRODUCTS, RESNET_STEM_PRODUCTS = 4_089_184_256, 118_013_952  # multiply-adds for an image of 224 x 224

SMOLLM2 = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}

# Fine-grained experts, as in Qwen3-MoE: 222M parameters, of which a token meets a quarter.
MOE = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "hidden_size": 512,
    "num_experts": 64,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 256,
    "norm_topk_prob": True,
    "output_router_logits": True,
    "vocab_size": 32000,
    "tie_word_embeddings": True,
}

BERT = {"model_type": "bert", "vocab_size": 30522, "num_labels": 2}
BERT |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}

LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}

WORKLOADS = {
    "char": Workload(gpt2(n_layer=4, n_head=4, n_embd=128, n_positions=64, vocab_size=65), 12, 64, 10, 60),
    "vit": Workload(VIT, 128, 0, 3, 12),
    "resnet": Workload(RESNET_50, 16, 0, 2, 3, side=224),
    "bert": Workload(BERT, 8, 128, 2, 5),
    "gpt2": Workload(gpt2(vocab_size=50257), 4, 256, 2, 3),
    "llama": Workload(SMOLLM2, 2, 512, 2, 3),
    "moe": Workload(MOE, 4, 512, 2, 3),
    # SmolLM2 is published in bf16, so that is what Tenter keeps by default.
    "lora": Workload(SMOLLM2, 2, 512, 2, 3, "bf16"),
    "qlora": Workload(SMOLLM2, 2, 512, 2, 3, "nf4"),
    "gpt2-gpu": Workload(gpt2(vocab_size=50257), 32, 1024, 5, 20),
    # PyTorch does not pad the head itself, and its users often do.
    "gpt2-padded-gpu": Workload(gpt2(vocab_size=50304), 32, 1024, 5, 20),
}

# Shapes that nothing was tuned on.
NEARBY = {
    "char-odd": Workload(gpt2(n_layer=4, n_head=3, n_embd=141, n_positions=67, vocab_size=71), 11, 67, 10, 60),
    "vit-odd": Workload(VIT | {"image_size": 32, "hidden_size": 116, "intermediate_size": 301}, 101, 0, 3, 12),
    "gpt2-one": Workload(gpt2(vocab_size=50257), 1, 256, 2, 5),
    "llama-long": Workload(SMOLLM2, 1, 2048, 1, 2),
}
USUAL = ["char", "vit", "resnet", "bert", "gpt2", "llama", "moe", "lora", "qlora"]
WORKLOADS |= NEARBY
