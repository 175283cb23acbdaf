#include "host/base/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/base/scalar.h"

enum { LONGEST = 127 };

// Copies the next word of the list, and returns the rest; NULL after the last.
static const char *next_word(const char *list, char word[LONGEST + 1]) {
    const size_t length = strcspn(list, "|");
    snprintf(word, LONGEST + 1, "%.*s", (int)length, list);
    return list[length] ? list + length + 1 : NULL;
}

bool tn_word_in(const char *word, const char *list) {
    for (char glob[LONGEST + 1]; list;) {
        list = next_word(list, glob);
        if (fnmatch(glob, word, 0) == 0) return true;
    }
    return false;
}

// Levenshtein's, ignoring case.
static int64_t edit_distance(const char *a, const char *b) {
    const int64_t length = tn_min((int64_t)strlen(b), LONGEST);
    int64_t row[LONGEST + 1];
    for (int64_t j = 0; j <= LONGEST; j++) row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            const int64_t replaced = diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = tn_min(replaced, tn_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

void tn_guess_offer(tn_guess *guess, const char *candidate) {
    const int64_t length = (int64_t)strnlen(guess->word, LONGEST + 1);
    if (length > LONGEST) return;
    const int64_t distance = edit_distance(guess->word, candidate);
    const bool near = distance <= tn_max(2, length / 3) || (length >= 4 && strstr(candidate, guess->word));
    if (!near || (*guess->hint && distance >= guess->distance)) return;
    guess->distance = distance;
    snprintf(guess->hint, sizeof guess->hint, " (did you mean \"%s\"?)", candidate);
}

void tn_guess_offer_list(tn_guess *guess, const char *list) {
    for (char word[LONGEST + 1]; list;) {
        list = next_word(list, word);
        if (!strchr(word, '*')) tn_guess_offer(guess, word);
    }
}

static int by_bytes(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

void tn_sort_words(const char **words, int64_t count) { qsort((void *)words, (size_t)count, sizeof *words, by_bytes); }
