// The post-processor: the ids that go around one text, or around two.
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/tokenizer/state.h"

enum { MOST_IDS_AROUND = 256 }; // in each place

static tn_status add_id(tn_tokenizer *tokenizer, tn_pile *to, const char *name, const json_t *id) {
    tn_error *error = tokenizer->arena.error;
    if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= tokenizer->size)
        return tn_refuse(error, "the post_processor's \"%.200s\" has no id in the vocabulary", name);
    if (to->count == MOST_IDS_AROUND)
        return tn_refuse(error, "TemplateProcessing adds more than %d ids to a text", MOST_IDS_AROUND);
    return tn_pile_add(to, &(int32_t){(int32_t)json_integer_value(id)}, 1, sizeof(int32_t), error);
}

static tn_status add_token(tn_tokenizer *tokenizer, tn_pile *to, const json_t *template, const json_t *token) {
    const char *name = tn_json_text(token, "id").at;
    const json_t *ids = json_object_get(json_object_get(json_object_get(template, "special_tokens"), name), "ids");
    for (size_t i = 0; i == 0 || i < json_array_size(ids); i++)
        TN_TRY(add_id(tokenizer, to, name, json_array_get(ids, i)));
    return TN_OK;
}

static tn_status read_single(tn_tokenizer *tokenizer, const json_t *template) {
    const json_t *parts = json_object_get(template, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *token = json_object_get(json_array_get(parts, i), "SpecialToken");
        texts += !token;
        if (token) TN_TRY(add_token(tokenizer, texts ? &tokenizer->after : &tokenizer->before, template, token));
    }
    return texts == 1 ? TN_OK
                      : tn_refuse(tokenizer->arena.error, "TemplateProcessing's \"single\" must hold the text once");
}

// Most runs have no pairs, so one that is not implemented is refused only where it is used.
static tn_status read_pair(tn_tokenizer *tokenizer, const json_t *template) {
    const json_t *parts = json_object_get(template, "pair");
    tn_pair_wrapping *pair = &tokenizer->pair;
    int texts = 0;
    for (size_t i = 0; i < json_array_size(parts) && !pair->is_exotic; i++) {
        const json_t *token = json_object_get(json_array_get(parts, i), "SpecialToken"),
                     *text = json_object_get(json_array_get(parts, i), "Sequence");
        const int64_t type = json_integer_value(json_object_get(token ? token : text, "type_id")),
                      between = pair->ids[1].count;
        pair->is_exotic = (type != pair->typed && (type != 1 || texts != 1)) ||
                          (!token && (texts == 2 || !tn_spells(tn_json_text(text, "id"), texts ? "B" : "A")));
        pair->typed = type;
        texts += !token;
        if (token) TN_TRY(add_token(tokenizer, &pair->ids[texts], template, token));
        if (type) pair->early += pair->ids[1].count - between;
    }
    pair->is_exotic |= texts != 2;
    return TN_OK;
}

// [CLS] A [SEP] B [SEP]. RoBERTa has two separators between the texts, and no token types.
static tn_status read_bert(tn_tokenizer *tokenizer, const json_t *component, bool roberta) {
    const json_t *first = json_array_get(json_object_get(component, "cls"), 1),
                 *last = json_array_get(json_object_get(component, "sep"), 1);
    tn_pile *pair = tokenizer->pair.ids;
    tokenizer->pair.typed = !roberta;
    TN_TRY(add_id(tokenizer, &tokenizer->before, "cls", first) ?: add_id(tokenizer, &pair[0], "cls", first));
    TN_TRY(add_id(tokenizer, &tokenizer->after, "sep", last) ?: add_id(tokenizer, &pair[2], "sep", last));
    for (int i = 0; i <= roberta; i++) TN_TRY(add_id(tokenizer, &pair[1], "sep", last));
    return TN_OK;
}

tn_status tn_wrapping_read(tn_tokenizer *tokenizer, const json_t *component) {
    tn_error *error = tokenizer->arena.error;
    const tn_slice type = tn_json_text(component, "type");
    if (!component || json_is_null(component) || tn_spells(type, "ByteLevel")) return TN_OK; // that only moves offsets
    if (tn_spells(type, "Sequence")) {
        const json_t *parts = json_object_get(component, "processors");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TN_TRY(tn_wrapping_read(tokenizer, json_array_get(parts, i)));
        return TN_OK;
    }
    const bool template = tn_spells(type, "TemplateProcessing"), roberta = tn_spells(type, "RobertaProcessing");
    if (!template && !roberta && !tn_spells(type, "BertProcessing"))
        return tn_refuse_component(error, "post_processor", component,
                                   "BertProcessing, ByteLevel, RobertaProcessing and TemplateProcessing");
    if (tokenizer->before.count || tokenizer->after.count)
        return tn_refuse(error, "a second %s is not implemented", type.at);
    return template ? read_single(tokenizer, component) ?: read_pair(tokenizer, component)
                    : read_bert(tokenizer, component, roberta);
}

// If neither text is short enough to stay whole, each gets half, and the longer an odd one.
static void share_room(tn_ids *first, tn_ids *second, int64_t room) {
    tn_ids *longer = first->count > second->count ? first : second, *shorter = longer == first ? second : first;
    shorter->count = tn_min(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

tn_status tn_tokenizer_join(const tn_tokenizer *tokenizer, tn_ids first, tn_ids second, int64_t most,
                            tn_text_pair *pair, tn_error *error) {
    const tn_pair_wrapping *how = &tokenizer->pair;
    const int64_t room = most - how->ids[0].count - how->ids[1].count - how->ids[2].count;
    *pair = (tn_text_pair){.truncated = first.count + second.count > room};
    if (how->is_exotic) return tn_refuse(error, "the tokenizer's template for a pair of texts is not implemented");
    if (room < 2) return tn_refuse(error, "seq_len leaves no room for a pair of texts");
    if (pair->truncated) share_room(&first, &second, room);
    const tn_ids parts[] = {{how->ids[0].items, how->ids[0].count},
                            first,
                            {how->ids[1].items, how->ids[1].count},
                            second,
                            {how->ids[2].items, how->ids[2].count}};
    if (!(pair->ids.items = tn_allocate(error, most - room + first.count + second.count, sizeof(int32_t))))
        return TN_FAILED;
    for (const tn_ids *part = parts; part < parts + TN_COUNT(parts); part++)
        for (int64_t i = 0; i < part->count; i++) pair->ids.items[pair->ids.count++] = part->items[i];
    pair->typed = how->typed ? how->early + second.count + how->ids[2].count : 0;
    return TN_OK;
}
