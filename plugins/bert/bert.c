// BERT, which is the encoder of tenter/blocks/encoder.h as it stands.
#include <tenter/blocks/encoder.h>

static const tn_encoder_family family = {
    .embeddings = "bert.embeddings",
    .blocks = "bert.encoder.layer",
    .in_block = TN_BERT_BLOCK_NAMES,
    .pooler = "bert.pooler.dense",
    .classifier = "classifier",
    .lm_dense = "cls.predictions.transform.dense",
    .lm_norm = "cls.predictions.transform.LayerNorm",
    .lm_decoder_weight = "cls.predictions.decoder.weight",
    .lm_decoder_bias = "cls.predictions.decoder.bias",
    .lm_bias = "cls.predictions.bias",
    .vocab_size = 30522,
    .pad_token_id = "0",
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
    .ignored_tensors = "*position_ids|*pooler.*|cls.*",
    .optional_prefix = "bert.",
    .tasks = "masked-lm=BertForMaskedLM|sequence-classification=BertForSequenceClassification|"
             "token-classification=BertForTokenClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "bert",
    .version = "1.0",
    .summary = "the BERT encoder",
    .state_size = sizeof(tn_encoder),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
