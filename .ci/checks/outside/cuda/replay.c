/* Replays the work in a file at its true pace. Each line has its device, its start and
 * its end from the first start, whether it is a kernel, and its name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

int cuInit(unsigned);
uint64_t mock_now(void);
void mock_replay(const Work *);

int main(int count, char **arguments) {
  cuInit(0);
  FILE *file = fopen(arguments[1], "r");
  uint64_t origin = mock_now(), last_end = 0;
  Work work = {.stream = 7, .copy_kind = 1};
  int is_kernel;
  char *name;
  while (fscanf(file, "%u %lu %lu %d %m[^\n]", &work.device, &work.start, &work.end, &is_kernel, &name) == 5) {
    work.kind = is_kernel ? KERNEL : MEMCPY, work.name = name, work.start += origin, work.end += origin;
    while (mock_now() + 1000000 < work.start) usleep(500);
    mock_replay(&work);
    if (last_end < work.end) last_end = work.end;
  }
  while (mock_now() < last_end + 1000000) usleep(500);
}
