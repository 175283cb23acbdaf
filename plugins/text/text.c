// Plain text as one stream of tokens, cut into windows that follow one another: seq_len inputs, and the seq_len tokens
// one further on as their targets. Several files are joined in the order given.
#include <tenter/records.h>

typedef struct text {
    tn_records records;
    int64_t keep_crlf, cached_tokens;
} text;

static tn_status scan(tn_instance *self, const tn_record_file *file) {
    const uint32_t flags = ((const text *)self->state)->keep_crlf ? 0 : TN_CRLF_AS_LF;
    char buffer[64 << 10];
    tn_raw_record part = {sizeof part, buffer, .flags = TN_RECORD_PLAIN_TEXT};
    do {
        part.bytes = file->read(file, buffer, sizeof buffer, flags);
        if (part.bytes < 0 || file->emit(file, &part) != TN_OK) return TN_FAILED;
    } while (part.bytes);
    return TN_OK;
}

static tn_status create(tn_instance *self) { return tn_records_create(self, scan); }

static const tn_option options[] = {
    TN_PATHS(tn_records, path, NULL, "a file, a glob, or a list of them"),
    TN_INTEGER(tn_records, seq_len, NULL, 1, 1e9, "tokens in a sample"),
    TN_FLAG(text, keep_crlf, "false", "do not read CRLF as LF"),
    TN_INTEGER(text, cached_tokens, "4000000", 0, 1e15, "has no effect: all tokens are kept, on disk"),
};
static const tn_dataset_table dataset_table = {TN_RECORD_SLOTS};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "text",
    .version = "1.0",
    .summary = "plain text, in windows of a fixed number of tokens",
    .state_size = sizeof(text),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
