#include "host/records/fields.h"

#include "host/base/scalar.h"
#include "host/base/words.h"

enum { OF_A_RECORD = TN_OF_A_TEXT | TN_OF_AN_ANSWER, MOST_LISTED = 20 };

static bool is_empty(const json_t *object, const json_t *value) {
    (void)object;
    return tn_field_is_empty(value);
}

static bool is_one(const json_t *object, const json_t *value) {
    (void)object;
    return tn_field_is_empty(value) || tn_spells(tn_json_slice(value), "1") || json_is_true(value) ||
           json_number_value(value) == 1;
}

// TRL marks a completion that is to be avoided with "label": false. Any other label is a classifier's.
static bool is_not_false(const json_t *object, const json_t *value) {
    (void)object;
    return !json_is_false(value) && strcasecmp(tn_json_slice(value).at, "false") != 0;
}

static bool is_first_message(const json_t *record, const json_t *value) {
    const json_t *first = json_array_get(json_object_get(record, "messages"), 0);
    return tn_field_is_empty(value) || json_equal(value, json_object_get(first, "content"));
}

static bool follows_role(const json_t *message, const json_t *value) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, "assistant") == 0 ? json_is_true(value) : json_is_false(value);
}

static const struct meaningful {
    const char *names; // each between bars
    int owners;
    bool (*is_harmless)(const json_t *object, const json_t *value);
} meaningful[] = {
    {"|weight|sample_weight|loss_weight|", OF_A_RECORD, is_one},
    {"|loss_mask|completion_mask|assistant_masks|seq_lengths|", OF_A_RECORD, is_empty},
    {"|tools|functions|documents|chat_template_kwargs|history|reasoning_content|", TN_OF_AN_ANSWER, is_empty},
    {"|image|images|audio|audios|video|videos|", TN_OF_AN_ANSWER | TN_OF_A_MESSAGE, is_empty},
    {"|system|", TN_OF_AN_ANSWER, is_first_message},
    {"|label|kto_tag|", TN_OF_AN_ANSWER, is_not_false},
    {"|function_call|tools|refusal|train_detail|", TN_OF_A_MESSAGE, is_empty},
    {"|train|training|loss|", TN_OF_A_MESSAGE, follows_role},
};

static const struct meaningful *find(const char *name, tn_field_owner owner) {
    char word[32];
    if (strchr(name, '|') || snprintf(word, sizeof word, "|%s|", name) >= (int)sizeof word) return NULL;
    for (int64_t i = 0; i < TN_COUNT(meaningful); i++)
        if (meaningful[i].owners & (int)owner && strstr(meaningful[i].names, word)) return &meaningful[i];
    return NULL;
}

tn_status tn_fields_check(const tn_parsed_record *record, json_t *object, tn_field_owner owner, const char *read) {
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item)) {
        const char *name = json_object_iter_key(item);
        const json_t *value = tn_field_of(object, name);
        const struct meaningful *field = value ? find(name, owner) : NULL;
        if (!field || tn_word_in(name, read) || field->is_harmless(object, value)) continue;
        return tn_record_refuse(
            record,
            "%s %s not implemented as a field of %s; to train without it, set the dataset's ignore_fields: [%s]", name,
            name[strlen(name) - 1] == 's' && strcmp(name, "loss") != 0 ? "are" : "is",
            owner == TN_OF_A_MESSAGE ? "a message" : "such a record", name);
    }
    return TN_OK;
}

// Of the string fields but `taken`: the first that has one of the names, or with no names the longest.
static const char *string_field(json_t *fields, const char *names, const char *taken) {
    const char *longest = NULL;
    for (void *item = json_object_iter(fields); item; item = json_object_iter_next(fields, item)) {
        const char *key = json_object_iter_key(item);
        const json_t *value = json_object_iter_value(item);
        if (!json_is_string(value) || key == taken) continue;
        if (names && tn_word_in(key, names)) return key;
        if (!names && (!longest || json_string_length(value) > json_string_length(json_object_get(fields, longest))))
            longest = key;
    }
    return longest;
}

static void guess_columns(json_t *fields, char *line, size_t room) {
    for (void *item = json_object_iter(fields); item; item = json_object_iter_next(fields, item)) {
        const json_t *first = json_array_get(json_object_iter_value(item), 0);
        const char *form = tn_field_of(first, "role")   ? "messages"
                           : tn_field_of(first, "from") ? "conversations"
                                                        : NULL;
        if (form) return (void)snprintf(line, room, "%s: %.60s", form, json_object_iter_key(item));
    }
    const char *prompt = string_field(
        fields, "prompt|[Qq]uestion|query|problem|[Ii]nstruction|[Ii]nput|inputs|article|document|dialogue", NULL);
    const char *completion =
        string_field(fields, "completion|[Aa]nswer|[Rr]esponse|[Oo]utput|solution|target*|summary|highlights", prompt);
    if (prompt && !completion) completion = string_field(fields, NULL, prompt);
    if (completion && !prompt) prompt = string_field(fields, NULL, completion);
    const char *text = string_field(fields, NULL, NULL);
    if (prompt && completion)
        snprintf(line, room, "prompt: %.60s, completion: %.60s", prompt, completion);
    else
        snprintf(line, room, "text: %.60s", text ? text : "NAME");
}

tn_status tn_fields_refuse_formless(const tn_parsed_record *record) {
    char names[MOST_LISTED * 48] = "", columns[160];
    int listed = 0;
    json_t *fields = record->fields;
    for (void *item = json_object_iter(fields); item && listed < MOST_LISTED;
         item = json_object_iter_next(fields, item))
        if (!json_is_null(json_object_iter_value(item)))
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s\"%.40s\"", listed++ ? ", " : "",
                     json_object_iter_key(item));
    guess_columns(fields, columns, sizeof columns);
    return tn_record_refuse(record,
                            "a record needs the string \"text\", or \"prompt\" and \"completion\", or \"messages\", or "
                            "the fields of another form, and this one has %s; say which is which, as with the "
                            "dataset's columns: {%s}%s",
                            listed ? names : "none", columns,
                            record->untyped ? ". If these are not the header, set skip_rows" : "");
}
