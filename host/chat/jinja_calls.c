#include "host/chat/jinja_calls.h"

#include "host/base/scalar.h"

enum { MOST_PARAMETERS = 6 };

const tn_builtin *tn_jinja_builtin(const char *sign, tn_slice word) {
    const tn_builtin *const tables[] = {tn_jinja_operators, tn_jinja_text_builtins, tn_jinja_list_builtins};
    const size_t signs = strlen(sign);
    for (int64_t i = 0; i < TN_COUNT(tables); i++)
        for (const tn_builtin *entry = tables[i]; entry->name; entry++)
            if ((!signs || *entry->name == *sign) && tn_spells(word, entry->name + signs)) return entry;
    return NULL;
}

tn_value tn_jinja_refuse_call(const tn_call *call) {
    const char *name = call->builtin->name;
    const bool pair = call->count > 1 && call->in[1].kind != TN_VALUE_ABSENT;
    return tn_jinja_refuse(call->job, "this use of \"%s\", on %s%s%s, is wrong or not implemented",
                           name + (name[1] && strchr(".|?", *name)),
                           call->count ? tn_jinja_kind_name(call->in[0]) : "nothing", pair ? " and " : "",
                           pair ? tn_jinja_kind_name(call->in[1]) : "");
}

tn_value tn_jinja_call(tn_rendering *job, const tn_builtin *builtin, const tn_value *in, int64_t count,
                       tn_value keywords) {
    const tn_call given = {job, builtin, in, count, keywords};
    if (!tn_jinja_spend(job, 0)) return TN_UNDEFINED;
    if (count < builtin->required) return tn_jinja_refuse_call(&given);
    const bool plain = !*builtin->optional && count == builtin->required && !keywords.count;
    if (plain || *builtin->optional == '*') return builtin->run(&given);
    tn_value matched[MOST_PARAMETERS];
    int64_t at = 0, named = 0;
    for (; at < builtin->required; at++) matched[at] = in[at];
    for (const char *name = builtin->optional, *end; (end = strchr(name, ' ')); name = end + 1, at++) {
        const tn_value *keyword =
            at < count ? NULL : tn_jinja_get(job, keywords, tn_text_of((tn_slice){name, end - name}));
        matched[at] = at < count ? in[at] : keyword ? *keyword : (tn_value){.kind = TN_VALUE_ABSENT};
        named += keyword != NULL;
    }
    if (count > at || named != keywords.count) return tn_jinja_refuse_call(&given);
    return builtin->run(&(tn_call){job, builtin, matched, at, TN_UNDEFINED});
}
