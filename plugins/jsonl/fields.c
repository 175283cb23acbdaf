#include "fields.h"

#include <stdbool.h>
#include <stdio.h>

enum {
    OF_AN_ANSWER = OF_A_COMPLETION | OF_A_CHAT,
    OF_A_RECORD = OF_A_TEXT | OF_AN_ANSWER,
};

// pandas and Arrow fill the columns that a row does not use, and some sets keep their lists as JSON in a string.
static bool is_empty(const json_t *object, const json_t *value) {
    (void)object;
    if (json_is_string(value)) return !json_string_length(value) || strcmp(json_string_value(value), "[]") == 0;
    return (json_is_array(value) || json_is_object(value)) && !json_array_size(value) && !json_object_size(value);
}

static bool is_one(const json_t *object, const json_t *value) {
    return is_empty(object, value) || json_is_true(value) || json_number_value(value) == 1;
}

// TRL marks a completion that is to be avoided with "label": false. Any other label is a classifier's.
static bool is_not_false(const json_t *object, const json_t *value) {
    (void)object;
    return !json_is_false(value);
}

static bool is_first_message(const json_t *record, const json_t *value) {
    const json_t *first = json_array_get(json_object_get(record, "messages"), 0);
    return is_empty(record, value) || json_equal(value, json_object_get(first, "content"));
}

static bool follows_role(const json_t *message, const json_t *value) {
    const char *role = json_string_value(json_object_get(message, "role"));
    return role && strcmp(role, "assistant") == 0 ? json_is_true(value) : json_is_false(value);
}

static const struct meaningful {
    const char *names; // each between spaces
    int owners;
    bool (*is_harmless)(const json_t *object, const json_t *value);
} meaningful[] = {
    {" weight sample_weight loss_weight ", OF_A_RECORD, is_one},
    {" input_ids loss_mask completion_mask assistant_masks ", OF_A_RECORD, is_empty},
    {" tools functions documents chat_template_kwargs history ", OF_AN_ANSWER, is_empty},
    {" image images audio audios video videos reasoning_content ", OF_AN_ANSWER | OF_A_MESSAGE, is_empty},
    {" system ", OF_AN_ANSWER, is_first_message},
    {" label ", OF_AN_ANSWER, is_not_false},
    {" tool_calls function_call tools reasoning thinking refusal train_detail ", OF_A_MESSAGE, is_empty},
    {" train training loss ", OF_A_MESSAGE, follows_role},
};

static const struct meaningful *find(const char *name, field_owner owner) {
    char word[32];
    if (strchr(name, ' ') || snprintf(word, sizeof word, " %s ", name) >= (int)sizeof word) return NULL;
    for (size_t i = 0; i < sizeof meaningful / sizeof *meaningful; i++)
        if (meaningful[i].owners & (int)owner && strstr(meaningful[i].names, word)) return &meaningful[i];
    return NULL;
}

tn_status fields_check(const records *in, const json_t *object, field_owner owner) {
    for (void *item = json_object_iter((json_t *)object); item; item = json_object_iter_next((json_t *)object, item)) {
        const char *name = json_object_iter_key(item);
        const json_t *value = records_field(in, object, name);
        const struct meaningful *field = value ? find(name, owner) : NULL;
        if (!field || field->is_harmless(object, value)) continue;
        char problem[200];
        snprintf(problem, sizeof problem,
                 "%s %s not implemented as a field of a %s; to train without it, set the dataset's ignore_fields: [%s]",
                 name, name[strlen(name) - 1] == 's' && strcmp(name, "loss") != 0 ? "are" : "is",
                 owner == OF_A_MESSAGE ? "message" : "record", name);
        return records_refuse(in, problem);
    }
    return TN_OK;
}

const char *fields_find_unread(const records *in, const json_t *message) {
    for (void *item = json_object_iter((json_t *)message); item;
         item = json_object_iter_next((json_t *)message, item)) {
        const char *name = json_object_iter_key(item);
        const bool read = strcmp(name, "role") == 0 || strcmp(name, "content") == 0 || strcmp(name, "weight") == 0;
        const json_t *value = read ? NULL : records_field(in, message, name);
        if (value && !is_empty(message, value) && !find(name, OF_A_MESSAGE)) return name;
    }
    return NULL;
}
