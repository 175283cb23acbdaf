// Fields that would change what a record teaches. Unless its form reads such a field, it is not dropped in silence.
#pragma once

#include "host/records/record.h"

typedef enum tn_field_owner { TN_OF_A_TEXT = 1, TN_OF_AN_ANSWER = 2, TN_OF_A_MESSAGE = 4 } tn_field_owner;

// Refuses one of the record's, or of a message's, unless it is among those that are `read` ("a|b"), is empty, or asks
// for what is done anyway.
tn_status tn_fields_check(const tn_parsed_record *record, json_t *object, tn_field_owner owner, const char *read);
// Refuses a record that fits no form, with its fields and the `columns` that would probably make it fit.
tn_status tn_fields_refuse_formless(const tn_parsed_record *record);
