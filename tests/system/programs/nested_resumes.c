/* A loop that saves, and calls a solver that saves a state of the same size. Its first try dies in
 * the second round. The file `steps` gets a byte for each step of the solver. */
#include <fallow/function.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#ifdef INLINE
#define SOLVER __attribute__((always_inline)) inline
#else
#define SOLVER __attribute__((noinline))
#endif

typedef struct {
  int step;
  int sum;
} State;

static SOLVER int solve(fallow_call* call, int round) {
  const State* saved = fallow_restore(call, NULL);
  State state = saved ? *saved : (State){0, round};
  while (state.step < 4) {
    if (round == 1 && state.step == 2 && mkdir("died", S_IRWXU) == 0) (void)raise(SIGKILL);
    FILE* steps = fopen("steps", "a");
    if (!steps || fputc('x', steps) == EOF || fclose(steps) != 0) return -1;
    state.sum += state.step++;
    fallow_checkpoint(call, &state, sizeof state);
  }
  return state.sum;
}

FALLOW_FUNCTION(rounds) {
  const State* saved = fallow_restore(call, NULL);
  State state = saved ? *saved : (State){0, 0};
  while (state.step < 3) {
    state.sum = 2 * state.sum + solve(call, state.step);
    ++state.step;
    fallow_checkpoint(call, &state, sizeof state);
  }
  *(int*)fallow_reply(call, sizeof(int)) = state.sum;
  return 0;
}
