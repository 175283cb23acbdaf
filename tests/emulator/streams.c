// Streams and events. Work runs only when the host waits for it, in one of the two extreme orders that the events
// allow: other streams as early as they may, or as late.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/emulator/emulator.h"

// The moment when a stream has done so many items.
typedef struct point {
    cudaStream_t stream;
    int64_t items;
} point;

typedef struct item {
    struct item *next;
    point after; // on another stream, or all zero
    void (*run)(void *arguments);
    max_align_t arguments[];
} item;

struct CUgraph_st {
    size_t nodes;
};

struct CUstream_st {
    cudaGraph_t capturing; // or NULL
    item *first, *last;
    int64_t queued, done;
    int card;
    bool open, asked;
};

struct CUevent_st {
    point recorded;
    bool timed;
    double seconds;
};

enum { MOST_STREAMS = 64 };
static struct CUstream_st streams[MOST_STREAMS];
static int stream_count;

static item *append(cudaStream_t stream, size_t bytes) {
    REQUIRE(stream, "work went to the default stream, which does not order with the others");
    REQUIRE(stream->open, "work went to a destroyed stream");
    REQUIRE(!stream->capturing, "the emulator captures only cuBLASLt's products");
    item *added = zeroed(sizeof *added + bytes);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->queued++;
    return stream->last = added;
}

void enqueue(cudaStream_t stream, void (*run)(void *), const void *arguments, size_t bytes) {
    item *added = append(stream, bytes);
    added->run = run;
    memcpy(added->arguments, arguments, bytes);
}

static bool has_passed(point moment) { return !moment.stream || moment.stream->done >= moment.items; }

static void run_first(cudaStream_t stream) {
    item *first = stream->first;
    stream->first = first->next;
    if (first->run) first->run(first->arguments);
    stream->done++;
    free(first);
}

static void run_others_ahead(cudaStream_t stream) {
    for (cudaStream_t other = streams; other < streams + stream_count; other++)
        while (other != stream && other->first && has_passed(other->first->after)) run_first(other);
}

static void run_until(point moment) {
    while (!has_passed(moment)) {
        run_until(moment.stream->first->after);
        if (!card()->reverse) run_others_ahead(moment.stream);
        if (!has_passed(moment)) run_first(moment.stream);
    }
}

static void run_only_until(point moment) {
    while (!has_passed(moment)) {
        run_only_until(moment.stream->first->after);
        run_first(moment.stream);
    }
}

void catch_up(cudaStream_t stream) {
    REQUIRE(stream && stream->open, "work went to a stream that is not open");
    open_memory();
    run_only_until((point){stream, stream->queued});
    close_memory();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE(stream && stream->open, "the host waited for a stream that is not open");
    note("wait");
    open_memory();
    run_until((point){stream, stream->queued});
    close_memory();
    MAY_FAIL();
    return cudaSuccess;
}

// Work is not done when it is first asked about, and is the next time.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    stream->asked = stream->done < stream->queued && !stream->asked;
    return stream->asked ? cudaErrorNotReady : cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    MAY_FAIL();
    REQUIRE(flags == cudaStreamNonBlocking, "a blocking stream would wait for other libraries' work");
    REQUIRE(stream_count < MOST_STREAMS, "there are too many streams");
    *pStream = &streams[stream_count++];
    (*pStream)->open = true;
    (*pStream)->card = card_in_use();
    return cudaSuccess;
}

int card_of(cudaStream_t stream) { return stream ? stream->card : card_in_use(); }

bool is_card_open(int index) {
    for (int i = 0; i < stream_count; i++)
        if (streams[i].open && streams[i].card == index) return true;
    return false;
}

// What is queued still runs.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    REQUIRE(stream && stream->open, "what was destroyed is not an open stream");
    open_memory();
    run_until((point){stream, stream->queued});
    close_memory();
    stream->open = false;
    MAY_FAIL();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    MAY_FAIL();
    *event = zeroed(sizeof **event);
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    REQUIRE(!event->timed || has_passed(event->recorded), "a timer's event was destroyed before it was reached");
    free(event);
    MAY_FAIL();
    return cudaSuccess;
}

static double added_seconds;

void take_long(void) { added_seconds += 100; }

static void stamp(void *arguments) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (*(cudaEvent_t *)arguments)->seconds = added_seconds + (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    MAY_FAIL();
    enqueue(stream, event->timed ? stamp : NULL, &event, sizeof(cudaEvent_t));
    event->recorded = (point){stream, stream->queued};
    return cudaSuccess;
}

// It waits for the event's latest record, and for nothing if there is none.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    MAY_FAIL();
    REQUIRE(flags == 0, "cudaStreamWaitEvent was given flags");
    append(stream, 0)->after = event->recorded;
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    MAY_FAIL();
    REQUIRE(start->timed && end->timed && start->recorded.stream && end->recorded.stream, "an event has no time");
    REQUIRE(has_passed(start->recorded) && has_passed(end->recorded), "an event was read before it was reached");
    *ms = (float)((end->seconds - start->seconds) * 1e3);
    return cudaSuccess;
}

// Graphs are only counted, and never launched.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    MAY_FAIL();
    REQUIRE(!stream->capturing, "a stream is captured twice");
    REQUIRE(mode == cudaStreamCaptureModeRelaxed, "a capture would forbid calls that libraries and other threads make");
    stream->capturing = zeroed(sizeof *stream->capturing);
    return cudaSuccess;
}

bool capture(cudaStream_t stream, int nodes) {
    if (stream->capturing) stream->capturing->nodes += (size_t)nodes;
    return stream->capturing;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    REQUIRE(stream->capturing, "a capture that never began was ended");
    *pGraph = stream->capturing;
    stream->capturing = NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
    MAY_FAIL();
    REQUIRE(!nodes, "the emulator only counts a graph's nodes");
    *numNodes = graph->nodes;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    free(graph);
    MAY_FAIL();
    return cudaSuccess;
}
