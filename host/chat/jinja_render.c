#include "host/chat/jinja_render.h"

#include "host/base/scalar.h"
#include "host/chat/jinja_calls.h"

static tn_value evaluate(tn_rendering *job, const tn_syntax *syntax);

static tn_value evaluate_call(tn_rendering *job, const tn_syntax *call) {
    if (tn_spells(call->name, "and") || tn_spells(call->name, "or")) {
        const tn_value left = evaluate(job, call->first);
        return tn_jinja_is_true(left) == tn_spells(call->name, "or") ? left : evaluate(job, call->last);
    }
    tn_value operands[TN_JINJA_OPERANDS] = {0}, keywords = TN_UNDEFINED;
    int count = 0;
    for (const tn_syntax *operand = call->first; operand; operand = operand->next) {
        const tn_value value = evaluate(job, operand);
        if (operand->kind == TN_SYNTAX_KEYWORDS)
            keywords = value;
        else if (count++ < TN_JINJA_OPERANDS)
            operands[count - 1] = value;
    }
    return tn_jinja_call(job, call->name, operands, count, keywords);
}

// Jinja's own names would pass for undefined. So does strftime_now, on purpose: a run must repeat on another day.
static tn_value evaluate_variable(tn_rendering *job, tn_slice name) {
    static const char *const built_in[] = {"cycler",          "dict",  "joiner", "lipsum", "namespace",
                                           "raise_exception", "range", "self"};
    const tn_value *value = tn_jinja_look_up(job, job->variables, name);
    for (int64_t i = 0; !value && i < TN_COUNT(built_in); i++)
        if (tn_spells(name, built_in[i]))
            tn_report(job->arena->error, TN_BAD_INPUT, "this use of \"%s\" is not implemented", built_in[i]);
    return value ? *value : TN_UNDEFINED;
}

static tn_value evaluate_list(tn_rendering *job, const tn_syntax *list) {
    int64_t count = 0;
    for (const tn_syntax *item = list->first; item; item = item->next) count++;
    tn_value *items = tn_jinja_allocate(job, count, sizeof *items), *next = items;
    for (const tn_syntax *item = list->first; items && item; item = item->next) *next++ = evaluate(job, item);
    return tn_sequence_of(list->kind == TN_SYNTAX_LIST ? TN_VALUE_LIST : TN_VALUE_TUPLE, items, count);
}

static tn_value evaluate_map(tn_rendering *job, const tn_syntax *pairs) {
    const tn_value map = tn_jinja_object(job, TN_VALUE_MAP);
    for (const tn_syntax *key = pairs->first; key && key->next; key = key->next->next) {
        const tn_value name = evaluate(job, key);
        if (name.kind != TN_VALUE_TEXT)
            tn_report(job->arena->error, TN_BAD_INPUT, "a key that is not a string is not implemented");
        tn_jinja_put(job, map, tn_jinja_text(job, name), evaluate(job, key->next));
    }
    return map;
}

static tn_value describe_turn(tn_rendering *job, const tn_value *items, int64_t at, int64_t count) {
    const tn_value loop = tn_jinja_object(job, TN_VALUE_LOOP);
    tn_jinja_put(job, loop, tn_slice_of("depth0"), tn_integer_of(0)); // only recursive loops go deeper
    tn_jinja_put(job, loop, tn_slice_of("depth"), tn_integer_of(1));
    tn_jinja_put(job, loop, tn_slice_of("index0"), tn_integer_of(at));
    tn_jinja_put(job, loop, tn_slice_of("index"), tn_integer_of(at + 1));
    tn_jinja_put(job, loop, tn_slice_of("revindex0"), tn_integer_of(count - at - 1));
    tn_jinja_put(job, loop, tn_slice_of("revindex"), tn_integer_of(count - at));
    tn_jinja_put(job, loop, tn_slice_of("length"), tn_integer_of(count));
    tn_jinja_put(job, loop, tn_slice_of("first"), tn_flag_of(at == 0));
    tn_jinja_put(job, loop, tn_slice_of("last"), tn_flag_of(at + 1 == count));
    tn_jinja_put(job, loop, tn_slice_of("previtem"), at > 0 ? items[at - 1] : TN_UNDEFINED);
    tn_jinja_put(job, loop, tn_slice_of("nextitem"), at + 1 < count ? items[at + 1] : TN_UNDEFINED);
    return loop;
}

