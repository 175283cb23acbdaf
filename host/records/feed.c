#include "host/records/feed.h"

#include <stdlib.h>

#include "host/base/encoding.h"
#include "host/base/scalar.h"
#include "host/base/versioned.h"
#include "host/records/source.h"

enum { STRETCH_BYTES = 16 << 10, OVERLAP_BYTES = 512, WORD_BYTES = 64 };

typedef struct scanning {
    tn_record_file face;
    const tn_feed *feed;
    tn_source source;
    tn_item stretch; // the next of a plain text, with no text yet
    tn_pile waiting; // its bytes so far
} scanning;

static int64_t read_file(const tn_record_file *file, char *out, int64_t room, uint32_t flags) {
    return tn_source_read(&((scanning *)file)->source, out, room, flags);
}

// Most tokenizers start a word at a space.
static int64_t likely_cut(const char *text, int64_t latest) {
    for (int64_t at = latest; at > latest - WORD_BYTES; at--)
        if (text[at] == ' ') return at;
    return tn_character_start(text, latest);
}

static tn_status add_plain_text(scanning *job, tn_slice more, double progress) {
    tn_item *stretch = &job->stretch;
    stretch->flags = TN_RECORD_PLAIN_TEXT;
    TN_TRY(tn_pile_write(&job->waiting, more, job->feed->error));
    tn_slice rest = tn_pile_text(&job->waiting);
    for (; rest.bytes > STRETCH_BYTES; rest = tn_between(rest, stretch->own, rest.bytes)) {
        stretch->text = tn_between(rest, 0, tn_character_start(rest.at, STRETCH_BYTES));
        stretch->own = likely_cut(rest.at, stretch->text.bytes - OVERLAP_BYTES);
        TN_TRY(job->feed->take(job->feed->context, stretch, progress));
        stretch->line += tn_line_at(rest.at, stretch->own) - 1;
        stretch->continues = true;
    }
    memmove(job->waiting.items, rest.at, (size_t)(job->waiting.count = rest.bytes));
    return TN_OK;
}

static tn_status emit(const tn_record_file *file, const tn_raw_record *given) {
    scanning *job = (scanning *)file;
    const tn_feed *feed = job->feed;
    tn_raw_record record;
    TN_TRY(feed->error->status ?: TN_COPY_IN(feed->error, tn_raw_record, progress, &record, given));
    if (!record.text || record.bytes < 0 || record.flags >= 2 * (uint64_t)TN_RECORD_PLAIN_TEXT)
        return tn_fail(feed->error, "`emit` needs a text, and flags that it has");
    const tn_slice text = {record.text, record.bytes};
    const double progress =
        job->source.bytes ? (double)job->source.offset / (double)job->source.bytes : record.progress;
    if (record.flags & TN_RECORD_PLAIN_TEXT) return add_plain_text(job, text, progress);
    return feed->take(feed->context, &(tn_item){text, job->stretch.file, record.line, .flags = record.flags}, progress);
}

static tn_status scan_file(scanning *job) {
    const tn_feed *feed = job->feed;
    const tn_status status = feed->scan(feed->reader, &job->face);
    if (status != TN_OK) tn_report(feed->error, status, "it failed without saying why");
    TN_TRY(feed->error->status);
    job->stretch.text = tn_pile_text(&job->waiting);
    job->stretch.own = job->waiting.count;
    return job->stretch.flags ? feed->take(feed->context, &job->stretch, 1) : TN_OK;
}

tn_status tn_feed_run(const tn_feed *feed) {
    for (int64_t file = 0; file < feed->paths->count; file++) {
        const char *path = feed->paths->texts[file];
        scanning job = {{sizeof job.face, path, read_file, emit},
                        feed,
                        {path, .arena = {.error = feed->error}},
                        .stretch = {.file = file, .line = 1}};
        const tn_status status = scan_file(&job);
        tn_arena_free(&job.source.arena);
        free(job.waiting.items);
        TN_TRY(status);
    }
    return TN_OK;
}
