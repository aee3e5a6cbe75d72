/* Stands in front of the BLAS that PyTorch calls, so that each product of doubles launches a kernel on the mock.
 * That happens inside the operator, with no GIL, as on a card. The kernel takes a microsecond for each row. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

int cuInit(unsigned), cuCtxSynchronize(void);
int cuLaunchKernel(const char *, int, int, int, int, int, int, int, void *, uint64_t **, void *);

#define ARGUMENTS void *a, void *b, int *rows, void *d, void *e, void *f, void *g, void *h, void *i, void *j, void *k, void *l, void *m

void dgemm_(ARGUMENTS) {
  uint64_t ns = *rows * 1000ull, *parameters = &ns;
  cuInit(0);
  cuLaunchKernel("gemm", 1, 1, 1, 1, 1, 1, 0, NULL, &parameters, NULL);
  void (*real)(ARGUMENTS) = dlsym(dlopen("libtorch_cpu.so", RTLD_NOLOAD | RTLD_LAZY), "dgemm_");
  real(a, b, rows, d, e, f, g, h, i, j, k, l, m);
  cuCtxSynchronize();
}
