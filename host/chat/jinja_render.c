#include "host/chat/jinja_render.h"

#include "host/base/scalar.h"
#include "host/chat/jinja_print.h"

// A run must repeat on another day. This is the date that Llama 3's templates fall back on.
#define FIXED_DATE "2024-07-26"

typedef struct interpreter {
    tn_rendering *job;
    tn_scope *scope;
    const tn_syntax *jump; // the break or continue that is on its way to its loop
    int failed_line;
    int macros; // that are running

    tn_trace *trace;
    int captures;      // while there are any, the output is a value's and is not traced
    tn_text_span part; // the one that is being written
    tn_value index;    // the innermost loop's item
} interpreter;

static tn_value evaluate(interpreter *run, const tn_syntax *syntax);

// ---- The trace ----

static void note(interpreter *run, tn_pile *spans, tn_text_span span) {
    if (tn_jinja_spend(run->job, sizeof span))
        (void)tn_pile_add(spans, &span, 1, sizeof span, run->job->arena->error); // the error stays
}

static void write_for(interpreter *run, int32_t message) {
    if (run->captures || message == run->part.message) return;
    tn_pile *parts = &run->trace->parts;
    tn_text_span *last = parts->count ? (tn_text_span *)parts->items + parts->count - 1 : NULL;
    run->part.end = run->job->output.count;
    if (last && last->message == run->part.message && last->end == run->part.start)
        last->end = run->part.end;
    else if (run->part.message && run->part.end > run->part.start)
        note(run, parts, run->part);
    run->part = (tn_text_span){.start = run->part.end, .message = message};
}

static void meet(interpreter *run, tn_value item) {
    const tn_value *role = item.kind == TN_VALUE_MAP ? tn_jinja_get(run->job, item, tn_word_of("role")) : NULL;
    if (role && role->message > run->part.message) write_for(run, role->message);
}

// ---- Variables ----

static const tn_value *find_variable(interpreter *run, tn_slice name) {
    const tn_value *value = NULL;
    for (const tn_scope *scope = run->scope; scope && !value; scope = scope->outer)
        value = tn_jinja_look_up(run->job, scope, name);
    return value;
}

// strftime_now passes for undefined, so that a template which has a date of its own uses that.
static tn_value evaluate_variable(interpreter *run, const tn_syntax *variable) {
    static const char *const lacking[] = {"cycler", "joiner", "lipsum", "self", "varargs", "kwargs", "caller"};
    enum { OUTSIDE_MACROS = 4 };
    const tn_value *value = find_variable(run, variable->name);
    if (value) return *value;
    for (int64_t i = 0; i < (run->macros ? TN_COUNT(lacking) : OUTSIDE_MACROS); i++)
        if (tn_spells(variable->name, lacking[i]))
            return tn_jinja_refuse(run->job, "\"%s\" is not implemented", lacking[i]);
    const bool is_function = variable->builtin && !tn_spells(variable->name, "strftime_now");
    return (tn_value){.kind = is_function ? TN_VALUE_FUNCTION : TN_VALUE_UNDEFINED};
}

static void assign(interpreter *run, tn_scope *scope, const tn_syntax *target, tn_value value) {
    if (target->kind == TN_SYNTAX_VARIABLE) {
        tn_jinja_bind(run->job, scope, target->name, value);
    } else if (target->kind == TN_SYNTAX_MEMBER) {
        const tn_value owner = evaluate(run, target->first);
        if (owner.kind == TN_VALUE_NAMESPACE)
            tn_jinja_bind(run->job, owner.scope, target->name, value);
        else
            (void)tn_jinja_refuse(run->job, "it sets %.*s in what is no namespace", TN_QUOTED(target->name));
    } else {
        const tn_value list = tn_jinja_items(run->job, value);
        if (list.count != target->count) (void)tn_jinja_refuse(run->job, "it unpacks the wrong number of values");
        const tn_value *item = list.items;
        for (target = target->first; target && tn_jinja_spend(run->job, 1); target = target->next)
            assign(run, scope, target, *item++);
    }
}

// It is not on the stack, since a macro that is defined in it may outlive it.
static tn_scope *new_scope(interpreter *run, tn_scope *outer) {
    tn_scope *scope = tn_jinja_allocate(run->job, 1, sizeof *scope);
    if (scope) scope->outer = outer;
    return scope;
}

