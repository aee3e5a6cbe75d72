// Preloaded, this gives Mesa's software Vulkan driver a clock of its own, as a real card has. The
// driver stamps with CLOCK_MONOTONIC; every other library goes on reading the true time.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SECOND_NS 1000000000LL

static int (*next_clock_gettime)(clockid_t, struct timespec *);
static int (*next_timedwait)(pthread_cond_t *, pthread_mutex_t *, const struct timespec *);
// The true time at which the driver's clock is exactly OFFSET_NS ahead.
static int64_t origin_ns;

__attribute__((constructor)) static void start(void) {
  const char *origin = getenv("SHIFTED_CLOCK_ORIGIN_NS");
  origin_ns = origin ? atoll(origin) : 0;
  next_timedwait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
  next_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

// dladdr takes microseconds, which would blur the stamps, so each call site is looked up once.
static bool is_driver(void *caller) {
  static uintptr_t known[1024];
  uintptr_t *first = &known[(uintptr_t)caller % 1016], *slot = first;
  for (; slot < first + 7; slot++) {
    uintptr_t entry = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (entry >> 1 == (uintptr_t)caller) return entry & 1;
    if (!entry) break;
  }
  Dl_info info;
  bool answer = dladdr(caller, &info) && strstr(info.dli_fname, "libvulkan_lvp");
  __atomic_store_n(slot, (uintptr_t)caller << 1 | answer, __ATOMIC_RELAXED);
  return answer;
}

static int64_t to_ns(const struct timespec *time) {
  return time->tv_sec * SECOND_NS + time->tv_nsec;
}

static struct timespec from_ns(int64_t ns) {
  return (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  // Another library's constructor may run before this one's.
  if (!next_clock_gettime) start();
  bool shifts = (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW) &&
                is_driver(__builtin_return_address(0));
  int result = next_clock_gettime(clock, time);
  if (shifts && result == 0) {
    int64_t ns = to_ns(time);
    *time = from_ns(ns + OFFSET_NS + (ns - origin_ns) * DRIFT_PPM / 1000000);
  }
  return result;
}

// The driver makes deadlines from its own clock, and the kernel would wait 12 s too long for them.
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                           const struct timespec *deadline) {
  if (!next_timedwait) start();
  // A later deadline is on the wall clock, or stands for no deadline.
  bool is_monotonic = deadline->tv_sec < 1000000000;
  if (!is_monotonic || !is_driver(__builtin_return_address(0)))
    return next_timedwait(condition, mutex, deadline);
  __int128 since_ns = to_ns(deadline) - OFFSET_NS - origin_ns;
  int64_t ns = origin_ns + since_ns * 1000000 / (1000000 + DRIFT_PPM);
  struct timespec unshifted = from_ns(ns > 0 ? ns : 0);
  return next_timedwait(condition, mutex, &unshifted);
}
