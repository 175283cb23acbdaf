#include "host/records/summary.h"

#include <inttypes.h>

#include "host/base/scalar.h"

static const char *const kind_names[] = {[TN_NEXT_TOKENS] = "text or a chat",
                                         [TN_PAIR] = "a preference pair",
                                         [TN_LABELLED] = "labelled text",
                                         [TN_TAGGED] = "tagged words",
                                         [TN_UNLABELLED] = "text with no label",
                                         [TN_STRETCH] = "plain text",
                                         [TN_PROMPT] = "a prompt"};

// Gives -1 after a failure.
static int64_t class_number(tn_token_store *store, json_t *classes, const json_t *name, tn_error *error) {
    const tn_slice text = tn_json_slice(name);
    const json_t *known = json_object_get(classes, text.at);
    const int64_t number = known ? json_integer_value(known) : (int64_t)json_object_size(classes);
    if (known || (json_object_set_new(classes, text.at, json_integer(number)) == 0 &&
                  tn_pile_add(&store->parts[TN_CLASS_NAMES], text.at, text.bytes + 1, 1, error) == TN_OK))
        return number;
    tn_report(error, TN_FAILED, "out of memory");
    return -1;
}

static tn_status number_classes(tn_token_store *store, json_t *classes, tn_document *document, tn_error *error) {
    const tn_row *row = document->rows;
    double *labels = document->labels.items;
    for (int64_t i = 0; i < document->labels.count; i++)
        labels[i] = (double)class_number(store, classes, json_array_get(document->names, (size_t)i), error);
    for (int64_t at = 0; document->kind == TN_TAGGED && at < row->ids.count; at++)
        if (row->targets[at] != TN_IGNORED_LABEL)
            row->targets[at] =
                (int32_t)class_number(store, classes, json_array_get(document->names, (size_t)row->targets[at]), error);
    return error->status;
}

static void note_largest(int64_t *largest, tn_record_place *where, int64_t value, tn_record_place place) {
    if (value <= *largest) return;
    *largest = value;
    *where = place;
}

static void note_largest_values(tn_store_summary *summary, const tn_document *document, tn_record_place place) {
    const int64_t count = document->labels.count;
    int64_t id = -1, label = -1;
    for (int64_t i = 0; i < count; i++)
        label = tn_max(label, (int64_t)fmax(fmin(((const double *)document->labels.items)[i], 1e15), -1));
    summary->fewest_labels = summary->documents ? tn_min(summary->fewest_labels, count) : count;
    summary->most_labels = tn_max(summary->most_labels, count);
    for (const tn_row *row = document->rows; row < document->rows + 2; row++) {
        int64_t target = -1;
        for (int64_t at = 0; at < row->ids.count; at++) id = tn_max(id, row->ids.items[at]);
        for (int64_t at = 0; row->targets && at < row->ids.count; at++) target = tn_max(target, row->targets[at]);
        if (document->kind == TN_TAGGED)
            label = tn_max(label, target);
        else
            id = tn_max(id, target);
    }
    note_largest(&summary->largest_id, &summary->largest_id_place, id, place);
    note_largest(&summary->largest_label, &summary->largest_label_place, label, place);
}

// In a plain text, the place of an id is its number among the file's tokens.
static tn_record_place place_in_stream(const tn_token_store *store, const tn_item *item, const tn_ids *ids) {
    const int64_t first = item->file ? ((const int64_t *)store->parts[TN_FILE_ENDS].items)[item->file - 1] : 0;
    const int64_t before = first < store->summary.documents
                               ? store->summary.tokens - (tn_store_entry_of(store, first)->offset - first)
                               : 0;
    int64_t largest = 0;
    for (int64_t at = 0; at < ids->count; at++)
        if (ids->items[at] > ids->items[largest]) largest = at;
    return (tn_record_place){item->file, before + largest};
}

static void add_notes(tn_store_summary *summary, const tn_document *document, tn_record_place place) {
    for (tn_note note = 0; note < TN_NOTES; note++) {
        tn_note_tally *tally = &summary->notes[note];
        if (!tn_has_note(document, note) || tally->count++) continue;
        tally->first = (tn_record_place){place.file, note == TN_NOTE_NOT_UTF8 ? document->odd_line : place.line};
        if (note == TN_NOTE_UNREAD || note == TN_NOTE_OTHER_FORM)
            snprintf(tally->remark, sizeof tally->remark, "%s",
                     note == TN_NOTE_UNREAD ? document->unread : document->decided_by);
    }
}

