// Runs a parsed template, and notes which message each part of the output was written for. The tree is only read, so
// threads may share it.
//
// A turn of a loop is a message's if its item is that message or, for a loop over indices, once it has fetched the
// message at its index. A message is any mapping whose role has a `message` number, so copies count too. An inner loop
// may pass on to a later message, but one that looks back at an earlier message does not write for it.
#pragma once

#include "host/chat/jinja_parse.h"

typedef struct tn_text_span {
    int64_t start, end; // in bytes of the output
    int32_t message;    // from 1
} tn_text_span;

// The caller frees both piles of spans, whatever the status.
typedef struct tn_trace {
    tn_pile parts; // in order, and none is empty
    tn_pile marks; // of {% generation %}
} tn_trace;

// Appends to the job's output.
tn_status tn_jinja_render(tn_rendering *job, const tn_syntax *syntax, tn_scope *variables, tn_trace *trace);