static tn_value evaluate_in(interpreter *run, tn_scope *scope, const tn_syntax *syntax) {
    tn_scope *outer = run->scope;
    run->scope = scope;
    const tn_value value = scope ? evaluate(run, syntax) : TN_UNDEFINED;
    run->scope = outer;
    return value;
}

static tn_value capture(interpreter *run, tn_scope *scope, const tn_syntax *block) {
    const int64_t start = run->job->output.count;
    run->captures++;
    evaluate_in(run, scope, block);
    run->captures--;
    return tn_jinja_cut(run->job, start);
}

// ---- Lists, maps and calls ----

static tn_value evaluate_list(interpreter *run, const tn_syntax *list) {
    tn_value *items = tn_jinja_allocate(run->job, list->count, sizeof *items), *next = items;
    for (const tn_syntax *item = list->first; items && item; item = item->next) *next++ = evaluate(run, item);
    return tn_sequence_of(list->kind == TN_SYNTAX_LIST ? TN_VALUE_LIST : TN_VALUE_TUPLE, items, list->count);
}

static tn_value evaluate_map(interpreter *run, const tn_syntax *syntax) {
    const tn_value given = evaluate_list(run, syntax), *end = given.items ? given.items + given.count : NULL;
    const bool keywords = syntax->kind == TN_SYNTAX_KEYWORDS;
    int64_t count = 0;
    for (const tn_value *pair = given.items; pair != end; pair += 2) {
        const bool unpacks = keywords && !tn_is_text(pair[0]);
        if (unpacks && pair[1].kind != TN_VALUE_MAP) return tn_jinja_refuse(run->job, "** needs a mapping");
        count += unpacks ? pair[1].count : 1;
    }
    tn_value map = tn_jinja_map(run->job, count);
    for (const tn_value *pair = given.items; pair != end; pair += 2) {
        const tn_value some = keywords && !tn_is_text(pair[0]) ? pair[1] : tn_sequence_of(TN_VALUE_MAP, pair, 1);
        for (int64_t i = 0; i < some.count; i++) {
            if (keywords && !tn_is_text(some.items[2 * i])) return tn_jinja_refuse(run->job, "a keyword is no string");
            tn_jinja_put(run->job, &map, some.items[2 * i], some.items[2 * i + 1]);
        }
    }
    return keywords && map.count != count ? tn_jinja_refuse(run->job, "it gives one keyword twice") : map;
}

enum { FEW = 4 };

typedef struct arguments {
    tn_value *in, keywords;
    int64_t count;
    tn_value few[FEW]; // most calls need no memory of their own
} arguments;

static bool evaluate_arguments(interpreter *run, const tn_syntax *call, arguments *out) {
    out->in = call->count <= FEW ? out->few : tn_jinja_allocate(run->job, call->count, sizeof *out->in);
    out->keywords = TN_UNDEFINED;
    out->count = 0;
    for (const tn_syntax *given = call->first; out->in && given; given = given->next)
        *(given->kind == TN_SYNTAX_KEYWORDS ? &out->keywords : &out->in[out->count++]) = evaluate(run, given);
    return out->in && tn_jinja_spend(run->job, 0);
}

static tn_value call_builtin(interpreter *run, const tn_syntax *call) {
    if (!call->builtin) return tn_jinja_refuse(run->job, "\"%.*s\" is not implemented", TN_QUOTED(call->name));
    arguments given;
    if (!evaluate_arguments(run, call, &given) || run->jump) return TN_UNDEFINED;
    const tn_value result = tn_jinja_call(run->job, call->builtin, given.in, given.count, given.keywords);
    if (result.kind == TN_VALUE_MAP && run->index.kind == TN_VALUE_INTEGER && given.count == 2 &&
        tn_spells(call->name, "[]") && tn_jinja_equal(run->job, given.in[1], run->index))
        meet(run, result);
    return result;
}

