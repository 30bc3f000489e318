/* Between Fallow and a module that it has compiled. Both sides are of one release. */
#ifndef FALLOW_WASM_COMPILED_H
#define FALLOW_WASM_COMPILED_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stdint.h>

/* Any function. Its first parameter is a context, and the rest are those of its Wasm signature. */
typedef void (*wasm_entry)(void);

typedef struct wasm_link {
  wasm_entry address;
  void* context;
} wasm_link;

typedef enum wasm_fault {
  WASM_OUT_OF_BOUNDS,
  WASM_STACK_OVERFLOW,
  WASM_UNREACHABLE,
  WASM_DIVISION_BY_ZERO,
  WASM_INTEGER_OVERFLOW,
  WASM_BAD_CONVERSION,
  WASM_BAD_INDIRECT_CALL,
  WASM_OTHER_FAULT
} wasm_fault;

typedef struct wasm_state {
  /* Set by the host. */
  const wasm_link* imports;
  void (*trap)(wasm_fault fault); /* It does not return. */
  uintptr_t stack_floor;          /* Below it, an import may not have the stack that it needs. */
  uint64_t most_pages;

  /* Set by the module. */
  void* context; /* That of its exports. */
  uint8_t* memory;
  const uint64_t* memory_size;
  const uint32_t* stack_pointer;
  uint32_t last_import;
  uint32_t was_refused_memory;
} wasm_state;

/* What the library exports, as `fallow_compiled`. It has one instance at a time. */
typedef struct wasm_compiled {
  void (*instantiate)(wasm_state* state);
  void (*dispose)(void);
  /* Calls a pointer to a function that takes four i32s and gives nothing. */
  void (*call_back)(uint32_t function, const uint32_t arguments[4]);
  const wasm_entry* exports;
} wasm_compiled;

/* NOLINTEND(modernize-*) */
#endif
