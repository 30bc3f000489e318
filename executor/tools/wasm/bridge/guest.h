/* Between fallow-wasm and the bridge, which it compiles with the site's MPI. */
#ifndef FALLOW_MPI_GUEST_H
#define FALLOW_MPI_GUEST_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stdint.h>

/* The running module. The bridge exports one, as `fallow_guest`, for fallow-wasm to fill. */
typedef struct mpi_guest {
  uint8_t* const* memory;
  const uint64_t* const* memory_size;
  /* Each of these three ends the job if the module traps, which the first makes it do. */
  void (*refuse)(const char* why);
  void (*call_back)(uint32_t function, const uint32_t arguments[4]);
  uint32_t (*reallocate)(uint32_t old, uint64_t size);
  void (*after_init)(int ranks);
} mpi_guest;

/* NOLINTEND(modernize-*) */
#endif
