// Recursive descent, straight on the text. A failure moves to the end, where every loop stops.
#include "host/chat/jinja_parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "host/base/encoding.h"
#include "host/base/scalar.h"

typedef struct parser {
    tn_arena *arena;
    tn_slice source;
    int64_t at;
    int depth;
    bool in_loop; // so that there is something to break out of
    int line;     // of the place `counted`
    int64_t counted;
    tn_syntax *spare; // stands in for every node after a failure
} parser;

static bool failed(const parser *in) { return in->arena->error->status != TN_OK; }
static tn_slice rest(const parser *in) { return tn_between(in->source, in->at, in->source.bytes); }
static int peek(const parser *in) { return in->at < in->source.bytes ? (uint8_t)in->source.at[in->at] : 0; }
static bool is_of_a_name(int c) { return isalnum(c) || c == '_'; }

static int line_of(parser *in) {
    for (; in->counted < in->at; in->counted++) in->line += in->source.at[in->counted] == '\n';
    return in->line;
}

static void give_up(parser *in) {
    tn_report(in->arena->error, TN_BAD_INPUT, "line %d: its Jinja is wrong or not implemented at \"%.*s\"", line_of(in),
              (int)tn_utf8_length(rest(in).at, tn_min(rest(in).bytes, 40)), rest(in).at);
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
    parent->count++;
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

static tn_syntax *builtin(parser *in, const char *sign, tn_slice name, tn_syntax *operand) {
    tn_syntax *made = node(in, TN_SYNTAX_BUILTIN, name, operand);
    made->builtin = tn_jinja_builtin(sign, name);
    return made;
}

static tn_syntax *operation(parser *in, const char *sign, tn_syntax *operand) {
    return builtin(in, "", tn_slice_of(sign), operand);
}

static bool descend(parser *in) {
    if (++in->depth > TN_JINJA_DEPTH / 2) give_up(in);
    return !failed(in);
}

// ---- Literals ----

// At least `fewest` digits, and up to `most`.
static int64_t read_digits(parser *in, int base, int fewest, int most) {
    char digits[9] = {0};
    int count = 0;
    for (; count < most && (base == 16 ? isxdigit(peek(in)) : peek(in) >= '0' && peek(in) < '8'); count++)
        digits[count] = in->source.at[in->at++];
    return count < fewest ? -1 : strtoll(digits, NULL, base);
}

// What follows a backslash, as Python reads it. Gives the bytes that it stands for, which are never more than it has.
static int64_t read_escape(parser *in, char *out) {
    static const char escapes[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const int letter = peek(in);
    const char *escape = letter ? strchr(escapes, letter) : NULL;
    const int width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    int64_t character = letter == 'N' || letter >= 0x80 ? -1 : '\\';
    in->at += escape || width || letter == '\n';
    if (letter == '\n') return 0;
    if (escape) character = (uint8_t)meanings[escape - escapes];
    if (width) character = read_digits(in, 16, width, width);
    if (letter >= '0' && letter < '8') character = read_digits(in, 8, 1, 3);
    if (character >= 0 && character <= INT32_MAX && utf8proc_codepoint_valid((int32_t)character))
        return utf8proc_encode_char((int32_t)character, (uint8_t *)out);
    give_up(in);
    return 0;
}

// Strings that follow one another are one.
static tn_syntax *read_string(parser *in) {
    tn_pile text = {0};
    for (; peek(in) == '\'' || peek(in) == '"'; skip_spaces(in)) {
        const int quote = (uint8_t)in->source.at[in->at++];
        for (char *room; peek(in) && peek(in) != quote && (room = tn_pile_room(&text, 4, 1, in->arena->error));) {
            *room = in->source.at[in->at++];
            text.count += *room == '\\' ? read_escape(in, room) : 1;
        }
        expect(in, quote == '"' ? "\"" : "'");
    }
    const tn_slice kept = tn_keep(in->arena, tn_pile_text(&text));
    free(text.items);
    return constant(in, tn_text_of(kept));
}

// After a dot, as in `messages.0.role`, a number is whole.
static tn_syntax *read_number(parser *in, bool whole) {
    const char *start = rest(in).at;
    char *end;
    errno = 0;
    tn_value number = tn_integer_of(strtoll(start, &end, 10));
    if (!whole && ((*end == '.' && isdigit((uint8_t)end[1])) || tolower((uint8_t)*end) == 'e'))
        number = tn_real_of(strtod(start, &end));
    const bool padded = number.kind == TN_VALUE_INTEGER && number.number && *start == '0';
    if (errno || padded || is_of_a_name((uint8_t)*end))
        give_up(in);
    else
        in->at += end - start;
    return constant(in, number);
}

// ---- Expressions ----

static tn_syntax *read_expression(parser *in);

static bool sees_keyword_argument(parser *in) {
    skip_spaces(in);
    const int64_t start = in->at;
    while (is_of_a_name(peek(in))) in->at++;
    const bool seen = in->at > start && sees(in, "=") && !sees(in, "==");
    in->at = start;
    return seen;
}

// Up to `close`.
static tn_syntax *read_items(parser *in, tn_syntax *parent, const char *close) {
    while (!failed(in) && !takes(in, close)) {
        if (parent->kind == TN_SYNTAX_MAP) {
            add(in, parent, read_expression(in));
            expect(in, ":");
        }
        add(in, parent, read_expression(in));
        if (!sees(in, close)) expect(in, ",");
    }
    return parent;
}

// If a parenthesis follows.
static tn_syntax *read_arguments(parser *in, tn_syntax *call) {
    if (!takes(in, "(")) return call;
    tn_syntax *keywords = NULL;
    while (!failed(in) && !takes(in, ")")) {
        if (keywords || sees(in, "**") || sees_keyword_argument(in)) {
            const bool unpacks = takes(in, "**");
            keywords = keywords ? keywords : branch(in, TN_SYNTAX_KEYWORDS, NULL);
            add(in, keywords, constant(in, unpacks ? TN_NONE : tn_text_of(read_name(in))));
            if (!unpacks) expect(in, "=");
        }
        add(in, keywords ? keywords : call, read_expression(in));
        if (!sees(in, ")")) expect(in, ",");
    }
    return add(in, call, keywords);
}

static bool sees_end_of_tag(parser *in) {
    return sees(in, "%}") || sees(in, "-%}") || sees(in, "+%}") || sees(in, "}}") || sees(in, "-}}");
}

// One of what `read` reads, or a tuple of them with commas between.
static tn_syntax *read_tuple(parser *in, tn_syntax *(*read)(parser *in)) {
    tn_syntax *first = read(in);
    if (!sees(in, ",")) return first;
    tn_syntax *tuple = branch(in, TN_SYNTAX_TUPLE, first);
    while (takes(in, ",") && !sees(in, ")") && !sees_end_of_tag(in)) add(in, tuple, read(in));
    return tuple;
}

static tn_syntax *read_primary(parser *in) {
    if (sees(in, "'") || sees(in, "\"")) return read_string(in);
    if (takes(in, "[")) return read_items(in, branch(in, TN_SYNTAX_LIST, NULL), "]");
    if (takes(in, "{")) return read_items(in, branch(in, TN_SYNTAX_MAP, NULL), "}");
    if (takes(in, "(")) {
        tn_syntax *inner = sees(in, ")") ? branch(in, TN_SYNTAX_TUPLE, NULL) : read_tuple(in, read_expression);
        expect(in, ")");
        return inner;
    }
    if (isdigit(peek(in))) return read_number(in, false);
    if (takes(in, "true") || takes(in, "True")) return constant(in, tn_flag_of(true));
    if (takes(in, "false") || takes(in, "False")) return constant(in, tn_flag_of(false));
    if (takes(in, "none") || takes(in, "None")) return constant(in, TN_NONE);
    tn_syntax *named = node(in, TN_SYNTAX_VARIABLE, read_name(in), NULL);
    named->builtin = tn_jinja_builtin("", named->name);
    if (sees(in, "(")) named->kind = TN_SYNTAX_CALL;
    return read_arguments(in, named);
}

static tn_syntax *read_bound(parser *in) {
    return sees(in, ":") || sees(in, "]") ? constant(in, TN_NONE) : read_expression(in);
}

static tn_syntax *read_subscript(parser *in, tn_syntax *subject) {
    tn_syntax *start = read_bound(in);
    tn_syntax *made = add(in, operation(in, sees(in, ":") ? "[:]" : "[]", subject), start);
    while (takes(in, ":")) add(in, made, read_bound(in));
    expect(in, "]");
    return made;
}

static tn_syntax *read_attribute(parser *in, tn_syntax *subject) {
    if (isdigit(peek(in))) return add(in, operation(in, "[]", subject), read_number(in, true));
    const tn_slice name = read_name(in);
    if (sees(in, "(")) return read_arguments(in, builtin(in, ".", name, subject));
    return add(in, operation(in, ".", subject), constant(in, tn_text_of(name)));
}

static tn_syntax *read_postfixes(parser *in, tn_syntax *subject) {
    for (bool subscript; (subscript = takes(in, "[")) || takes(in, ".");)
        subject = subscript ? read_subscript(in, subject) : read_attribute(in, subject);
    return subject;
}

static tn_syntax *read_filter(parser *in, tn_syntax *subject) {
    return read_arguments(in, builtin(in, "|", read_name(in), subject));
}

// One argument needs no parentheses: `x is sameas false`.
static tn_syntax *read_test(parser *in, tn_syntax *subject) {
    const bool negated = takes(in, "not");
    tn_syntax *test = builtin(in, "?", read_name(in), subject);
    if (sees(in, "("))
        read_arguments(in, test);
    else if (peek(in) && (is_of_a_name(peek(in)) || strchr("'\"[{", peek(in))) && !sees(in, "else") &&
             !sees(in, "or") && !sees(in, "and"))
        add(in, test, read_postfixes(in, read_primary(in)));
    return negated ? operation(in, "not", test) : test;
}

static tn_syntax *read_signed(parser *in) {
    const bool minus = takes(in, "-");
    if (!minus && !takes(in, "+")) return read_postfixes(in, read_primary(in));
    if (!descend(in)) return in->spare;
    tn_syntax *made = operation(in, minus ? "unary -" : "unary +", read_signed(in));
    in->depth--;
    return made;
}

static tn_syntax *read_operand(parser *in) {
    tn_syntax *subject = read_signed(in);
    for (bool test; (test = takes(in, "is")) || takes(in, "|");)
        subject = test ? read_test(in, subject) : read_filter(in, subject);
    return subject;
}

// From the loosest to the tightest. The level with none is that of the prefix `not`.
static const char *const operators[][9] = {
    {"or"}, {"and"}, {NULL}, {"==", "!=", "<=", ">=", "<", ">", "in", "not"}, {"+", "-"}, {"~"}, {"*", "//", "/", "%"},
    {"**"}};

enum { OR, AND, COMPARISONS = 3 };

static const char *take_operator(parser *in, int level) {
    if (sees_end_of_tag(in)) return NULL;
    for (const char *const *sign = operators[level]; *sign; sign++)
        if (takes(in, *sign)) return *sign;
    return NULL;
}

static tn_syntax *read_level(parser *in, int level);

// a < b < c is a < b and b < c.
static tn_syntax *read_comparisons(parser *in, tn_syntax *left) {
    tn_syntax *all = NULL;
    for (const char *sign; (sign = take_operator(in, COMPARISONS));) {
        const bool negated = strcmp(sign, "not") == 0;
        if (negated) expect(in, sign = "in");
        tn_syntax *right = read_level(in, COMPARISONS + 1);
        tn_syntax *one = add(in, builtin(in, "?", tn_slice_of(sign), left), right);
        if (negated) one = operation(in, "not", one);
        all = all ? add(in, branch(in, TN_SYNTAX_AND, all), one) : one;
        left = branch(in, right->kind, NULL);
        *left = *right;
    }
    return all ? all : left;
}

static tn_syntax *read_level(parser *in, int level) {
    if (level == TN_COUNT(operators)) return read_operand(in);
    int negations = 0;
    while (!operators[level][0] && takes(in, "not")) negations++;
    tn_syntax *left = read_level(in, level + 1);
    for (; negations; negations--) left = operation(in, "not", left);
    if (level == COMPARISONS) return read_comparisons(in, left);
    for (const char *sign; (sign = take_operator(in, level));) {
        left = level > AND ? operation(in, sign, left) : branch(in, level == OR ? TN_SYNTAX_OR : TN_SYNTAX_AND, left);
        add(in, left, read_level(in, level + 1));
    }
    return left;
}

static tn_syntax *read_unconditional(parser *in) { return read_level(in, OR); }

static tn_syntax *read_expression(parser *in) {
    if (!descend(in)) return in->spare;
    tn_syntax *value = read_unconditional(in);
    while (takes(in, "if")) {
        value = add(in, branch(in, TN_SYNTAX_CHOICE, read_unconditional(in)), value);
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

// With its closing word. Python makes a function of some bodies, which cannot break out of the loop around them.
static tn_syntax *read_body_to(parser *in, const char *end, bool in_loop) {
    const bool outside = in->in_loop;
    in->in_loop = in_loop;
    tn_syntax *body = read_body(in);
    in->in_loop = outside;
    if (end) expect(in, end);
    return body;
}

static tn_syntax *read_if(parser *in) {
    if (!descend(in)) return in->spare;
    tn_syntax *choice = branch(in, TN_SYNTAX_CHOICE, read_tuple(in, read_unconditional));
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

static tn_syntax *read_target(parser *in) {
    if (!takes(in, "(")) {
        tn_syntax *variable = node(in, TN_SYNTAX_VARIABLE, read_name(in), NULL);
        return takes(in, ".") ? node(in, TN_SYNTAX_MEMBER, read_name(in), variable) : variable;
    }
    if (!descend(in)) return in->spare;
    tn_syntax *inner = read_tuple(in, read_target);
    expect(in, ")");
    in->depth--;
    return inner;
}

static tn_syntax *read_for(parser *in) {
    tn_syntax *loop = branch(in, TN_SYNTAX_FOR, read_tuple(in, read_target));
    expect(in, "in");
    add(in, loop, read_tuple(in, read_unconditional));
    add(in, loop, takes(in, "if") ? read_expression(in) : constant(in, tn_flag_of(true)));
    add(in, loop, read_body_to(in, NULL, true));
    add(in, loop, takes(in, "else") ? read_body(in) : NULL);
    expect(in, "endfor");
    return loop;
}

// A body, with the filters that its tag lists.
static tn_syntax *read_capture(parser *in, bool filtered, const char *end) {
    tn_syntax *capture = branch(in, TN_SYNTAX_CAPTURE, NULL), *value = capture;
    for (; filtered; filtered = takes(in, "|")) value = read_filter(in, value);
    add(in, capture, read_body_to(in, end, in->in_loop));
    return value;
}

static tn_syntax *read_set(parser *in) {
    tn_syntax *set = branch(in, TN_SYNTAX_SET, read_tuple(in, read_target));
    return add(in, set, takes(in, "=") ? read_tuple(in, read_expression) : read_capture(in, takes(in, "|"), "endset"));
}

static tn_syntax *read_with(parser *in) {
    tn_syntax *with = branch(in, TN_SYNTAX_WITH, NULL);
    while (!failed(in) && !sees_end_of_tag(in)) {
        if (with->first) expect(in, ",");
        add(in, with, read_tuple(in, read_target));
        expect(in, "=");
        add(in, with, read_expression(in));
    }
    return add(in, with, read_body_to(in, "endwith", in->in_loop));
}

static tn_syntax *read_macro(parser *in) {
    tn_syntax *macro = node(in, TN_SYNTAX_MACRO, read_name(in), NULL);
    expect(in, "(");
    while (!failed(in) && !takes(in, ")")) {
        if (macro->first) expect(in, ",");
        tn_syntax *parameter = node(in, TN_SYNTAX_VARIABLE, read_name(in), NULL);
        add(in, macro, add(in, parameter, takes(in, "=") ? read_expression(in) : NULL));
    }
    return add(in, macro, read_body_to(in, "endmacro", false));
}

// NULL if the tag holds none, as when it ends a block.
static tn_syntax *read_statement(parser *in) {
    if (takes(in, "if")) return read_if(in);
    if (takes(in, "for")) return read_for(in);
    if (takes(in, "set")) return read_set(in);
    if (takes(in, "with")) return read_with(in);
    if (takes(in, "macro")) return read_macro(in);
    if (takes(in, "filter")) return read_capture(in, true, "endfilter");
    if (takes(in, "generation")) return branch(in, TN_SYNTAX_GENERATION, read_body_to(in, "endgeneration", false));
    if (in->in_loop && takes(in, "break")) return branch(in, TN_SYNTAX_BREAK, NULL);
    return in->in_loop && takes(in, "continue") ? branch(in, TN_SYNTAX_CONTINUE, NULL) : NULL;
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
        const int line = line_of(in);
        tn_syntax *statement = kind == '{' ? read_tuple(in, read_expression) : read_statement(in);
        if (!statement) break;
        statement->line = line;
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
    parser in = {arena, {copy, bytes - (bytes && copy[bytes - 1] == '\n')}, .line = 1, .spare = spare};
    const tn_syntax *block = read_block(&in);
    if (rest(&in).bytes) give_up(&in);
    return failed(&in) ? NULL : block;
}
