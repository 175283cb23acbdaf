#include "host/chat/jinja_render.h"

#include "host/chat/jinja_calls.h"

static tn_value evaluate(tn_rendering *job, const tn_syntax *syntax);

static tn_value evaluate_call(tn_rendering *job, const tn_syntax *call) {
    if (tn_spells(call->name, "and") || tn_spells(call->name, "or")) {
        const tn_value left = evaluate(job, call->first);
        return tn_jinja_is_true(left) == tn_spells(call->name, "or") ? left : evaluate(job, call->last);
    }
    tn_value operands[TN_JINJA_OPERANDS] = {0};
    int count = 0;
    for (const tn_syntax *operand = call->first; operand; operand = operand->next, count++)
        if (count < TN_JINJA_OPERANDS) operands[count] = evaluate(job, operand);
    return tn_jinja_call(job, call->name, operands, count);
}

static tn_value evaluate_list(tn_rendering *job, const tn_syntax *list) {
    int64_t count = 0;
    for (const tn_syntax *item = list->first; item; item = item->next) count++;
    tn_value *items = tn_jinja_allocate(job, count, sizeof *items), *next = items;
    for (const tn_syntax *item = list->first; items && item; item = item->next) *next++ = evaluate(job, item);
    return tn_list_of(items, count);
}

static tn_value evaluate_map(tn_rendering *job, const tn_syntax *pairs) {
    const tn_value map = tn_jinja_map(job);
    for (const tn_syntax *key = pairs->first; key && key->next; key = key->next->next) {
        const tn_slice name = tn_jinja_text(job, evaluate(job, key));
        tn_jinja_put(job, map, name, evaluate(job, key->next));
    }
    return map;
}

static tn_value describe_turn(tn_rendering *job, const tn_value *items, int64_t at, int64_t count) {
    const tn_value loop = tn_jinja_map(job);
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

// What a turn of the loop sets is gone at its end.
static void run_for(tn_rendering *job, const tn_syntax *loop) {
    const tn_value list = evaluate(job, loop->first);
    if (list.kind != TN_VALUE_LIST && list.kind != TN_VALUE_UNDEFINED)
        tn_report(job->arena->error, TN_BAD_INPUT, "a loop over anything but a list is not implemented");
    tn_binding *outer = job->variables;
    tn_value *kept = tn_jinja_allocate(job, list.items ? list.number : 0, sizeof *kept);
    int64_t count = 0;
    for (int64_t i = 0; kept && list.items && i < list.number; i++, job->variables = outer) {
        tn_jinja_define(job, loop->name, list.items[i]);
        if (tn_jinja_is_true(evaluate(job, loop->first->next))) kept[count++] = list.items[i];
    }
    for (int64_t i = 0; i < count; i++, job->variables = outer) {
        tn_jinja_define(job, loop->name, kept[i]);
        tn_jinja_define(job, tn_slice_of("loop"), describe_turn(job, kept, i, count));
        evaluate(job, loop->last);
    }
}

static void run_set(tn_rendering *job, const tn_syntax *set) {
    const tn_value value = evaluate(job, set->first);
    if (set->first->next)
        tn_jinja_put(job, evaluate(job, set->first->next), set->name, value);
    else
        tn_jinja_define(job, set->name, value);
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
    case TN_SYNTAX_VARIABLE: return tn_jinja_look_up(job, job->variables, syntax->name);
    case TN_SYNTAX_CALL: return evaluate_call(job, syntax);
    case TN_SYNTAX_LIST: return evaluate_list(job, syntax);
    case TN_SYNTAX_MAP: return evaluate_map(job, syntax);
    case TN_SYNTAX_CHOICE:
        return evaluate(job, tn_jinja_is_true(evaluate(job, first)) ? first->next : first->next->next);
    case TN_SYNTAX_BLOCK: run_block(job, syntax); break;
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
