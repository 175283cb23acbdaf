// The forms that a record may have, and which of them wins if it has the fields of several.
#pragma once

#include "host/records/document.h"

// Refuses a key of `columns` that no form reads.
tn_status tn_forms_check_columns(const tn_list *columns, tn_error *error);
// Fills a document that is all zero. Free it whatever the status.
tn_status tn_forms_read(tn_parsed_record *record, tn_document *document);
// Shows the record's text to a tokenizer that is learning.
tn_status tn_forms_teach(tn_parsed_record *record);
