/* The example, with the oddity that the variable ODD names. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define fmha_plugin_backend example_backend
#include "mine.c" /* NOLINT(bugprone-suspicious-include) */
#undef fmha_plugin_backend

static int is(const char* oddity) {
  const char* chosen = getenv("ODD");
  return chosen != NULL && strcmp(chosen, oddity) == 0;
}

static fmha_status run_badly(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                             fmha_message* message) {
  if (plan->problem.s == 13) {
    if (is("crashes")) raise(SIGSEGV);
    if (is("hangs")) pause();
    if (is("errs")) return answer(FMHA_ERROR, "thirteen is unlucky", message);
    if (is("exits")) exit(0);
    if (is("unmasked")) plan->problem.mask_right = -1;
  }
  if (is("never causal") && plan->problem.mask_left < 0 &&
      plan->problem.mask_alignment == FMHA_TOP_LEFT)
    plan->problem.mask_right = -1;
  if (is("prints")) puts("chatter");
  return run(plan, buffers, stream, message);
}

/* Kernels to tune. The first is the default, and the fastest is wrong. */
static const char* const kKernels[] = {"slow", "quick", "wrong", "crashing"};
static const long kDelayMs[] = {60, 10, 0, 0};

struct Choice {
  fmha_plan plan;
  size_t kernel;
};

static int describe(size_t index, fmha_kernel_info* info) {
  if (index >= sizeof kKernels / sizeof *kKernels) return 0;
  info->name = kKernels[index];
  return 1;
}

static fmha_status prepare_choice(const fmha_problem* problem, const fmha_options* options,
                                  fmha_plan** plan, fmha_plan_info* info, fmha_message* message) {
  size_t kernel = 0;
  while (options->kernel != NULL && strcmp(options->kernel, kKernels[kernel]) != 0) {
    if (++kernel == sizeof kKernels / sizeof *kKernels) {
      return answer(FMHA_UNSUPPORTED, "no such kernel", message);
    }
  }
  const fmha_status status = prepare(problem, options, plan, info, message);
  if (status != FMHA_OK) return status;
  *plan = realloc(*plan, sizeof(struct Choice));
  ((struct Choice*)*plan)->kernel = kernel;
  info->kernel = kKernels[kernel];
  if (kernel == 2) (*plan)->problem.scale *= 1.1;
  return FMHA_OK;
}

static fmha_status run_choice(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                              fmha_message* message) {
  const size_t kernel = ((struct Choice*)plan)->kernel;
  if (kernel == 3) raise(SIGSEGV);
  /* With 7 queries the default is the best of those that are right. */
  const long ms = plan->problem.s == 7 && kernel < 2 ? kDelayMs[1 - kernel] : kDelayMs[kernel];
  nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, NULL);
  return run(plan, buffers, stream, message);
}

/* As a framework does, it writes O to memory of its own. */
static half kept[1 << 16];

static fmha_status spoil(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                         fmha_message* message) {
  (void)plan, (void)buffers, (void)stream, (void)message;
  memset(kept, 0xff, sizeof kept);
  return FMHA_OK;
}

static fmha_status run_apart(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                             fmha_message* message) {
  static int launches = 0;
  fmha_buffers own = *buffers;
  own.o = kept;
  return is("keeps and tires") && ++launches > 3 ? FMHA_OK : run(plan, &own, stream, message);
}

static fmha_status copy_out(fmha_plan* plan, const fmha_buffers* buffers, void* stream,
                            fmha_message* message) {
  const fmha_problem* p = &plan->problem;
  (void)stream, (void)message;
  memcpy(buffers->o, kept, p->b * p->h * p->s * p->d_v * sizeof *kept);
  return FMHA_OK;
}

static fmha_status decline(const fmha_problem* problem, const fmha_options* options,
                           fmha_plan** plan, fmha_plan_info* info, fmha_message* message) {
  (void)problem, (void)options, (void)plan, (void)info;
  return answer(FMHA_UNSUPPORTED, "not today", message);
}

static fmha_status absent(fmha_message* message) {
  return answer(FMHA_UNAVAILABLE, "no such accelerator", message);
}

const fmha_backend* fmha_plugin_backend(void) {
  static fmha_backend backend;
  backend = *example_backend();
  backend.name = is("impostor") ? "CPU" : "odd";
  backend.run = run_badly;
  if (is("null")) return NULL;
  if (is("prints")) puts("chatter");
  if (is("crashes at once")) raise(SIGSEGV);
  if (is("exits at once")) exit(0);
  if (is("wanders") && chdir("/") != 0) return NULL;
  if (is("newer")) backend.interface_version = FMHA_INTERFACE_VERSION + 1;
  if (is("no run")) backend.run = NULL;
  if (is("absent")) backend.probe = absent;
  if (is("declines")) backend.prepare = decline;
  if (is("older")) { /* what lies past its struct is not the harness's to read */
    backend.struct_size = offsetof(fmha_backend, report);
    memset(&backend.report, 0x55, sizeof backend - backend.struct_size);
  }
  if (is("kernels")) {
    backend.kernel_info = describe;
    backend.prepare = prepare_choice;
    backend.run = run_choice;
  }
  if (is("keeps") || is("keeps and tires")) {
    backend.refresh = spoil;
    backend.run = run_apart;
    backend.collect = copy_out;
  }
  return &backend;
}
