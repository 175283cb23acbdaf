// Recursive descent, straight on the text. A failure moves to the end, where every loop stops.
#include "host/chat/jinja_parse.h"

#include <ctype.h>

#include "host/base/scalar.h"

typedef struct parser {
    tn_arena *arena;
    tn_slice source;
    int64_t at;
    int depth;
    tn_syntax *spare; // stands in for every node after a failure
} parser;

static bool failed(const parser *in) { return in->arena->error->status != TN_OK; }
static tn_slice rest(const parser *in) { return tn_between(in->source, in->at, in->source.bytes); }
static int peek(const parser *in) { return in->at < in->source.bytes ? (uint8_t)in->source.at[in->at] : 0; }
static bool is_of_a_name(int c) { return isalnum(c) || c == '_'; }

static void give_up(parser *in) {
    tn_report(in->arena->error, TN_BAD_INPUT, "its Jinja is wrong or not implemented at \"%.*s\"",
              (int)tn_min(rest(in).bytes, 40), rest(in).at);
    in->at = in->source.bytes;
}

static void skip_spaces(parser *in) {
    for (int64_t at = in->at; at < in->source.bytes && tn_is_python_space(tn_next_character(in->source, &at));)
        in->at = at;
}

static bool sees(parser *in, const char *word) {
    skip_spaces(in);
    const tn_slice text = rest(in), wanted = tn_slice_of(word);
    if (!tn_starts_with(text, wanted)) return false;
    return !isalpha((uint8_t)*word) || text.bytes == wanted.bytes || !is_of_a_name((uint8_t)text.at[wanted.bytes]);
}

static bool takes(parser *in, const char *word) {
    const bool there = sees(in, word);
    if (there) in->at += (int64_t)strlen(word);
    return there;
}

static void expect(parser *in, const char *word) {
    if (!takes(in, word)) give_up(in);
}

static tn_slice read_name(parser *in) {
    skip_spaces(in);
    const int64_t start = in->at;
    while (is_of_a_name(peek(in))) in->at++;
    const tn_slice name = tn_between(in->source, start, in->at);
    if (!name.bytes || isdigit((uint8_t)*name.at)) give_up(in);
    return name;
}

static tn_syntax *add(parser *in, tn_syntax *parent, tn_syntax *child) {
    if (failed(in) || !child) return parent;
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    return parent;
}

static tn_syntax *node(parser *in, tn_syntax_kind kind, tn_slice name, tn_syntax *child) {
    tn_syntax *made = tn_arena_allocate(in->arena, 1, sizeof *made);
    if (!made) {
        give_up(in);
        return in->spare;
    }
    *made = (tn_syntax){kind, .name = name};
    return add(in, made, child);
}

static tn_syntax *branch(parser *in, tn_syntax_kind kind, tn_syntax *child) {
    return node(in, kind, tn_slice_of(""), child);
}

static tn_syntax *constant(parser *in, tn_value value) {
    tn_syntax *made = branch(in, TN_SYNTAX_CONSTANT, NULL);
    made->constant = value;
    return made;
}

static tn_syntax *call(parser *in, const char *sign, tn_slice name, tn_syntax *operand) {
    const char *whole = tn_arena_format(in->arena, "%s%.*s", sign, TN_QUOTED(name));
    return node(in, TN_SYNTAX_CALL, tn_slice_of(whole ? whole : ""), operand);
}

static tn_syntax *operation(parser *in, const char *sign, tn_syntax *operand) {
    return node(in, TN_SYNTAX_CALL, tn_slice_of(sign), operand);
}

// ---- Expressions ----

static tn_syntax *read_expression(parser *in);