static bool keeps(tn_rendering *job, const tn_syntax *loop, tn_value item) {
    tn_binding *outer = job->variables;
    tn_jinja_define(job, loop->name, item);
    const bool kept = tn_jinja_is_true(evaluate(job, loop->first->next));
    job->variables = outer;
    return kept;
}

// What a turn of the loop sets is gone at its end. Jinja tests the condition at each turn, or sooner if `loop` is asked
// about later ones. So it is tested at both times, and must give the same.
static void run_for(tn_rendering *job, const tn_syntax *loop) {
    const tn_value list = tn_jinja_items(job, evaluate(job, loop->first));
    tn_binding *outer = job->variables;
    tn_value *kept = tn_jinja_allocate(job, list.number, sizeof *kept);
    bool *is_kept = tn_jinja_allocate(job, list.number, sizeof *is_kept);
    if (!kept || !is_kept) return;
    int64_t count = 0;
    for (int64_t i = 0; i < list.number; i++)
        if ((is_kept[i] = keeps(job, loop, list.items[i]))) kept[count++] = list.items[i];
    for (int64_t i = 0, turn = 0; i < list.number; i++, job->variables = outer) {
        if (keeps(job, loop, list.items[i]) != is_kept[i])
            tn_report(job->arena->error, TN_BAD_INPUT, "a loop that changes its own condition is not implemented");
        if (!is_kept[i]) continue;
        tn_jinja_define(job, loop->name, list.items[i]);
        tn_jinja_define(job, tn_slice_of("loop"), describe_turn(job, kept, turn++, count));
        evaluate(job, loop->last);
    }
}

static void run_set(tn_rendering *job, const tn_syntax *set) {
    const tn_value value = evaluate(job, set->first), owner = evaluate(job, set->first->next);
    if (!set->first->next)
        tn_jinja_define(job, set->name, value);
    else if (owner.kind == TN_VALUE_NAMESPACE)
        tn_jinja_put(job, owner, set->name, value);
    else
        tn_report(job->arena->error, TN_BAD_INPUT, "it sets %.*s in what is no namespace", TN_QUOTED(set->name));
}

static void run_scope(tn_rendering *job, const tn_syntax *scope) {
    tn_binding *outer = job->variables;
    evaluate(job, scope->first);
    job->variables = outer;
}

static void run_block(tn_rendering *job, const tn_syntax *block) {
    for (const tn_syntax *statement = block->first; statement; statement = statement->next) {
        const tn_slice text = tn_jinja_text(job, evaluate(job, statement));
        if (!tn_jinja_spend(job, text.bytes)) return;
        if (tn_pile_write(&job->output, text, job->arena->error) != TN_OK) return;
    }
}

static tn_value evaluate_kind(tn_rendering *job, const tn_syntax *syntax) {
    const tn_syntax *first = syntax->first;
    switch (syntax->kind) {
    case TN_SYNTAX_CONSTANT: return syntax->constant;
    case TN_SYNTAX_VARIABLE: return evaluate_variable(job, syntax->name);
    case TN_SYNTAX_CALL: return evaluate_call(job, syntax);
    case TN_SYNTAX_LIST:
    case TN_SYNTAX_TUPLE: return evaluate_list(job, syntax);
    case TN_SYNTAX_MAP:
    case TN_SYNTAX_KEYWORDS: return evaluate_map(job, syntax);
    case TN_SYNTAX_CHOICE:
        return evaluate(job, tn_jinja_is_true(evaluate(job, first)) ? first->next : first->next->next);
    case TN_SYNTAX_BLOCK: run_block(job, syntax); break;
    case TN_SYNTAX_SCOPE: run_scope(job, syntax); break;
    case TN_SYNTAX_FOR: run_for(job, syntax); break;
    case TN_SYNTAX_SET: run_set(job, syntax); break;
    }
    return TN_UNDEFINED;
}

static tn_value evaluate(tn_rendering *job, const tn_syntax *syntax) {
    if (job->depth == TN_JINJA_DEPTH) tn_report(job->arena->error, TN_BAD_INPUT, "it is nested too deeply");
    if (!syntax || !tn_jinja_spend(job, TN_STEP_COST)) return TN_UNDEFINED;
    job->depth++;
    const tn_value value = evaluate_kind(job, syntax);
    job->depth--;
    return value;
}

tn_status tn_jinja_render(tn_rendering *job, const tn_syntax *syntax) {
    evaluate(job, syntax);
    return job->arena->error->status;
}
