// A dataset that tokenizes for itself, with the data services. Its one sample is a file, as a text or as a chat's
// answer.
#include <tenter/dataset.h>

typedef struct own {
    const char *path;
    int64_t as_chat;
    tn_text text;
    const tn_tokens *tokens;
} own;

static tn_status create(tn_instance *self) {
    own *it = self->state;
    const tn_data_services *data = tn_get_data(self);
    const tn_text_file *file = data->open_text(self, it->path, TN_CRLF_AS_LF);
    char *text = file ? self->host->allocate(self, file->bytes, 1) : NULL;
    if (!text || data->read_text(self, file, text, 0, file->bytes) != TN_OK) return TN_FAILED;
    it->text = (tn_text){text, file->bytes, file->path, 1, 0};
    return data->learning(self) ? data->learn(self, &it->text) : TN_OK;
}

static void destroy(tn_instance *self) { tn_get_data(self)->free_tokens(self, ((own *)self->state)->tokens); }

static tn_status open_own(tn_instance *self, tn_data_info *info) {
    own *it = self->state;
    const tn_data_services *data = tn_get_data(self);
    const tn_message messages[] = {{"user", "q", 1}, {"assistant", it->text.text, it->text.bytes}};
    it->tokens = it->as_chat
                     ? data->encode_chat(self, &(tn_chat){.size = sizeof(tn_chat), .messages = messages, .count = 2})
                     : data->encode(self, &it->text, TN_ADD_SPECIAL_TOKENS | TN_ADD_END);
    info->samples = 1;
    info->vocabulary = data->vocabulary(self);
    return it->tokens ? TN_OK : TN_FAILED;
}

static tn_status read_own(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    (void)indices;
    const tn_tokens *tokens = ((const own *)self->state)->tokens;
    for (int shift = 0; shift < 2; shift++) {
        tn_tensor *field = self->host->new_tensor(self, TN_I64, 2, (const int64_t[]){count, tokens->count});
        int64_t *values = self->host->edit(self, field, TN_I64);
        for (int64_t i = 0; values && i < field->count; i++) {
            const int64_t at = i % tokens->count + shift;
            values[i] = !shift ? tokens->ids[at] : at < tokens->count ? tokens->targets[at] : TN_IGNORED_LABEL;
        }
        if (self->host->set_field(self, batch, shift ? "labels" : "input_ids", field) != TN_OK) return TN_FAILED;
    }
    return TN_OK;
}

static const tn_option options[] = {TN_PATH(own, path, NULL, "the file"), TN_FLAG(own, as_chat, "false", "or as text")};
static const tn_dataset_table dataset = {.table = TN_DATASET_TABLE, .open = open_own, .read = read_own};
static const tn_table *const tables[] = {&dataset.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "own-tokens",
    .state_size = sizeof(own),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
