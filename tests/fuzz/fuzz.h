// What the libFuzzer targets share. Each defines LLVMFuzzerTestOneInput, and aborts on what must never happen.
#ifndef TN_TESTS_FUZZ_H
#define TN_TESTS_FUZZ_H

#include "host/base/scalar.h"
#include "host/tokenizer/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_abort(const char *file, int line, const char *what);

// An input is one or more parts, with "\n@@\n" between them. This takes the next, which is empty after the last.
tn_slice fuzz_part(tn_slice *input);
// Takes one byte, to choose by; 0 after the last.
uint8_t fuzz_choice(tn_slice *input);

// Of this process alone, and removed at its exit.
const char *fuzz_folder(void);
// Replaces a file of that folder, and gives its path.
const char *fuzz_file(tn_arena *arena, const char *name, tn_slice content);
// The same, but empty content removes the file.
void fuzz_optional_file(tn_arena *arena, const char *name, tn_slice content);

// A file may be accepted, or refused as bad input with a message that holds `name`. Nothing else may come of it.
void fuzz_check_outcome(const tn_error *error, const char *name);

#endif
