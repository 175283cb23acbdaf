// RoBERTa and XLM-RoBERTa: BERT with other heads, and with positions that start after the padding's id.
#include <tenter/blocks/encoder.h>

static const tn_encoder_family family = {
    .embeddings = "roberta.embeddings",
    .blocks = "roberta.encoder.layer",
    .in_block = TN_BERT_BLOCK_NAMES,
    .pooler = "classifier.dense",
    .classifier = "classifier.out_proj",
    .lm_dense = "lm_head.dense",
    .lm_norm = "lm_head.layer_norm",
    .lm_decoder_weight = "lm_head.decoder.weight",
    .lm_decoder_bias = "lm_head.decoder.bias",
    .lm_bias = "lm_head.bias",
    .vocab_size = 50265,
    .pad_token_id = "1",
    .counts_from_padding = 1,
    .drops_before_pooler = 1,
    .lm_activation = TN_GELU,
};

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    if (tn_read_classifier_dropout(self, builder) != TN_OK) return TN_BAD_INPUT;
    return tn_build_encoder(self, builder, data, &family);
}

static const tn_option options[] = {TN_BERT_OPTIONS};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = tn_run_encoder,
    .passive_keys = TN_BERT_PASSIVE_KEYS,
    .ignored_tensors = "*position_ids|*pooler.*|lm_head.*",
    .optional_prefix = "roberta.",
    .model_types = "xlm-roberta",
    .tasks = "masked-lm=RobertaForMaskedLM,XLMRobertaForMaskedLM|"
             "sequence-classification=RobertaForSequenceClassification,XLMRobertaForSequenceClassification|"
             "token-classification=RobertaForTokenClassification,XLMRobertaForTokenClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "roberta",
    .version = "1.0",
    .summary = "the RoBERTa and XLM-RoBERTa encoders",
    .state_size = sizeof(tn_encoder),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