tn_status tn_summary_add(tn_token_store *store, json_t *classes, const tn_parsed_record *record, const tn_item *item,
                         tn_document *document) {
    tn_store_summary *summary = &store->summary;
    const tn_record_place place = {item->file, item->line};
    if (summary->documents && summary->kind != document->kind)
        return tn_record_refuse(record,
                                "this record is %s, and those before it are %s; a dataset must be of one kind%s",
                                kind_names[document->kind], kind_names[summary->kind],
                                !record->recipe->task && (document->kind == TN_LABELLED || summary->kind == TN_LABELLED)
                                    ? ". To train on the text alone, set the dataset's ignore_fields: [label]"
                                    : "");
    summary->kind = document->kind;
    summary->columns_found |= document->columns_found;
    summary->record_flags |= item->flags;
    if (tn_has_note(document, TN_NOTE_CHAT) && !summary->notes[TN_NOTE_CHAT].count)
        TN_TRY(tn_pile_write(&store->parts[TN_FIRST_CHAT], item->text, record->error));
    if (tn_has_note(document, TN_NOTE_LEFT_OUT) && !summary->notes[TN_NOTE_LEFT_OUT].count)
        TN_TRY(tn_pile_write(&store->parts[TN_FIRST_LEFT_OUT], item->text, record->error));
    add_notes(summary, document, place);
    const tn_record_place other = summary->notes[document->names ? TN_NOTE_NUMBER : TN_NOTE_NAME].first;
    if (summary->notes[TN_NOTE_NAME].count && summary->notes[TN_NOTE_NUMBER].count)
        return tn_record_refuse(
            record,
            "some labels are names and others are numbers, such as this record's and the one at %s:%" PRId64
            "; make them all one or the other",
            record->recipe->options.path.texts[other.file], other.line);
    if (document->names) TN_TRY(number_classes(store, classes, document, record->error));
    note_largest_values(summary, document,
                        document->kind == TN_STRETCH ? place_in_stream(store, item, &document->rows->ids) : place);
    return TN_OK;
}

static void warn(const tn_store_summary *summary, const tn_records *options, tn_instance *reader) {
    const tn_note_tally *notes = summary->notes, *odd = &notes[TN_NOTE_NOT_UTF8], *other = &notes[TN_NOTE_OTHER_FORM];
    char unread[160];
    snprintf(unread, sizeof unread, "have a field in a message, such as \"%.60s\", that the chat template does not use",
             notes[TN_NOTE_UNREAD].remark);
    const char *const warnings[] = {[TN_NOTE_TRUNCATED] = "are truncated to seq_len",
                                    [TN_NOTE_UNTARGETED] = "are left with no target",
                                    [TN_NOTE_MENDED] = "have half of a surrogate pair, which is read as U+FFFD",
                                    [TN_NOTE_UNREAD] = unread};
    for (int64_t i = 0; i < TN_COUNT(warnings); i++)
        if (notes[i].count)
            reader->host->log(reader, TN_WARNING, "%" PRId64 " of %" PRId64 " samples %s; the first is at %s:%" PRId64,
                              notes[i].count, summary->documents, warnings[i], options->path.texts[notes[i].first.file],
                              notes[i].first.line);
    // A tokenizer that needs characters has refused it by now. One of bytes takes any, which may be what is wanted.
    if (odd->count)
        reader->host->log(reader, TN_WARNING,
                          "%s:%" PRId64 ": this is not UTF-8 text, so its bytes are trained on as they are",
                          options->path.texts[odd->first.file], odd->first.line);
    if (other->count)
        reader->host->log(reader, TN_INFO,
                          "%" PRId64 " of %" PRId64 " records fit several forms, and are read by \"%s\"; "
                          "for another form, set ignore_fields: [%s]",
                          other->count, summary->documents, other->remark, other->remark);
}

tn_status tn_summary_report(const tn_store_summary *summary, const tn_records *options, tn_instance *reader,
                            tn_error *error) {
    const char *path = options->path.texts[0];
    const tn_note_tally *notes = summary->notes;
    if (!summary->documents) return TN_OK;
    for (int64_t i = 0; i < options->columns.count; i++)
        if (!(summary->columns_found >> i & 1))
            return tn_refuse(error, "columns: no record of %s has a field \"%s\"", path, options->columns.texts[i]);
    warn(summary, options, reader);
    if (notes[TN_NOTE_UNTARGETED].count == summary->documents)
        return tn_refuse(error, "no sample of %s has a target; %s", path,
                         notes[TN_NOTE_TRUNCATED].count ? "raise seq_len"
                                                        : "give them a completion or an assistant's turn");
    if (options->packing && summary->kind != TN_NEXT_TOKENS)
        return tn_refuse(error, "a record of %s is %s, which cannot be packed; leave packing out", path,
                         kind_names[summary->kind]);
    if (summary->kind == TN_STRETCH && summary->tokens <= options->seq_len)
        return tn_refuse(error, "%s has %" PRId64 " tokens, and one window needs seq_len + 1", path, summary->tokens);
    return TN_OK;
}
