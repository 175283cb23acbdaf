// The forms that bring their own labels: token ids, labelled text, and tagged words. Also the same without
// labels, for a model that does not predict the next token.
#pragma once

#include "host/records/document.h"

tn_status tn_read_ids(tn_parsed_record *record, tn_document *document);
tn_status tn_read_labelled_text(tn_parsed_record *record, tn_document *document);
tn_status tn_read_unlabelled_text(tn_parsed_record *record, tn_document *document);
tn_status tn_read_tagged_words(tn_parsed_record *record, tn_document *document);
