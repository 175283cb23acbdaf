#include "targets.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

// Whether the pattern, between the two others, matches all of the name. One that is no regex matches nothing.
static int matches(const char *before, const char *pattern, const char *after, const char *name) {
    char *whole;
    int problem;
    PCRE2_SIZE place;
    if (asprintf(&whole, "%s(?:%s)%s", before, pattern, after) < 0) return 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                     &problem, &place, NULL);
    pcre2_match_data *data = code ? pcre2_match_data_create(1, NULL) : NULL;
    const int found = data && pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL) >= 0;
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    free(whole);
    return found;
}

static int ends_with(const char *name, const char *ending) {
    return tn_name_ends_with(name, ending) &&
           (strlen(name) == strlen(ending) || name[strlen(name) - strlen(ending) - 1] == '.');
}

// An entry is a name or its end after a dot. PEFT takes a lone text for a regex, and so does a list of one here.
static int fits(const tn_list *list, int64_t i, const tn_submodule *submodule) {
    const char *entry = list->texts[i];
    if (strcmp(entry, "all-linear") == 0)
        return submodule->kind == TN_LINEAR && submodule->weight->rank == 2 && !(submodule->flags & TN_OUTPUT_HEAD);
    return ends_with(submodule->name, entry) || ends_with(submodule->name_on_disk, entry) ||
           (list->count == 1 &&
            (matches("", entry, "", submodule->name) || matches("", entry, "", submodule->name_on_disk)));
}

// An entry of modules_to_save may also name a module that holds others.
static int lies_in(const tn_list *list, int64_t i, const tn_submodule *submodule) {
    return matches("(.*\\.)?", list->texts[i], "(\\..*)?", submodule->name);
}

static int ends_as(const tn_list *patterns, int64_t i, const tn_submodule *submodule) {
    return matches("(.*\\.)?", patterns->keys[i], "", submodule->name);
}

// PEFT trains these modules whole in any classifier of text, and looks for them in its folder.
static const tn_list *task_heads(tn_instance *self) {
    static const char *const names[] = {"classifier", "score", "pre_classifier"};
    static const tn_list heads = {sizeof names / sizeof *names, .texts = names}, none = {0};
    return tn_has_task(self, TN_SEQUENCE_CLASSIFICATION) || tn_has_task(self, TN_TOKEN_CLASSIFICATION) ? &heads : &none;
}

typedef int rule(const tn_list *list, int64_t i, const tn_submodule *submodule);

static int any(const tn_list *list, rule *test, const tn_submodule *submodule) {
    for (int64_t i = 0; i < list->count; i++)
        if (test(list, i, submodule)) return 1;
    return 0;
}

// A layer's number is the first in the name, or the one after a layers_pattern.
static int is_in_layers(const lora_targets *targets, const char *name) {
    const tn_list *layers = &targets->layers_to_transform, *patterns = &targets->layers_pattern;
    for (int64_t i = 0; i < layers->count; i++) {
        char number[48];
        snprintf(number, sizeof number, "\\.%.0f\\..*", layers->numbers[i]);
        if (!patterns->count && matches("((?!\\d+\\.)[^.]*\\.)+", "(?!\\d+\\.)[^.]*", number, name)) return 1;
        for (int64_t j = 0; j < patterns->count; j++)
            if (matches("(.*\\.)?", patterns->texts[j], number, name)) return 1;
    }
    return !layers->count;
}

static const char *last_part(const char *name) { return strrchr(name, '.') ? strrchr(name, '.') + 1 : name; }

static tn_status refuse(tn_instance *self, const tn_extender *extender, const char *key, const char *entry,
                        int any_kind) {
    char names[1024] = "";
    const char *example = "";
    for (int64_t i = 0; i < extender->count; i++) {
        const tn_submodule *submodule = extender->submodules[i];
        int64_t first = 0;
        while (strcmp(last_part(extender->submodules[first]->name), last_part(submodule->name)) != 0) first++;
        if (first < i || (!submodule->kind && !any_kind)) continue;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                 last_part(submodule->name));
        if (!(submodule->flags & TN_OUTPUT_HEAD)) example = submodule->name;
    }
    return self->host->fail(self, TN_BAD_INPUT,
                            "%s: \"%s\" matches nothing%s. The model has %s, under whole names such as %s", key, entry,
                            any_kind ? "" : " that can be adapted", names, example);
}

