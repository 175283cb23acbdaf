// The forms with a prompt: one completion, or a chosen and a rejected one. Each part is text, or a list of messages.
// They are tokenized as TRL does it.
#pragma once

#include "host/records/document.h"

tn_status tn_read_completion(tn_parsed_record *record, tn_document *document);
tn_status tn_read_pair(tn_parsed_record *record, tn_document *document);
// A prompt alone. The other fields are kept for the rewards.
tn_status tn_read_prompt(tn_parsed_record *record, tn_document *document);
