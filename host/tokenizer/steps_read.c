#include "host/tokenizer/steps.h"

#include "host/base/scalar.h"

tn_status tn_refuse_component(tn_error *error, const char *kind, const json_t *component, const char *implemented) {
    return tn_refuse(error, "the %s \"%.*s\" is not implemented (there are %s)", kind,
                     TN_QUOTED(tn_json_text(component, "type")), implemented);
}

// Takes over the step's pattern, which is NULL if making it failed.
static tn_status add(tn_arena *arena, tn_text_steps *steps, tn_text_step step) {
    if (steps->count == TN_MOST_TEXT_STEPS) {
        tn_pattern_free(step.pattern);
        return tn_refuse(arena->error, "a Sequence has more than %d steps", TN_MOST_TEXT_STEPS);
    }
    if (step.text.at) step.text = tn_keep(arena, step.text);
    steps->items[steps->count++] = step;
    return arena->error->status;
}

static tn_status add_change(tn_arena *arena, tn_text_steps *steps, tn_character_change change, bool wanted) {
    return wanted ? add(arena, steps, (tn_text_step){TN_TEXT_CHARACTERS, .change = change}) : TN_OK;
}

// strip_accents follows lowercase unless it is given.
static tn_status read_bert_normalizer(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    const json_t *strips = json_object_get(component, "strip_accents");
    const bool lower = !json_is_false(json_object_get(component, "lowercase")),
               bare = json_is_boolean(strips) ? json_is_true(strips) : lower;
    TN_TRY(add_change(arena, steps, TN_CLEAN, !json_is_false(json_object_get(component, "clean_text"))));
    TN_TRY(
        add_change(arena, steps, TN_SPACE_OUT_CJK, !json_is_false(json_object_get(component, "handle_chinese_chars"))));
    if (bare) TN_TRY(add(arena, steps, (tn_text_step){.action = TN_TEXT_UNICODE}));
    TN_TRY(add_change(arena, steps, TN_DROP_ACCENTS, bare));
    return add_change(arena, steps, TN_LOWER_CASE, lower);
}

