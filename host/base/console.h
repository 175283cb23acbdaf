// Prints lines for people to read. A line may quote any file, so its control characters are replaced, and no input can
// send commands to the terminal. A line may be cut short, but printing never fails.
#pragma once

#include <stdio.h>

#include "host/base/error.h"
#include "host/base/launch.h"

void tn_print(FILE *stream, const char *format, ...) TN_PRINTF(2, 3);
// While it is set, tn_print does nothing on this thread.
void tn_mute(bool mute);
// A piece of a text, with no line end added. Only a terminal, which would obey them, is spared control characters.
void tn_print_text(FILE *stream, const char *text, int64_t bytes);
// To stderr, over any progress bar. Of a job's ranks, the first speaks for all.
#define tn_say(...) (tn_launch_here().rank == 0 ? tn_print(stderr, __VA_ARGS__) : (void)0)
