// Hides tokens for a masked language model to predict, as transformers' DataCollatorForLanguageModeling does. A batch
// that has labels is left as it is. In training a sample gets other masks at each step. In evaluation they depend only
// on the seed and the sample's tokens, so that evaluations compare.
#include <stdlib.h>
#include <tenter/dataset.h>

static const char *const roles[] = {"mask_token", "bos_token", "eos_token", "unk_token",
                                    "sep_token",  "pad_token", "cls_token"};
enum { MASK, ROLES = sizeof roles / sizeof *roles };

typedef struct masking {
    double mlm_probability, mask_replace_prob, random_replace_prob;

    int64_t vocabulary; // 0 until a batch needs the tokenizer
    int32_t special[ROLES];
} masking;

static tn_status create(tn_instance *self) {
    const masking *it = self->state;
    if (it->mask_replace_prob + it->random_replace_prob <= 1) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "mask_replace_prob and random_replace_prob add up to more than 1");
}

static tn_status ask_tokenizer(tn_instance *self) {
    masking *it = self->state;
    const tn_data_services *data = tn_get_data(self);
    for (int role = 0; role < ROLES; role++) it->special[role] = data->special_token(self, roles[role]);
    if (it->special[MASK] < 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "the tokenizer has no mask_token; set `tokenizer` to a folder that has, or give the "
                                "data labels");
    it->vocabulary = data->vocabulary(self);
    return TN_OK;
}

static int is_special(const masking *it, int64_t id) {
    int special = 0;
    for (int role = 0; role < ROLES; role++) special |= id == it->special[role];
    return special;
}

static tn_random stream_of_tokens(tn_instance *self, const int64_t *ids, const int64_t *kept, int64_t length) {
    const char *seed = self->host->setting(self, "seed");
    tn_random random = {seed ? (uint64_t)strtoll(seed, NULL, 10) : 0, 0};
    for (int64_t at = 0; at < length; at++) {
        random.position = (uint64_t)ids[at];
        if (!kept || kept[at]) random.key = (uint64_t)(self->host->uniform(&random) * 0x1p63);
    }
    return (tn_random){random.key, 0};
}

static void mask_row(tn_instance *self, tn_random random, int64_t *ids, int64_t *labels, const int64_t *kept,
                     int64_t length) {
    const masking *it = self->state;
    for (int64_t at = 0; at < length; at++) {
        labels[at] = TN_IGNORED_LABEL;
        if ((kept && !kept[at]) || is_special(it, ids[at]) || self->host->uniform(&random) >= it->mlm_probability)
            continue;
        const double choice = self->host->uniform(&random);
        labels[at] = ids[at];
        if (choice < it->mask_replace_prob)
            ids[at] = it->special[MASK];
        else if (choice < it->mask_replace_prob + it->random_replace_prob)
            ids[at] = (int64_t)(self->host->uniform(&random) * (double)it->vocabulary);
    }
}

static tn_status process(tn_instance *self, tn_batch *batch) {
    const tn_host *host = self->host;
    if (host->field(self, batch, "labels")) return TN_OK;
    tn_tensor *tokens = host->require(self, batch, "input_ids"), *mask = host->field(self, batch, "attention_mask");
    if (!tokens || (!((const masking *)self->state)->vocabulary && ask_tokenizer(self) != TN_OK)) return TN_FAILED;
    if (tokens->rank != 2 || (mask && mask->count != tokens->count))
        return host->fail(self, TN_BAD_INPUT, "input_ids and attention_mask must be [B,T]");
    tn_tensor *targets = host->new_tensor(self, TN_I64, 2, tokens->shape);
    int64_t *ids = host->edit(self, tokens, TN_I64), *labels = host->edit(self, targets, TN_I64);
    const int64_t *kept = mask ? host->read(self, mask, TN_I64) : NULL, length = tokens->shape[1];
    for (int64_t row = 0, at = 0; ids && labels && row < tokens->shape[0]; row++, at += length) {
        const int64_t *own = kept ? kept + at : NULL;
        mask_row(self,
                 self->run->training ? host->random(self, batch, row) : stream_of_tokens(self, ids + at, own, length),
                 ids + at, labels + at, own, length);
    }
    return host->set_field(self, batch, "labels", targets);
}

static const tn_option options[] = {
    TN_NUMBER(masking, mlm_probability, "0.15", 0, 1, "the share of tokens that are to be predicted"),
    TN_NUMBER(masking, mask_replace_prob, "0.8", 0, 1, "the share of those that become the mask token"),
    TN_NUMBER(masking, random_replace_prob, "0.1", 0, 1, "and that become a random one; the rest stay"),
};
static const tn_process_table table = {.table = TN_PROCESS_TABLE, .in_evaluation = 1, .process = process};
static const tn_table *const tables[] = {&table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "mask-tokens",
    .version = "1.0",
    .summary = "hides tokens for a masked language model to predict",
    .flags = TN_MAY_RUN_AHEAD,
    .state_size = sizeof(masking),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
