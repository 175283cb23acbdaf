// Gemma 2, in which every other layer slides.
#include "gemma.h"

enum { PATTERN = 2, LAYERS_OF_27B = 46 };

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    gemma_declare_block(self, builder, block, PATTERN);
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 256000, GEMMA_FAMILY};
    return tn_decoder_create(self, &family);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const gemma *model = self->state;
    if (model->attn_logit_softcapping == 0 || model->final_logit_softcapping == 0 ||
        !model->decoder.tie_word_embeddings)
        return self->host->fail(self, TN_BAD_INPUT,
                                "llama.cpp's gemma2 always has both soft caps, and tie_word_embeddings");
    gemma_describe_gguf(self, gguf, "gemma2", PATTERN, LAYERS_OF_27B);
    return gguf->number(self, "attn_logit_softcapping", model->attn_logit_softcapping);
}

static const tn_option options[] = {
    GEMMA_OPTIONS("8192", "30"),
    TN_OPTION(TN_OPTION_NUMBER, gemma, attn_logit_softcapping, "50", 1e-6, INFINITY, "null", "bounds the scores"),
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,           .build = tn_decoder_build,
    .forward = gemma_forward,   .describe_gguf = describe_gguf,
    .passive_keys = GEMMA_KEYS, .tasks = TN_DECODER_TASKS("Gemma2"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "gemma2",
    .version = "1.0",
    .summary = "the Gemma 2 language model",
    .state_size = sizeof(gemma),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
