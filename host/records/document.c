#include "host/records/document.h"

#include <stdlib.h>

void tn_document_free(tn_document *document) {
    for (tn_row *row = document->rows; row < document->rows + 2; row++) {
        free(row->ids.items);
        free(row->targets);
    }
    free(document->record);
    free(document->labels.items);
    json_decref(document->names);
    *document = (tn_document){0};
}

tn_status tn_record_needs_tokenizer(const tn_parsed_record *record, tn_document *document) {
    tn_note_on(document, TN_NOTE_TOKENIZED, true);
    if (record->recipe->tokenizer) return TN_OK;
    tn_pass_on(record->error, &record->recipe->no_tokenizer);
    return tn_failure(record->error);
}

tn_status tn_document_encode(tn_parsed_record *record, tn_document *document, tn_slice text, uint32_t flags,
                             tn_ids *ids) {
    const tn_text located = tn_record_text(record, text);
    TN_TRY(tn_record_needs_tokenizer(record, document));
    tn_note_on(document, TN_NOTE_ENDED, flags & TN_ADD_END);
    return tn_tokenizer_encode(record->recipe->tokenizer, &located, flags, ids, record->error);
}

tn_status tn_row_give_targets(tn_row *row, tn_error *error) {
    if (row->targets) return TN_OK;
    if (!(row->targets = tn_allocate(error, row->ids.count, sizeof *row->targets))) return TN_FAILED;
    for (int64_t at = 0; at < row->ids.count; at++) row->targets[at] = row->ids.items[at];
    return TN_OK;
}

tn_status tn_row_mask_prompt(tn_row *row, tn_ids prompt, tn_error *error) {
    const tn_status status = tn_row_give_targets(row, error);
    for (int64_t at = 0;
         status == TN_OK && at < prompt.count && at < row->ids.count && prompt.items[at] == row->ids.items[at]; at++)
        row->targets[row->prompt++] = TN_IGNORED_LABEL;
    free(prompt.items);
    return status;
}
