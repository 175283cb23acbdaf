#include "host/records/indexer.h"

#include <stdlib.h>

#include "host/records/crew.h"
#include "host/records/forms.h"
#include "host/records/progress.h"
#include "host/records/stretch.h"
#include "host/records/summary.h"

enum { JOB_BYTES = 64 << 10, JOB_ITEMS = 256 };

typedef struct task {
    tn_item item; // until the job is done, its text has only its length
    tn_document document;
} task;

// Enough items to be worth handing to a thread.
typedef struct job {
    tn_pile text, tasks;
    int64_t done; // tasks; if not all, the next has failed
    tn_error error;
} job;

typedef struct indexer {
    tn_token_store *store;
    const tn_recipe *recipe;
    tn_error *error;
    tn_crew crew;
    job *jobs;
    tn_joiner joiner;
    json_t *classes;
    tn_progress_bar meter;
    bool failed; // in storing, so that later jobs do not count
} indexer;

static tn_parsed_record record_for(const tn_recipe *recipe, const tn_item *item, tn_error *error) {
    return (tn_parsed_record){recipe, error, recipe->options.path.texts[item->file], item->line,
                              .untyped = item->flags & TN_RECORD_UNTYPED};
}

tn_status tn_item_read(const tn_recipe *recipe, const tn_item *item, tn_document *document, tn_error *error) {
    tn_parsed_record record = record_for(recipe, item, error);
    if (item->flags & TN_RECORD_PLAIN_TEXT) return tn_stretch_read(&record, item, document);
    const tn_status status = tn_record_parse(&record, item->text) ?: tn_forms_read(&record, document);
    tn_record_close(&record);
    return status;
}

static void work(void *context, int64_t slot) {
    const indexer *it = context;
    job *own = &it->jobs[slot];
    const char *text = own->text.items;
    for (task *next = own->tasks.items; own->done < own->tasks.count; text += next++->item.text.bytes, own->done++) {
        next->item.text.at = text;
        if (tn_item_read(it->recipe, &next->item, &next->document, &own->error) != TN_OK) return;
    }
}

static void clear(job *old) {
    for (int64_t i = 0; i < old->tasks.count; i++) tn_document_free(&((task *)old->tasks.items)[i].document);
    old->text.count = old->tasks.count = old->done = 0;
}

static tn_status end_files_before(tn_token_store *store, int64_t file, tn_error *error) {
    tn_pile *ends = &store->parts[TN_FILE_ENDS];
    while (ends->count < file * (int64_t)sizeof(int64_t))
        TN_TRY(tn_pile_add(ends, &store->summary.documents, sizeof(int64_t), 1, error));
    return TN_OK;
}

static tn_status store_job(indexer *it, const job *finished) {
    for (int64_t i = 0; i < finished->done; i++) {
        task *next = (task *)finished->tasks.items + i;
        tn_parsed_record record = record_for(it->recipe, &next->item, it->error);
        TN_TRY(end_files_before(it->store, next->item.file, it->error));
        if (next->document.kind == TN_STRETCH)
            TN_TRY(tn_stretch_join(&it->joiner, &record, &next->item, &next->document));
        TN_TRY(tn_summary_add(it->store, it->classes, &record, &next->item, &next->document));
        TN_TRY(tn_token_store_add(it->store, &next->document, it->error));
    }
    if (finished->done == finished->tasks.count) return TN_OK;
    tn_pass_on(it->error, &finished->error);
    return tn_failure(it->error);
}

static tn_status collect(indexer *it) {
    job *oldest = &it->jobs[tn_crew_collect(&it->crew)];
    const tn_status status = store_job(it, oldest);
    it->failed = status != TN_OK;
    clear(oldest);
    return status;
}

static tn_status take(void *context, const tn_item *item, double progress) {
    indexer *it = context;
    job *next = &it->jobs[it->crew.given % it->crew.slots];
    TN_TRY(tn_pile_write(&next->text, item->text, it->error));
    TN_TRY(tn_pile_add(&next->tasks, &(task){.item = *item}, 1, sizeof(task), it->error));
    if (next->text.count < JOB_BYTES && next->tasks.count < JOB_ITEMS) return TN_OK;
    tn_crew_give(&it->crew);
    tn_progress_bar_show(&it->meter, item->file, progress);
    return it->crew.given - it->crew.collected < it->crew.slots ? TN_OK : collect(it);
}

// The reader is ahead of the tokenizing, so its own failure counts only if all that it emitted before is good.
static tn_status run(indexer *it, const tn_feed *feed) {
    const tn_status status = tn_feed_run(feed);
    if (it->failed) return status;
    const tn_error of_reader = *it->error;
    it->error->status = TN_OK;
    tn_crew_give(&it->crew);
    while (it->crew.collected < it->crew.given) TN_TRY(collect(it));
    *it->error = of_reader;
    return status ?: end_files_before(it->store, feed->paths->count, it->error) ?: tn_token_store_finish(it->store, it->error);
}

tn_status tn_index(tn_token_store *store, const tn_recipe *recipe, tn_feed feed, const int64_t *sizes) {
    indexer it = {store, recipe, feed.error, .classes = json_object()};
    tn_crew_start(&it.crew, work, &it);
    tn_progress_bar_start(&it.meter, feed.reader->id, sizes, feed.paths->count);
    feed.take = take;
    feed.context = &it;
    it.jobs = tn_allocate(it.error, it.crew.slots, sizeof *it.jobs);
    const tn_status status = it.jobs ? run(&it, &feed) : TN_FAILED;
    tn_crew_stop(&it.crew);
    tn_progress_bar_stop(&it.meter);
    for (job *old = it.jobs; old && old < it.jobs + it.crew.slots; old++) {
        clear(old);
        free(old->text.items);
        free(old->tasks.items);
    }
    free(it.jobs);
    free(it.joiner.text.items);
    json_decref(it.classes);
    return status;
}

typedef struct lesson {
    const tn_recipe *recipe;
    tn_error *error;
} lesson;

static tn_status teach(void *context, const tn_item *item, double progress) {
    (void)progress;
    const lesson *it = context;
    tn_parsed_record record = record_for(it->recipe, item, it->error);
    if (item->flags & TN_RECORD_PLAIN_TEXT)
        return tn_tokenizer_learn(it->recipe->tokenizer,
                                  &(tn_text){item->text.at, item->own, record.path, item->line, 0}, it->error);
    const tn_status status = tn_record_parse(&record, item->text) ?: tn_forms_teach(&record);
    tn_record_close(&record);
    return status;
}

tn_status tn_teach(const tn_recipe *recipe, tn_feed feed) {
    lesson it = {recipe, feed.error};
    feed.take = teach;
    feed.context = &it;
    return tn_feed_run(&feed);
}
