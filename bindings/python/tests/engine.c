/* Stands in for the library of `tenzr run`, and for an engine that submits under its own lock. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

typedef struct {
    uint64_t trace_id[2], span_id;
    uint8_t flags, times_itself;
} Answer;

void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);
void *PyLong_FromUnsignedLongLong(unsigned long long);

static Answer (*ask)(void);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int is_locked, is_wanted;

void tenzr_ask_when_submitting(Answer (*callback)(void)) { ask = callback; }

uint64_t submit(void) { return ask ? ask().span_id : 0; }

void submit_for_ever(void) {
    for (;;) submit();
}

static void *extension_submit(void *self, void *unused) {
    void *thread = PyEval_SaveThread();
    pthread_mutex_lock(&lock);
    is_locked = 1;
    while (self && !is_wanted) usleep(1000);
    uint64_t span_id = submit();
    pthread_mutex_unlock(&lock);
    PyEval_RestoreThread(thread);
    return PyLong_FromUnsignedLongLong(span_id);
}

/* Waits for the engine's lock while it holds the GIL. */
static void *extension_write(void *self, void *unused) {
    void *thread = PyEval_SaveThread();
    while (!is_locked) usleep(1000);
    PyEval_RestoreThread(thread);
    is_wanted = 1;
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return PyLong_FromUnsignedLongLong(0);
}

/* Each is a PyMethodDef with METH_NOARGS. A submit that is bound to an object waits for a write. */
struct {
    const char *name;
    void *(*function)(void *, void *);
    int flags;
    const char *doc;
} submit_method = {"submit", extension_submit, 4, 0}, write_method = {"write", extension_write, 4, 0};