// The text lies in our own copy of the source, so escapes are resolved in place.
static tn_syntax *read_string(parser *in) {
    static const char escapes[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    char *text = (char *)rest(in).at;
    int64_t bytes = 0;
    for (; peek(in) == '\'' || peek(in) == '"'; skip_spaces(in)) {
        const int quote = (uint8_t)in->source.at[in->at++];
        for (; peek(in) && peek(in) != quote; in->at++) {
            const bool escaped = peek(in) == '\\';
            in->at += escaped;
            const char *escape = escaped && peek(in) ? strchr(escapes, peek(in)) : NULL;
            if (escaped && !escape) {
                give_up(in);
                return in->spare;
            }
            text[bytes++] = (char)(escape ? meanings[escape - escapes] : peek(in));
        }
        expect(in, quote == '"' ? "\"" : "'");
    }
    return constant(in, tn_text_of((tn_slice){text, bytes}));
}

static bool sees_keyword_argument(parser *in) {
    skip_spaces(in);
    const int64_t start = in->at;
    while (is_of_a_name(peek(in))) in->at++;
    const bool seen = in->at > start && sees(in, "=") && !sees(in, "==");
    in->at = start;
    return seen;
}

// Up to `close`. A call's keyword arguments become one more item.
static tn_syntax *read_items(parser *in, tn_syntax *parent, const char *close) {
    tn_syntax *keywords = NULL;
    while (!failed(in) && !takes(in, close)) {
        if (keywords || (parent->kind == TN_SYNTAX_CALL && sees_keyword_argument(in))) {
            keywords = keywords ? keywords : branch(in, TN_SYNTAX_KEYWORDS, NULL);
            add(in, keywords, constant(in, tn_text_of(read_name(in))));
            expect(in, "=");
        } else if (parent->kind == TN_SYNTAX_MAP) {
            add(in, parent, read_expression(in));
            expect(in, ":");
        }
        add(in, keywords ? keywords : parent, read_expression(in));
        if (!sees(in, close)) expect(in, ",");
    }
    return add(in, parent, keywords);
}

static tn_syntax *read_primary(parser *in) {
    if (sees(in, "'") || sees(in, "\"")) return read_string(in);
    if (takes(in, "[")) return read_items(in, branch(in, TN_SYNTAX_LIST, NULL), "]");
    if (takes(in, "{")) return read_items(in, branch(in, TN_SYNTAX_MAP, NULL), "}");
    if (takes(in, "(")) {
        tn_syntax *inner = read_expression(in);
        if (takes(in, ",")) return read_items(in, branch(in, TN_SYNTAX_TUPLE, inner), ")");
        expect(in, ")");
        return inner;
    }
    if (isdigit(peek(in))) {
        int64_t number = 0;
        for (; isdigit(peek(in)) && number < INT32_MAX; in->at++) number = 10 * number + peek(in) - '0';
        return constant(in, tn_integer_of(number));
    }
    if (takes(in, "true") || takes(in, "True")) return constant(in, tn_flag_of(true));
    if (takes(in, "false") || takes(in, "False")) return constant(in, tn_flag_of(false));
    if (takes(in, "none") || takes(in, "None")) return constant(in, (tn_value){.kind = TN_VALUE_NONE});
    const tn_slice name = read_name(in);
    return takes(in, "(") ? read_items(in, call(in, "", name, NULL), ")") : node(in, TN_SYNTAX_VARIABLE, name, NULL);
}

static tn_syntax *read_bound(parser *in) {
    return sees(in, ":") || sees(in, "]") ? constant(in, (tn_value){.kind = TN_VALUE_NONE}) : read_expression(in);
}

static tn_syntax *read_subscript(parser *in, tn_syntax *subject) {
    tn_syntax *start = read_bound(in);
    tn_syntax *made = add(in, operation(in, sees(in, ":") ? "[:]" : "[]", subject), start);
    while (takes(in, ":")) add(in, made, read_bound(in));
    expect(in, "]");
    return made;
}

static tn_syntax *read_arguments(parser *in, tn_syntax *made) {
    return takes(in, "(") ? read_items(in, made, ")") : made;
}

static tn_syntax *read_operand(parser *in) {
    const bool negative = takes(in, "-");
    tn_syntax *subject = read_primary(in);
    while (sees(in, "[") || sees(in, ".")) {
        if (takes(in, "[")) {
            subject = read_subscript(in, subject);
        } else if (takes(in, ".")) {
            const tn_slice name = read_name(in);
            subject = sees(in, "(") ? read_arguments(in, call(in, ".", name, subject))
                                    : add(in, operation(in, ".", subject), constant(in, tn_text_of(name)));
        }
    }
    if (negative) subject = add(in, operation(in, "-", constant(in, tn_integer_of(0))), subject);
    for (bool test; (test = takes(in, "is")) || takes(in, "|");) {
        const bool negated = test && takes(in, "not");
        subject = read_arguments(in, call(in, test ? "?" : "|", read_name(in), subject));
        if (negated) subject = operation(in, "not", subject);
    }
    return subject;
}

// From the loosest to the tightest. The level with none is that of the prefix `not`.
static const char *const operators[][9] = {
    {"or"}, {"and"}, {NULL}, {"==", "!=", "<=", ">=", "<", ">", "in", "not in"}, {"+", "-"}, {"~"}, {"*", "%"}};

enum { COMPARISONS = 3 };

static const char *take_operator(parser *in, int level) {
    if (sees(in, "%}") || sees(in, "-%}") || sees(in, "+%}") || sees(in, "-}}")) return NULL;
    for (const char *const *sign = operators[level]; *sign; sign++)
        if (takes(in, *sign)) return *sign;
    return NULL;
}

static tn_syntax *read_level(parser *in, int level) {
    if (level == TN_COUNT(operators)) return read_operand(in);
    int negations = 0;
    while (!operators[level][0] && takes(in, "not")) negations++;
    tn_syntax *left = read_level(in, level + 1);
    for (; negations; negations--) left = operation(in, "not", left);
    const tn_syntax *right = NULL;
    for (const char *sign; (sign = take_operator(in, level));) {
        // a < b < c is a < b and b < c.
        tn_syntax *middle = level == COMPARISONS && right ? branch(in, right->kind, NULL) : NULL;
        if (middle) *middle = *right;
        tn_syntax *made = operation(in, sign, middle ? middle : left);
        right = add(in, made, read_level(in, level + 1))->last;
        left = middle ? add(in, operation(in, "and", left), made) : made;
    }
    return left;
}

static bool descend(parser *in) {
    if (++in->depth > TN_JINJA_DEPTH) give_up(in);
    return !failed(in);
}

static tn_syntax *read_expression(parser *in) {
    if (!descend(in)) return in->spare;
    tn_syntax *value = read_level(in, 0);
    if (takes(in, "if")) {
        value = add(in, branch(in, TN_SYNTAX_CHOICE, read_level(in, 0)), value);
        add(in, value, takes(in, "else") ? read_expression(in) : NULL);
    }
    in->depth--;
    return value;
}

// ---- Statements ----

static tn_syntax *read_block(parser *in);

static void close_tag(parser *in, const char *close) {
    const bool strips = takes(in, "-"), keeps = *close == '}' || (!strips && takes(in, "+"));
    expect(in, close);
    if (strips) skip_spaces(in);
    in->at += !keeps && peek(in) == '\n';
}

static tn_syntax *read_body(parser *in) {
    close_tag(in, "%}");
    return read_block(in);
}

static tn_syntax *read_if(parser *in) {
    if (!descend(in)) return in->spare;
    tn_syntax *choice = branch(in, TN_SYNTAX_CHOICE, read_expression(in));
    add(in, choice, read_body(in));
    if (takes(in, "elif")) {
        add(in, choice, read_if(in));
    } else {
        add(in, choice, takes(in, "else") ? read_body(in) : NULL);
        expect(in, "endif");
    }
    in->depth--;
    return choice;
}

static tn_syntax *read_for(parser *in) {
    tn_syntax *loop = node(in, TN_SYNTAX_FOR, read_name(in), NULL);
    // Templates unpack only in their branches for tools, which are never taken.
    const bool unpacks = sees(in, ",");
    while (takes(in, ",")) read_name(in);
    expect(in, "in");
    tn_syntax *list = read_level(in, 0);
    add(in, loop, unpacks ? operation(in, "for with several variables", list) : list);
    add(in, loop, takes(in, "if") ? read_expression(in) : constant(in, tn_flag_of(true)));
    add(in, loop, read_body(in));
    expect(in, "endfor");
    return loop;
}

static tn_syntax *read_set(parser *in) {
    const tn_slice name = read_name(in);
    tn_syntax *map = takes(in, ".") ? node(in, TN_SYNTAX_VARIABLE, name, NULL) : NULL;
    tn_syntax *set = node(in, TN_SYNTAX_SET, map ? read_name(in) : name, NULL);
    expect(in, "=");
    return add(in, add(in, set, read_expression(in)), map);
}

// NULL if the tag holds none, as when it ends a block.
static tn_syntax *read_statement(parser *in) {
    if (takes(in, "if")) return read_if(in);
    if (takes(in, "for")) return read_for(in);
    if (takes(in, "set")) return read_set(in);
    if (!takes(in, "generation")) return NULL;
    tn_syntax *body = branch(in, TN_SYNTAX_SCOPE, read_body(in));
    expect(in, "endgeneration");
    return body;
}

// Adds the text up to the next tag, enters that, and gives its kind: '{', '%', '#', or 0 at the end.
static int read_text(parser *in, tn_syntax *block) {
    const char *source = in->source.at;
    const int64_t start = in->at;
    while (in->at < in->source.bytes && !(peek(in) == '{' && source[in->at + 1] && strchr("{%#", source[in->at + 1])))
        in->at++;
    int64_t end = in->at, bare = end, line = end; // where the white space before the tag starts, and its last line
    const int kind = peek(in) ? source[in->at + 1] : 0;
    in->at += kind ? 2 : 0;
    for (int64_t at = end; at > start && tn_is_python_space(tn_previous_character(in->source, &at));) bare = at;
    while (line > bare && source[line - 1] != '\n') line--;
    if (kind && kind != '{' && peek(in) != '+' && (line == 0 || source[line - 1] == '\n')) end = line;
    if (peek(in) == '-') end = bare;
    in->at += peek(in) == '-' || peek(in) == '+';
    if (end > start) add(in, block, constant(in, tn_text_of(tn_between(in->source, start, end))));
    return kind;
}

static void skip_comment(parser *in) {
    const int64_t end = tn_find(in->source, in->at, tn_slice_of("#}"));
    if (end > in->at) in->at = end - (in->source.at[end - 1] == '-' || in->source.at[end - 1] == '+');
    close_tag(in, "#}");
}

// Stops at the end, or inside the first tag that starts no statement.
static tn_syntax *read_block(parser *in) {
    if (!descend(in)) return in->spare;
    tn_syntax *block = branch(in, TN_SYNTAX_BLOCK, NULL);
    for (int kind; (kind = read_text(in, block));) {
        if (kind == '#') {
            skip_comment(in);
            continue;
        }
        tn_syntax *statement = kind == '{' ? read_expression(in) : read_statement(in);
        if (!statement) break;
        add(in, block, statement);
        close_tag(in, kind == '{' ? "}}" : "%}");
    }
    in->depth--;
    return block;
}

const tn_syntax *tn_jinja_parse(tn_arena *arena, tn_slice source) {
    char *copy = tn_arena_allocate(arena, source.bytes + 1, 1);
    tn_syntax *spare = tn_arena_allocate(arena, 1, sizeof *spare);
    if (!copy || !spare) return NULL;
    // Jinja reads CRLF and CR as LF, and drops one line end at the very end.
    int64_t bytes = 0;
    for (int64_t i = 0; i < source.bytes; i++)
        if (!tn_starts_with(tn_between(source, i, source.bytes), tn_slice_of("\r\n")))
            copy[bytes++] = (char)(source.at[i] == '\r' ? '\n' : source.at[i]);
    parser in = {arena, {copy, bytes - (bytes && copy[bytes - 1] == '\n')}, .spare = spare};
    const tn_syntax *block = read_block(&in);
    if (rest(&in).bytes) give_up(&in);
    return failed(&in) ? NULL : block;
}
