// A stranger's reader: each line is a question, a tab and an answer. It says when it reads a file.
#include <stdlib.h>
#include <tenter/records.h>

static tn_status scan(tn_instance *self, const tn_record_file *file) {
    FILE *in = fopen(file->path, "r");
    if (!in) return self->host->fail(self, TN_BAD_INPUT, "cannot open %s", file->path);
    fprintf(stderr, "scanning %s\n", file->path);
    char question[256], answer[256], json[4096];
    tn_raw_record record = {.size = sizeof record, .text = json};
    tn_status status = TN_OK;
    while (status == TN_OK && fscanf(in, " %255[^\t]\t%255[^\n]", question, answer) == 2) {
        FILE *out = fmemopen(json, sizeof json, "w");
        if (!out) abort();
        fputs("{\"q\": ", out);
        tn_put_json_string(out, question, (int64_t)strlen(question));
        fputs(", \"a\": ", out);
        tn_put_json_string(out, answer, (int64_t)strlen(answer));
        fputc('}', out);
        record.bytes = ftell(out);
        record.line++;
        fclose(out);
        status = file->emit(file, &record);
    }
    fclose(in);
    return status;
}

static tn_status create(tn_instance *self) { return tn_records_create(self, scan); }

static const tn_option options[] = {TN_RECORD_OPTIONS};
static const tn_dataset_table dataset = {TN_RECORD_SLOTS};
static const tn_table *const tables[] = {&dataset.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "tab-reader",
    .state_size = sizeof(tn_records),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