// The scope in which its body runs.
static tn_scope *enter_macro(interpreter *run, const tn_syntax *call, tn_value macro) {
    arguments given;
    tn_scope *scope = new_scope(run, macro.scope);
    if (!scope || !evaluate_arguments(run, call, &given)) return NULL;
    int64_t at = 0, named = 0;
    const tn_syntax *const body = macro.macro->last;
    for (const tn_syntax *parameter = macro.macro->first; parameter != body; parameter = parameter->next, at++) {
        const tn_value *value =
            at < given.count ? &given.in[at] : tn_jinja_get(run->job, given.keywords, tn_text_of(parameter->name));
        named += value && at >= given.count;
        tn_jinja_bind(run->job, scope, parameter->name, value ? *value : TN_UNDEFINED);
    }
    if (given.count > at || named != given.keywords.count)
        (void)tn_jinja_refuse(run->job, "it gives the macro %.*s an argument that it lacks", TN_QUOTED(call->name));
    at = 0;
    for (const tn_syntax *parameter = macro.macro->first; parameter != body; parameter = parameter->next, at++)
        if (parameter->first && at >= given.count &&
            !tn_jinja_get(run->job, given.keywords, tn_text_of(parameter->name)))
            tn_jinja_bind(run->job, scope, parameter->name, evaluate_in(run, scope, parameter->first));
    return scope;
}

static tn_value call_clock(interpreter *run, const tn_syntax *call, const tn_value *date) {
    arguments given;
    if (!evaluate_arguments(run, call, &given)) return TN_UNDEFINED;
    const tn_value pair[] = {date ? *date : tn_word_of(FIXED_DATE), given.count == 1 ? given.in[0] : TN_UNDEFINED};
    return tn_jinja_call(run->job, call->builtin, pair, 2, given.keywords);
}

// A macro whose text is printed as it is writes it in place, where it is traced.
static tn_value call_by_name(interpreter *run, const tn_syntax *call, bool prints) {
    const tn_value *found = find_variable(run, call->name), callee = found ? *found : TN_UNDEFINED;
    if (callee.kind != TN_VALUE_MACRO && tn_spells(call->name, "strftime_now")) return call_clock(run, call, found);
    if (!found) return call_builtin(run, call);
    if (callee.kind != TN_VALUE_MACRO)
        return tn_jinja_refuse(run->job, "it calls %.*s, which is no macro", TN_QUOTED(call->name));
    tn_scope *scope = enter_macro(run, call, callee);
    run->macros++;
    const tn_value text = (prints ? evaluate_in : capture)(run, scope, callee.macro->last);
    run->macros--;
    return text;
}

// ---- Statements ----

static void run_block(interpreter *run, const tn_syntax *block) {
    for (const tn_syntax *statement = block->first; statement && !run->jump; statement = statement->next) {
        const bool calls = statement->kind == TN_SYNTAX_CALL;
        const tn_value value = calls ? call_by_name(run, statement, true) : evaluate(run, statement);
        if (!run->jump) tn_jinja_print(run->job, value);
        if (tn_jinja_spend(run->job, 1)) continue;
        if (!run->failed_line) run->failed_line = statement->line;
        return;
    }
}

static bool keeps(interpreter *run, const tn_syntax *loop, tn_scope *scope, tn_value item) {
    assign(run, scope, loop->first, item);
    return tn_jinja_is_true(evaluate_in(run, scope, loop->first->next->next));
}

// Whether it reached the end of the body.
static bool run_turn(interpreter *run, const tn_syntax *body, tn_scope *scope, tn_value item) {
    const tn_value index = run->index;
    const int32_t message = run->part.message;
    tn_binding *own = scope->first;
    meet(run, run->index = item);
    evaluate_in(run, scope, body);
    write_for(run, message);
    run->index = index;
    scope->first = own; // what a turn sets is gone at its end
    return !run->jump;
}

// Jinja tests the condition at each turn, or sooner if `loop` is asked about later ones. So it is tested at both times,
// and must give the same. Its else runs unless some turn reached the end of the body.
static void run_for(interpreter *run, const tn_syntax *loop) {
    const tn_syntax *condition = loop->first->next->next, *body = condition->next;
    const tn_value all = tn_jinja_items(run->job, evaluate(run, loop->first->next));
    const bool selects = condition->kind != TN_SYNTAX_CONSTANT || !tn_jinja_is_true(condition->constant);
    tn_scope *scope = new_scope(run, run->scope), *testing = selects ? new_scope(run, run->scope) : scope;
    tn_value *list = tn_jinja_allocate(run->job, 1 + selects * all.count, sizeof *list);
    bool *is_kept = tn_jinja_allocate(run->job, selects * all.count, sizeof *is_kept), finished = false;
    if (!scope || !testing || !list || !is_kept) return;
    *list = selects ? tn_sequence_of(TN_VALUE_LIST, list + 1, 0) : all;
    for (int64_t i = 0; selects && i < all.count; i++)
        if ((is_kept[i] = keeps(run, loop, testing, all.items[i]))) list[++list->count] = all.items[i];
    for (int64_t i = 0, turn = 0; i < all.count && tn_jinja_spend(run->job, 1); i++) {
        if (selects && keeps(run, loop, testing, all.items[i]) != is_kept[i])
            (void)tn_jinja_refuse(run->job, "a loop that changes its own condition is not implemented");
        if (selects && !is_kept[i]) continue;
        tn_jinja_bind(run->job, scope, tn_slice_of("loop"), (tn_value){TN_VALUE_LOOP, .number = turn++, .list = list});
        assign(run, scope, loop->first, all.items[i]);
        finished |= run_turn(run, body, scope, all.items[i]);
        const tn_syntax *jump = run->jump;
        run->jump = NULL;
        if (jump && jump->kind == TN_SYNTAX_BREAK) break;
    }
    if (!finished && body->next) evaluate_in(run, new_scope(run, run->scope), body->next);
}

