// Cuts a batch into runs of neighbouring samples, whose sizes differ by at most one. Where there is an
// attention_mask, each keeps only the padding that its longest sequence needs. A field `group` moves each cut
// forward to the end of a group.
#include <tenter/plugin.h>

static tn_status split(tn_instance *self, tn_batch *batch, const tn_split_request *request) {
    const int64_t samples = self->host->samples(self, batch);
    int64_t parts = (samples + request->micro_batch_size - 1) / request->micro_batch_size;
    if (parts < request->micro_batches) parts = request->micro_batches < samples ? request->micro_batches : samples;
    int64_t *rows = self->host->scratch(self, samples, sizeof *rows);
    if (!rows) return TN_FAILED;
    const int padded = self->host->field(self, batch, "attention_mask") && self->host->field(self, batch, "input_ids");
    const int64_t *lengths = padded ? self->host->lengths(self, batch) : NULL;
    for (int64_t row = 0; row < samples; row++) rows[row] = row;
    tn_tensor *field = self->host->field(self, batch, "group");
    const int64_t *groups = field && field->rank == 1 ? self->host->read(self, field, TN_I64) : NULL;
    for (int64_t part = 0, start = 0, even_end = 0; part < parts; part++) {
        int64_t end = even_end += samples / parts + (part < samples % parts);
        while (groups && end < samples && groups[end] == groups[end - 1]) end++;
        const int64_t count = end - start;
        if (!count) continue;
        start = end;
        tn_batch *micro_batch = request->emit(self, rows, count);
        int64_t longest = 0;
        for (int64_t i = 0; lengths && i < count; i++)
            if (lengths[rows[i]] > longest) longest = lengths[rows[i]];
        if (longest) self->host->truncate(self, micro_batch, longest);
        rows += count;
    }
    return TN_OK;
}

static const tn_split_table split_table = {.table = TN_SPLIT_TABLE, .split = split};
static const tn_table *const tables[] = {&split_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "split-even",
    .version = "1.0",
    .summary = "splits a batch into micro-batches of nearly equal size",
    .tables = TN_ARRAY(tables),
};
