// Runs a parsed template. The tree is only read, so threads may share it.
#pragma once

#include "host/chat/jinja_parse.h"

// Appends to the job's output.
tn_status tn_jinja_render(tn_rendering *job, const tn_syntax *syntax);
