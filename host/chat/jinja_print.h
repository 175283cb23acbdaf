// Values as text, spelt exactly as Python's str and json.dumps spell them.
#pragma once

#include "host/chat/jinja_value.h"

// The arguments of json.dumps.
typedef struct tn_json_style {
    bool ascii, indents;
    tn_slice indent, comma, colon;
} tn_json_style;

// These append to the output.
void tn_jinja_print(tn_rendering *job, tn_value value);
void tn_jinja_print_json(tn_rendering *job, tn_value value, const tn_json_style *style);
void tn_jinja_print_html(tn_rendering *job, tn_value text); // escaped, unless it is safe

// As it is printed.
tn_slice tn_jinja_text(tn_rendering *job, tn_value value);
