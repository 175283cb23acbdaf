// DistilBERT: BERT under other names, with no token types, no dropout after attention, and ReLU in a sequence's head.
#include <tenter/blocks/aliases.h>
#include <tenter/blocks/encoder.h>

typedef struct distilbert {
    tn_encoder encoder; // first, so that the state is one
    double seq_classif_dropout;
    int64_t sinusoidal_pos_embds;
} distilbert;

static const tn_encoder_family family = {
    .embeddings = "distilbert.embeddings",
    .blocks = "distilbert.transformer.layer",
    .in_block = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
                 "ffn.lin1", "ffn.lin2", "output_layer_norm"},
    .pooler = "pre_classifier",
    .classifier = "classifier",
    .lm_dense = "vocab_transform",
    .lm_norm = "vocab_layer_norm",
    .lm_decoder_weight = "vocab_projector.weight",
    .lm_decoder_bias = "vocab_projector.bias",
    .vocab_size = 30522,
    .pad_token_id = "0",
    .keeps_attention_whole = 1,
    .pooler_activation = TN_RELU,
};

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    distilbert *model = self->state;
    tn_encoder *encoder = &model->encoder;
    if (tn_check_alias(self, builder, "dim", encoder->hidden_size, "hidden_size") ||
        tn_check_alias(self, builder, "n_heads", encoder->num_attention_heads, "num_attention_heads") ||
        tn_check_alias(self, builder, "n_layers", encoder->num_hidden_layers, "num_hidden_layers"))
        return TN_BAD_INPUT;
    if (model->sinusoidal_pos_embds && !builder->pretrained)
        return self->host->fail(self, TN_BAD_INPUT, "sinusoidal_pos_embds is not implemented for a new model");
    const int of_sequences = strcmp(builder->task, TN_SEQUENCE_CLASSIFICATION) == 0;
    encoder->classifier_dropout = of_sequences ? model->seq_classif_dropout : encoder->hidden_dropout_prob;
    encoder->layer_norm_eps = 1e-12;
    return tn_build_encoder(self, builder, data, &family);
}

#define RENAMED(name, type, member, fallback, low, high, choices, help) \
    { name, TN_OPTION_##type, offsetof(tn_encoder, member), fallback, low, high, choices, help }
static const tn_option options[] = {
    TN_INTEGER(tn_encoder, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"),
    RENAMED("dim", INTEGER, hidden_size, "768", 1, 1e6, NULL, "the width"),
    RENAMED("n_layers", INTEGER, num_hidden_layers, "6", 1, 1e4, NULL, "blocks"),
    RENAMED("n_heads", INTEGER, num_attention_heads, "12", 1, 1e6, NULL, "attention heads"),
    RENAMED("hidden_dim", INTEGER, intermediate_size, "3072", 1, 1e7, NULL, "the MLP's width"),
    TN_INTEGER(tn_encoder, max_position_embeddings, "512", 1, 1e9, "the longest sequence"),
    RENAMED("activation", TEXT, hidden_act, "gelu", 0, 0, TN_ACTIVATION_NAMES, "of the MLP"),
    RENAMED("dropout", NUMBER, hidden_dropout_prob, "0.1", 0, 1, NULL, "on the embedding and the MLP's output"),
    RENAMED("attention_dropout", NUMBER, attention_probs_dropout_prob, "0.1", 0, 1, NULL, "on its probabilities"),
    TN_NUMBER(distilbert, seq_classif_dropout, "0.2", 0, 1, "in a sequence's head"),
    TN_NUMBER(tn_encoder, initializer_range, "0.02", 0, INFINITY, "the deviation of new weights"),
    TN_FLAG(tn_encoder, tie_word_embeddings, "true", "a masked LM's decoder is the token embedding"),
    TN_FLAG(distilbert, sinusoidal_pos_embds, "false", "a folder's table of positions started as sines"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = tn_run_encoder,
    .passive_keys = "qa_dropout:number|hidden_size:integer|num_attention_heads:integer|num_hidden_layers:integer|"
                    "is_causal:flag=false|pruned_heads:mapping={}",
    .ignored_tensors = "*position_ids|vocab_*",
    .optional_prefix = "distilbert.",
    .tasks = "masked-lm=DistilBertForMaskedLM|sequence-classification=DistilBertForSequenceClassification|"
             "token-classification=DistilBertForTokenClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "distilbert",
    .version = "1.0",
    .summary = "the DistilBERT encoder",
    .state_size = sizeof(distilbert),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
