// A tokenizer's normalizer and pre-tokenizer, each as a flat list of simple steps on text.
// Each step takes valid UTF-8 and gives valid UTF-8, and together they lengthen a text by a bounded factor.
#pragma once

#include "host/tokenizer/pattern.h"

enum { TN_MOST_TEXT_STEPS = 32 };

// What ByteLevel splits by.
#define TN_BYTE_LEVEL_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef enum tn_text_action {
    TN_TEXT_UNICODE,     // a normal form
    TN_TEXT_PREPEND,     // `text`
    TN_TEXT_REPLACE,     // `pattern` by `text`
    TN_TEXT_CHARACTERS,  // `change` to each
    TN_TEXT_CHARSMAP,    // by SentencePiece's table, which is `text`
    TN_TEXT_SPELL_BYTES, // as ByteLevel does
    TN_TEXT_SPLIT        // by `pattern`; the only one that gives several pieces
} tn_text_action;

// The parts of BertNormalizer.
typedef enum tn_character_change {
    TN_CLEAN,         // control characters go, and all white space becomes a space
    TN_SPACE_OUT_CJK, // each Chinese character is a word
    TN_DROP_ACCENTS,
    TN_LOWER_CASE
} tn_character_change;

// What becomes of the matches of a split.
typedef enum tn_delimiter { TN_ISOLATED, TN_REMOVED, TN_WITH_PREVIOUS, TN_WITH_NEXT, TN_CONTIGUOUS } tn_delimiter;

typedef struct tn_text_step {
    tn_text_action action;
    tn_pattern *pattern;
    tn_slice text;
    bool compose, compatible;      // of a normal form
    bool unless_there, only_first; // of a prefix; the first piece is the one that starts the text
    bool invert;                   // of a split
    tn_delimiter delimiter;
    tn_character_change change;
} tn_text_step;

typedef struct tn_text_steps {
    tn_text_step items[TN_MOST_TEXT_STEPS];
    int count;
} tn_text_steps;

// Each appends a component of tokenizer.json, which may be null.
tn_status tn_steps_read_normalizer(tn_arena *arena, tn_text_steps *steps, const json_t *component);
tn_status tn_steps_read_pre_tokenizer(tn_arena *arena, tn_text_steps *steps, const json_t *component);
void tn_steps_free(tn_text_steps *steps);
// Whether a Metaspace component, or its older form, puts a space before a text.
bool tn_metaspace_prepends(const json_t *component);
tn_status tn_refuse_component(tn_error *error, const char *kind, const json_t *component, const char *implemented);

// One text's way through the steps. `take` gets each piece that comes out, in order, and never an empty one.
typedef struct tn_flow {
    const tn_text_steps *steps;
    tn_status (*take)(void *context, tn_slice piece, bool first);
    void *context;
    tn_matcher *matcher;
    tn_error *error;
    bool continues; // the first piece gets no prefix
    tn_pile outputs[TN_MOST_TEXT_STEPS];
} tn_flow;

tn_status tn_flow_run(tn_flow *flow, tn_slice text, bool first);
void tn_flow_finish(tn_flow *flow);

// Appends the text in a Unicode normal form.
tn_status tn_normal_form(tn_slice text, bool compose, bool compatible, tn_pile *out, tn_error *error);

// Each appends the changed text.
tn_status tn_change_characters(tn_slice text, tn_character_change change, tn_pile *out, tn_error *error);
tn_status tn_apply_charsmap(tn_slice text, tn_slice charsmap, tn_pile *out, tn_error *error);
// From the base64 of a Precompiled normalizer. Its `at` is NULL after a failure.
tn_slice tn_read_charsmap(tn_arena *arena, tn_slice base64);

// Steps that each multiply a text could otherwise fill the memory. The largest real growth is NFKD's, 11 times. The
// limit holds for each piece, and for all of a text's pieces together.
enum { TN_MOST_GROWTH = 64 };
static inline int64_t tn_most_grown(int64_t bytes) { return TN_MOST_GROWTH * bytes + 4096; }
tn_status tn_refuse_growth(tn_error *error);
