// Matches what a user wrote against the words that they could have meant, and suggests the nearest. A list of words is
// one string with '|' between them, each of at most 127 bytes. Nothing here can fail.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Whether `word` matches one of the globs in "a|b*|c". A NULL list has none.
bool tn_word_in(const char *word, const char *list);

// Start with {word}, offer each candidate, and put `hint` at the end of the message.
typedef struct tn_guess {
    const char *word;
    int64_t distance;
    char hint[160]; // ` (did you mean "x"?)`, or empty if nothing is near
} tn_guess;

void tn_guess_offer(tn_guess *guess, const char *candidate);
// Each of "a|b|c".
void tn_guess_offer_list(tn_guess *guess, const char *list);
// By their bytes, whatever the locale.
void tn_sort_words(const char **words, int64_t count);