static void run_set(interpreter *run, const tn_syntax *set) {
    const tn_value value = evaluate(run, set->last);
    if (!run->jump) assign(run, run->scope, set->first, value);
}

static void run_with(interpreter *run, const tn_syntax *with) {
    tn_scope *scope = new_scope(run, run->scope);
    for (const tn_syntax *target = with->first; scope && target != with->last; target = target->next->next)
        assign(run, scope, target, evaluate(run, target->next));
    evaluate_in(run, scope, with->last);
}

static void run_generation(interpreter *run, const tn_syntax *generation) {
    const int64_t start = run->job->output.count;
    evaluate_in(run, new_scope(run, run->scope), generation->first);
    if (!run->captures) note(run, &run->trace->marks, (tn_text_span){.start = start, .end = run->job->output.count});
}

static tn_value evaluate_kind(interpreter *run, const tn_syntax *syntax) {
    const tn_syntax *first = syntax->first;
    switch (syntax->kind) {
    case TN_SYNTAX_CONSTANT: return syntax->constant;
    case TN_SYNTAX_VARIABLE: return evaluate_variable(run, syntax);
    case TN_SYNTAX_BUILTIN: return call_builtin(run, syntax);
    case TN_SYNTAX_CALL: return call_by_name(run, syntax, false);
    case TN_SYNTAX_AND:
    case TN_SYNTAX_OR: {
        const tn_value left = evaluate(run, first);
        return tn_jinja_is_true(left) == (syntax->kind == TN_SYNTAX_OR) ? left : evaluate(run, syntax->last);
    }
    case TN_SYNTAX_LIST:
    case TN_SYNTAX_TUPLE: return evaluate_list(run, syntax);
    case TN_SYNTAX_MAP:
    case TN_SYNTAX_KEYWORDS: return evaluate_map(run, syntax);
    case TN_SYNTAX_CHOICE:
        return evaluate(run, tn_jinja_is_true(evaluate(run, first)) ? first->next : first->next->next);
    case TN_SYNTAX_CAPTURE: return capture(run, new_scope(run, run->scope), first);
    case TN_SYNTAX_BLOCK: run_block(run, syntax); break;
    case TN_SYNTAX_GENERATION: run_generation(run, syntax); break;
    case TN_SYNTAX_WITH: run_with(run, syntax); break;
    case TN_SYNTAX_FOR: run_for(run, syntax); break;
    case TN_SYNTAX_SET: run_set(run, syntax); break;
    case TN_SYNTAX_MACRO:
        tn_jinja_bind(run->job, run->scope, syntax->name,
                      (tn_value){TN_VALUE_MACRO, .macro = syntax, .scope = run->scope});
        break;
    case TN_SYNTAX_BREAK:
    case TN_SYNTAX_CONTINUE: run->jump = syntax; break;
    case TN_SYNTAX_MEMBER: break; // only ever a target
    }
    return TN_UNDEFINED;
}

static tn_value evaluate(interpreter *run, const tn_syntax *syntax) {
    if (!syntax || !tn_jinja_descend(run->job)) return TN_UNDEFINED;
    const tn_value value = evaluate_kind(run, syntax);
    run->job->depth--;
    return value;
}

tn_status tn_jinja_render(tn_rendering *job, const tn_syntax *syntax, tn_scope *variables, tn_trace *trace) {
    interpreter run = {.job = job, .trace = trace};
    evaluate_in(&run, new_scope(&run, variables), syntax);
    if (run.failed_line) tn_locate(job->arena->error, "line %d", run.failed_line);
    return job->arena->error->status;
}