// A misspelt entry would leave something untrained. PEFT lets a folder's pass, and its tensors are checked anyway.
static tn_status check_entries(tn_instance *self, const tn_extender *extender, const char *key, const tn_list *list,
                               rule *test) {
    for (int64_t i = 0; i < list->count && !extender->pretrained; i++) {
        int found = 0;
        for (int64_t j = 0; j < extender->count && !found; j++)
            found = (extender->submodules[j]->kind || test == lies_in) && test(list, i, extender->submodules[j]);
        if (!found)
            return refuse(self, extender, key, test == ends_as ? list->keys[i] : list->texts[i], test == lies_in);
    }
    return TN_OK;
}

// By its last part if that means no more, as PEFT's users write it, and otherwise in whole. A number would also mean
// the layers that have it.
static tn_status list_target(tn_instance *self, const tn_extender *extender, const char *chosen, const char *name) {
    if (isdigit((unsigned char)*last_part(name))) return extender->list_in_config(self, "target_modules", name);
    for (int64_t i = 0; i < extender->count; i++)
        if (!chosen[i] && ends_with(extender->submodules[i]->name, last_part(name)))
            return extender->list_in_config(self, "target_modules", name);
    return extender->list_in_config(self, "target_modules", last_part(name));
}

const char *lora_choose(tn_instance *self, const tn_extender *extender, const lora_targets *targets) {
    char *chosen = self->host->scratch(self, extender->count, 1);
    int64_t adapted = 0;
    if (!chosen || check_entries(self, extender, "target_modules", &targets->target_modules, fits) != TN_OK ||
        check_entries(self, extender, "modules_to_save", &targets->modules_to_save, lies_in) != TN_OK ||
        check_entries(self, extender, "rank_pattern", &targets->rank_pattern, ends_as) != TN_OK ||
        check_entries(self, extender, "alpha_pattern", &targets->alpha_pattern, ends_as) != TN_OK)
        return NULL;
    for (int64_t i = 0; i < targets->modules_to_save.count; i++)
        extender->list_in_config(self, "modules_to_save", targets->modules_to_save.texts[i]);
    const tn_list *heads = task_heads(self);
    for (int64_t i = 0; i < heads->count; i++) extender->list_in_config(self, "modules_to_save", heads->texts[i]);
    for (int64_t i = 0; i < extender->count; i++) {
        const tn_submodule *submodule = extender->submodules[i];
        const int listed = any(&targets->modules_to_save, lies_in, submodule) || any(heads, lies_in, submodule);
        const int targeted = submodule->kind && any(&targets->target_modules, fits, submodule) &&
                             !any(&targets->exclude_modules, fits, submodule) && is_in_layers(targets, submodule->name);
        // A folder that has adapted a resized embedding has factors for it, which must find their place.
        const int needed =
            submodule->flags & TN_NEW_HEAD || (submodule->flags & TN_NEW_ROWS && !(targeted && extender->pretrained));
        if (needed && !listed) extender->list_in_config(self, "modules_to_save", submodule->name);
        if (needed || listed)
            chosen[i] = LORA_SAVED;
        else if (targeted)
            chosen[i] = LORA_ADAPTED, adapted++;
    }
    for (int64_t i = 0; i < extender->count; i++)
        if (chosen[i] == LORA_ADAPTED) list_target(self, extender, chosen, extender->submodules[i]->name);
    // The list says it all.
    for (const char *const *key = (const char *[]){"exclude_modules", "layers_to_transform", "layers_pattern", NULL};
         *key; key++)
        extender->set_config(self, *key, "null");
    if (!adapted)
        refuse(self, extender, "target_modules, less what the other options leave out",
               targets->target_modules.count ? targets->target_modules.texts[0] : "", 0);
    return adapted ? chosen : NULL;
}

double lora_pattern_value(tn_instance *self, const tn_list *patterns, const tn_submodule *submodule, double usual) {
    for (int64_t i = 0; i < patterns->count; i++) {
        if (!ends_as(patterns, i, submodule)) continue;
        char *end;
        const double value = strtod(patterns->texts[i], &end);
        if (!*end && value > 0 && value < 1e6) return value;
        self->host->fail(self, TN_BAD_INPUT, "the pattern %s has %s, which is no positive number", patterns->keys[i],
                         patterns->texts[i]);
    }
    return usual;
}
