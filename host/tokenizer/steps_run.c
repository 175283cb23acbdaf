// Each piece goes through all the later steps before the next is cut, so no list of pieces is ever built.
#include <stdlib.h>

#include "host/tokenizer/steps.h"

typedef struct piece {
    tn_slice text;
    bool first;
    int64_t most_bytes;
} piece;

static tn_status run_from(tn_flow *flow, int index, piece in);

tn_status tn_refuse_growth(tn_error *error) {
    return tn_refuse(error, "the steps of tokenizer.json make the text more than %d times as long", TN_MOST_GROWTH);
}

static tn_status check_growth(const tn_pile *out, piece in, tn_error *error) {
    return out->count <= in.most_bytes ? TN_OK : tn_refuse_growth(error);
}

static tn_status replace(const tn_text_step *step, tn_matcher *matcher, piece in, tn_pile *out, tn_error *error) {
    tn_match match = TN_NO_MATCH;
    for (int64_t at = 0;; at = match.end) {
        TN_TRY(tn_pattern_next(step->pattern, matcher, in.text, &match, error));
        TN_TRY(tn_pile_write(out, tn_between(in.text, at, match.start < 0 ? in.text.bytes : match.start), error));
        if (match.start < 0) return TN_OK;
        TN_TRY(tn_pile_write(out, step->text, error));
        TN_TRY(check_growth(out, in, error));
    }
}

static tn_status spell_bytes(tn_slice text, tn_pile *out, tn_error *error) {
    uint8_t *spelt = tn_pile_room(out, 2 * text.bytes, 1, error);
    if (!spelt) return TN_FAILED;
    int64_t count = 0;
    for (int64_t i = 0; i < text.bytes; i++) {
        const int32_t character = tn_byte_spelling((uint8_t)text.at[i]);
        if (character >= 0x80) spelt[count++] = (uint8_t)(0xc0 | character >> 6);
        spelt[count++] = (uint8_t)(character >= 0x80 ? 0x80 | (character & 0x3f) : character);
    }
    out->count += count;
    return TN_OK;
}

// The piece that a split has open, from `start` to `end`. It grows by stretches: matches, and the gaps between them.
typedef struct splitter {
    tn_flow *flow;
    int index;
    piece whole;
    int64_t start, end;
    bool delimiter; // whether its last stretch is one
} splitter;

static tn_status close_piece(splitter *open) {
    const piece part = {tn_between(open->whole.text, open->start, open->end), open->whole.first && open->start == 0,
                        open->whole.most_bytes};
    open->start = open->end;
    if (open->delimiter && open->flow->steps->items[open->index].delimiter == TN_REMOVED) return TN_OK;
    return run_from(open->flow, open->index + 1, part);
}

static tn_status add_stretch(splitter *open, int64_t end, bool matched) {
    const tn_text_step *step = &open->flow->steps->items[open->index];
    const bool delimiter = matched != step->invert;
    const bool joins = (step->delimiter == TN_WITH_PREVIOUS && delimiter && !open->delimiter) ||
                       (step->delimiter == TN_WITH_NEXT && !delimiter && open->delimiter) ||
                       (step->delimiter == TN_CONTIGUOUS && delimiter == open->delimiter);
    if (!joins) TN_TRY(close_piece(open));
    open->end = end;
    open->delimiter = delimiter;
    return TN_OK;
}

static tn_status split(tn_flow *flow, int index, piece in) {
    splitter open = {flow, index, in, 0, 0, false};
    for (tn_match match = TN_NO_MATCH; open.end < in.text.bytes;) {
        TN_TRY(tn_pattern_next(flow->steps->items[index].pattern, flow->matcher, in.text, &match, flow->error));
        const int64_t gap_end = match.start < 0 ? in.text.bytes : match.start;
        if (gap_end > open.end) TN_TRY(add_stretch(&open, gap_end, false));
        if (match.start >= 0) TN_TRY(add_stretch(&open, match.end, true));
    }
    return close_piece(&open);
}

static tn_status run_from(tn_flow *flow, int index, piece in) {
    if (!in.text.bytes) return TN_OK;
    if (index == flow->steps->count) return flow->take(flow->context, in.text, in.first);
    const tn_text_step *step = &flow->steps->items[index];
    tn_pile *out = &flow->outputs[index];
    out->count = 0;
    switch (step->action) {
    case TN_TEXT_SPLIT: return split(flow, index, in);
    case TN_TEXT_UNICODE: TN_TRY(tn_normal_form(in.text, step->compose, step->compatible, out, flow->error)); break;
    case TN_TEXT_REPLACE: TN_TRY(replace(step, flow->matcher, in, out, flow->error)); break;
    case TN_TEXT_CHARACTERS: TN_TRY(tn_change_characters(in.text, step->change, out, flow->error)); break;
    case TN_TEXT_CHARSMAP: TN_TRY(tn_apply_charsmap(in.text, step->text, out, flow->error)); break;
    case TN_TEXT_SPELL_BYTES: TN_TRY(spell_bytes(in.text, out, flow->error)); break;
    case TN_TEXT_PREPEND:
        if ((in.first ? flow->continues : step->only_first) ||
            (step->unless_there && tn_starts_with(in.text, step->text)))
            return run_from(flow, index + 1, in);
        TN_TRY(tn_pile_write(out, step->text, flow->error));
        TN_TRY(tn_pile_write(out, in.text, flow->error));
    }
    TN_TRY(check_growth(out, in, flow->error));
    in.text = tn_pile_text(out);
    return run_from(flow, index + 1, in);
}

tn_status tn_flow_run(tn_flow *flow, tn_slice text, bool first) {
    return run_from(flow, 0, (piece){text, first, tn_most_grown(text.bytes)});
}

void tn_flow_finish(tn_flow *flow) {
    for (int i = 0; i < flow->steps->count; i++) free(flow->outputs[i].items);
}
