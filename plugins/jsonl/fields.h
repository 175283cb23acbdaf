// Fields that would change what a record teaches, and that no record form reads. None is dropped in silence.
#ifndef JSONL_FIELDS_H
#define JSONL_FIELDS_H

#include "records.h"

typedef enum field_owner { OF_A_TEXT = 1, OF_A_COMPLETION = 2, OF_A_CHAT = 4, OF_A_MESSAGE = 8 } field_owner;

// Refuses one of the record's, or of a message's, unless it is empty or asks for what is done anyway.
tn_status fields_check(const records *in, const json_t *object, field_owner owner);
// The name of one that a chat template might have printed, or NULL.
const char *fields_find_unread(const records *in, const json_t *message);

#endif
