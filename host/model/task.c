#include "host/model/task.h"

#include "host/base/words.h"
#include "host/formats/adapter_folder.h"

#include <tenter/model.h>

// What is known of a task whatever the model. A plugin may have others too.
static const struct known_task {
    const char *name, *classes, *peft_type, *keys;
} known_tasks[] = {
    {TN_CAUSAL_LM, "*ForCausalLM|*LMHeadModel", "CAUSAL_LM", "task"},
    {TN_MASKED_LM, "*ForMaskedLM|*ForPreTraining", NULL, "task"},
    {TN_SEQUENCE_CLASSIFICATION, "*ForSequenceClassification", "SEQ_CLS",
     "task|num_labels|id2label|label2id|problem_type"},
    {TN_TOKEN_CLASSIFICATION, "*ForTokenClassification", "TOKEN_CLS", "task|num_labels|id2label|label2id"},
    {TN_IMAGE_CLASSIFICATION, "*ForImageClassification", NULL, "task|num_labels|id2label|label2id"},
};

static const struct known_task *known(const char *name) {
    for (int64_t i = 0; name && i < TN_COUNT(known_tasks); i++)
        if (strcmp(known_tasks[i].name, name) == 0) return &known_tasks[i];
    return NULL;
}

// One entry of tn_model_table.tasks.
typedef struct offer {
    tn_task task;
    const char *classes; // of all of the plugin's types, as "A|B"
    struct offer *next;
} offer;

// Item `index` of "a|b|c", or the last if there are fewer.
static const char *item_of(tn_arena *arena, const char *list, int64_t index) {
    for (; index > 0 && strchr(list, '|'); index--) list = strchr(list, '|') + 1;
    return tn_arena_format(arena, "%.*s", (int)strcspn(list, "|"), list);
}

// 0 for the plugin's own type, and from 1 for its model_types.
static int64_t place_of_type(tn_arena *arena, const tn_plugin_instance *model) {
    const char *types = model->module.tables.model.model_types;
    for (int64_t place = 1; types; place++, types = strchr(types, '|') ? strchr(types, '|') + 1 : NULL)
        if (tn_word_in(model->choice.id, item_of(arena, types, 0))) return place;
    return 0;
}

static const offer *read_offers(tn_arena *arena, const tn_plugin_instance *model) {
    const int64_t type = place_of_type(arena, model);
    char *rest = tn_arena_format(arena, "%s", model->module.tables.model.tasks);
    offer *first = NULL, **end = &first;
    for (char *classes; (classes = strsep(&rest, "|")); end = &(*end)->next) {
        const char *name = strsep(&classes, "=");
        if (!*name || !classes || !*classes)
            return tn_fail_null(arena->error, "model %s must list its tasks as \"task=Class|task=Class\"",
                                model->choice.name);
        for (char *comma = classes; (comma = strchr(comma, ','));) *comma = '|';
        if (!(*end = tn_arena_allocate(arena, 1, sizeof **end))) return NULL;
        **end = (offer){{name, item_of(arena, classes, type)}, classes, NULL};
    }
    return arena->error->status == TN_OK ? first : NULL;
}

static const char *spell(tn_arena *arena, const offer *offers) {
    const char *text = "";
    for (; offers && text; offers = offers->next)
        text = tn_arena_format(arena, "%s%s%s (%s)", text, *text ? ", " : "", offers->task.name, offers->task.class);
    return text ? text : "";
}

// "BertModel" is the body of "BertForMaskedLM".
static bool is_body(const offer *offers, const char *class) {
    if (!tn_name_ends_with(class, "Model")) return false;
    const size_t stem = strlen(class) - strlen("Model");
    for (; offers; offers = offers->next)
        for (const char *own = offers->classes; own; own = strchr(own, '|') ? strchr(own, '|') + 1 : NULL)
            if (strncmp(own, class, stem) == 0) return true;
    return false;
}

// A class is known by its ending too, since folders spell the start in several ways, as "LLaMAForCausalLM".
static const offer *offer_for_class(const offer *offers, const char *class) {
    for (const offer *it = offers; it; it = it->next)
        if (tn_word_in(class, it->classes)) return it;
    for (const offer *it = offers; it; it = it->next)
        if (known(it->task.name) && tn_word_in(class, known(it->task.name)->classes)) return it;
    // A classifier and nothing else can mean only one thing, and it says so when its head is new.
    const bool only_classifies = !offers->next && tn_name_ends_with(offers->task.name, "-classification");
    return only_classifies || is_body(offers, class) ? offers : NULL;
}

static const offer *choose_by_name(tn_arena *arena, const offer *offers, const char *type, const tn_node *name) {
    for (const offer *it = offers; it && name->text; it = it->next)
        if (strcmp(it->task.name, name->text) == 0) return it;
    return tn_refuse_null(arena->error, "%s: a %s model has no task \"%.100s\"; it has %s", name->origin.place, type,
                          name->text ? name->text : "", spell(arena, offers));
}

static const offer *choose_by_classes(tn_arena *arena, const offer *offers, const char *type, const tn_node *classes) {
    const offer *chosen = NULL;
    for (const tn_node *class = classes ? classes->first : NULL; class; class = class->next) {
        const offer *found = class->text ? offer_for_class(offers, class->text) : offers;
        if (!found)
            return tn_refuse_null(arena->error,
                                  "%s: architectures has %.100s, and a %s model has only the tasks %s; to drop the "
                                  "folder's head, give the run file's model one of them, as in task: %s",
                                  classes->origin.place, class->text, type, spell(arena, offers), offers->task.name);
        if (!chosen) chosen = found;
    }
    return chosen ? chosen : offers;
}

static const offer *offer_for_adapter(tn_arena *arena, const offer *offers, const char *adapter) {
    const char *wanted = adapter ? tn_adapter_config_text(arena, adapter, "task_type") : NULL;
    for (; wanted && offers; offers = offers->next)
        if (known(offers->task.name) && tn_word_in(wanted, known(offers->task.name)->peft_type)) return offers;
    return NULL;
}

tn_status tn_task_choose(tn_task *task, tn_arena *arena, const tn_plugin_instance *model, const tn_node *config,
                         const char *adapter) {
    if (!model->module.tables.model.tasks) return TN_OK;
    const offer *offers = read_offers(arena, model);
    if (!offers) return tn_failure(arena->error);
    const tn_node *given = model->choice.options, *name = tn_node_find(given, "task");
    const offer *chosen =
        name ? choose_by_name(arena, offers, model->choice.id, name) : offer_for_adapter(arena, offers, adapter);
    if (!name && !chosen)
        chosen =
            choose_by_classes(arena, offers, model->choice.id,
                              tn_node_find(tn_node_entry(given, "architectures") ? given : config, "architectures"));
    if (chosen) *task = chosen->task;
    return arena->error->status;
}

const char *tn_task_keys(const tn_task *task) {
    return known(task->name) ? known(task->name)->keys : task->name ? "task" : "architectures";
}

const char *tn_task_type_of(const char *class) {
    for (int64_t i = 0; class && i < TN_COUNT(known_tasks); i++)
        if (tn_word_in(class, known_tasks[i].classes)) return known_tasks[i].peft_type;
    return NULL;
}

tn_status tn_task_need_causal_lm(const tn_task *task, const char *purpose, tn_error *error) {
    if (!task->name || tn_task_is(task, TN_CAUSAL_LM)) return TN_OK;
    return tn_refuse(error, "%s needs a model whose task is %s, and this is a %s", purpose, TN_CAUSAL_LM, task->class);
}