tn_status tn_steps_read_normalizer(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    if (!component || json_is_null(component)) return TN_OK;
    const tn_slice type = tn_json_text(component, "type");
    if (tn_spells(type, "Sequence")) {
        const json_t *parts = json_object_get(component, "normalizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TN_TRY(tn_steps_read_normalizer(arena, steps, json_array_get(parts, i)));
        return TN_OK;
    }
    if (tn_spells(type, "NFC") || tn_spells(type, "NFD") || tn_spells(type, "NFKC") || tn_spells(type, "NFKD"))
        return add(arena, steps,
                   (tn_text_step){TN_TEXT_UNICODE, .compose = type.at[type.bytes - 1] == 'C',
                                  .compatible = type.at[2] == 'K'});
    if (tn_spells(type, "Prepend"))
        return add(arena, steps, (tn_text_step){TN_TEXT_PREPEND, .text = tn_json_text(component, "prepend")});
    if (tn_spells(type, "Replace"))
        return add(arena, steps,
                   (tn_text_step){TN_TEXT_REPLACE, tn_pattern_read(component, arena->error),
                                  .text = tn_json_text(component, "content")});
    if (tn_spells(type, "BertNormalizer")) return read_bert_normalizer(arena, steps, component);
    if (tn_spells(type, "Lowercase")) return add_change(arena, steps, TN_LOWER_CASE, true);
    if (tn_spells(type, "Precompiled"))
        return add(arena, steps,
                   (tn_text_step){TN_TEXT_CHARSMAP,
                                  .text = tn_read_charsmap(arena, tn_json_text(component, "precompiled_charsmap"))});
    return tn_refuse_component(arena->error, "normalizer", component,
                               "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend and Replace");
}

static tn_status add_isolating(tn_arena *arena, tn_text_steps *steps, const char *regex) {
    return add(arena, steps,
               (tn_text_step){TN_TEXT_SPLIT, tn_pattern_new(tn_slice_of(regex), true, arena->error),
                              .delimiter = TN_ISOLATED});
}

static tn_status split_at_spaces(tn_arena *arena, tn_text_steps *steps) {
    return add(arena, steps,
               (tn_text_step){TN_TEXT_SPLIT, tn_pattern_new(tn_slice_of("\\s+"), true, arena->error),
                              .delimiter = TN_REMOVED});
}

static tn_status read_byte_level(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    if (!json_is_false(json_object_get(component, "add_prefix_space")))
        TN_TRY(add(arena, steps, (tn_text_step){TN_TEXT_PREPEND, .text = tn_slice_of(" "), .unless_there = true}));
    if (!json_is_false(json_object_get(component, "use_regex")))
        TN_TRY(add_isolating(arena, steps, TN_BYTE_LEVEL_WORDS));
    return add(arena, steps, (tn_text_step){.action = TN_TEXT_SPELL_BYTES});
}

bool tn_metaspace_prepends(const json_t *component) {
    return !tn_spells(tn_json_text(component, "prepend_scheme"), "never") &&
           !json_is_false(json_object_get(component, "add_prefix_space"));
}

static tn_status read_metaspace(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    const tn_slice mark = tn_json_text(component, "replacement");
    const bool only_first = tn_spells(tn_json_text(component, "prepend_scheme"), "first");
    if (!mark.bytes) return tn_refuse(arena->error, "Metaspace has no replacement");
    TN_TRY(add(arena, steps,
               (tn_text_step){TN_TEXT_REPLACE, tn_pattern_new(tn_slice_of(" "), false, arena->error), .text = mark}));
    if (tn_metaspace_prepends(component))
        TN_TRY(add(arena, steps,
                   (tn_text_step){TN_TEXT_PREPEND, .text = mark, .unless_there = true, .only_first = only_first}));
    if (json_is_false(json_object_get(component, "split"))) return TN_OK;
    return add(arena, steps,
               (tn_text_step){TN_TEXT_SPLIT, tn_pattern_new(mark, false, arena->error), .delimiter = TN_WITH_NEXT});
}

static tn_status read_split(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    static const char *const names[] = {[TN_ISOLATED] = "Isolated",
                                        [TN_REMOVED] = "Removed",
                                        [TN_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [TN_WITH_NEXT] = "MergedWithNext",
                                        [TN_CONTIGUOUS] = "Contiguous"};
    const tn_slice behavior = tn_json_text(component, "behavior");
    for (int i = 0; i < TN_COUNT(names); i++)
        if (tn_spells(behavior, names[i]))
            return add(arena, steps,
                       (tn_text_step){TN_TEXT_SPLIT, tn_pattern_read(component, arena->error),
                                      .invert = json_is_true(json_object_get(component, "invert")),
                                      .delimiter = (tn_delimiter)i});
    return tn_refuse(arena->error, "Split's behavior \"%.*s\" is not implemented", TN_QUOTED(behavior));
}

tn_status tn_steps_read_pre_tokenizer(tn_arena *arena, tn_text_steps *steps, const json_t *component) {
    if (!component || json_is_null(component)) return TN_OK;
    const tn_slice type = tn_json_text(component, "type");
    if (tn_spells(type, "Sequence")) {
        const json_t *parts = json_object_get(component, "pretokenizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TN_TRY(tn_steps_read_pre_tokenizer(arena, steps, json_array_get(parts, i)));
        return TN_OK;
    }
    if (tn_spells(type, "ByteLevel")) return read_byte_level(arena, steps, component);
    if (tn_spells(type, "Metaspace")) return read_metaspace(arena, steps, component);
    if (tn_spells(type, "Split")) return read_split(arena, steps, component);
    if (tn_spells(type, "WhitespaceSplit")) return split_at_spaces(arena, steps);
    if (tn_spells(type, "BertPreTokenizer")) // all of ASCII's symbols count as punctuation
        return split_at_spaces(arena, steps) ?: add_isolating(arena, steps, "[\\p{P}$+<=>^`|~]");
    if (tn_spells(type, "Digits"))
        return add_isolating(arena, steps,
                             json_is_true(json_object_get(component, "individual_digits")) ? "\\p{N}" : "\\p{N}+");
    return tn_refuse_component(arena->error, "pre_tokenizer", component,
                               "BertPreTokenizer, ByteLevel, Digits, Metaspace, Split and WhitespaceSplit");
}

void tn_steps_free(tn_text_steps *steps) {
    for (int i = 0; i < steps->count; i++) tn_pattern_free(steps->items[i].pattern);
}
