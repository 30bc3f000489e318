#include "executor/tools/specialize/glue.hpp"

#include <array>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

constexpr const char* kGlueOpening = R"(
#include "module.h"
#include "compiled.h"

uint8_t* fallow_memory;
static wasm_state* state;
static w2c_m instance;

static void note_refusal(void) { state->was_refused_memory = 1; }
static void pass_on_trap(wasm_rt_trap_t trap) {
  switch (trap) {
    case WASM_RT_TRAP_OOB: state->trap(WASM_OUT_OF_BOUNDS);
    case WASM_RT_TRAP_EXHAUSTION: state->trap(WASM_STACK_OVERFLOW);
    case WASM_RT_TRAP_UNREACHABLE: state->trap(WASM_UNREACHABLE);
    case WASM_RT_TRAP_DIV_BY_ZERO: state->trap(WASM_DIVISION_BY_ZERO);
    case WASM_RT_TRAP_INT_OVERFLOW: state->trap(WASM_INTEGER_OVERFLOW);
    case WASM_RT_TRAP_INVALID_CONVERSION: state->trap(WASM_BAD_CONVERSION);
    case WASM_RT_TRAP_CALL_INDIRECT: state->trap(WASM_BAD_INDIRECT_CALL);
    default: state->trap(WASM_OTHER_FAULT);
  }
}
#define WASM_RT_GROW_FAILED_HANDLER note_refusal
#define WASM_RT_TRAP_HANDLER pass_on_trap
#include "wasm-rt-impl.c"
#include "wasm-rt-mem-impl.c"

static inline const wasm_link* enter(uint32_t import) {
  if ((uintptr_t)__builtin_frame_address(0) < state->stack_floor) state->trap(WASM_STACK_OVERFLOW);
  state->last_import = import;
  return &state->imports[import];
}
)";

constexpr const char* kGlueClosing = R"(
static void instantiate(wasm_state* new_state) {
  state = new_state;
  state->memory = NULL;
  wasm2c_m_instantiate(INSTANCE_AND_HOST);
  wasm_rt_memory_t* memory = w2c_m_memory(&instance);
  if (memory->max_pages > state->most_pages) memory->max_pages = state->most_pages;
  state->context = &instance;
  state->memory = fallow_memory = memory->data;
  state->memory_size = &memory->size;
  state->stack_pointer = STACK_POINTER;
}

static void dispose(void) {
  if (w2c_m_memory(&instance)->data != NULL) wasm2c_m_free(&instance);
  memset(&instance, 0, sizeof instance);
}

static void call_back(uint32_t function, const uint32_t arguments[4]) {
  const wasm_rt_funcref_table_t* table = TABLE;
  const wasm_rt_func_type_t type =
      wasm2c_m_get_func_type(4, 0, WASM_RT_I32, WASM_RT_I32, WASM_RT_I32, WASM_RT_I32);
  const wasm_rt_funcref_t* entry = table && function < table->size ? &table->data[function] : NULL;
  if (!type || !entry || !entry->func || memcmp(type, entry->func_type, 32) != 0)
    state->trap(WASM_BAD_INDIRECT_CALL);
  ((void (*)(void*, u32, u32, u32, u32))entry->func)(entry->module_instance, arguments[0], arguments[1],
                                                     arguments[2], arguments[3]);
}

__attribute__((visibility("default")))
const wasm_compiled fallow_compiled = {instantiate, dispose, call_back, exports};
)";

std::string c_type_of(std::string_view letter) {
  if (letter.empty()) return "void";
  constexpr std::string_view kLetters = "iIfF";
  if (letter.size() > 1 || kLetters.find(letter) == std::string_view::npos)
    fail(ErrorCode::bad_code, "it has an import that takes or gives more than numbers");
  return std::array{"u32", "u64", "f32", "f64"}[kLetters.find(letter)];
}

std::string stub_for(std::size_t import, const wasm::Signature& signature) {
  const std::vector<std::string> sides = split(signature, ':');
  std::string parameters;
  std::string arguments;
  for (std::size_t i = 0; i < sides[0].size(); ++i) {
    parameters += fmt::format(", {} a{}", c_type_of(sides[0].substr(i, 1)), i);
    arguments += fmt::format(", a{}", i);
  }
  return fmt::format(
      "{0} w2c_host_i{1}(struct w2c_host* host{2}) {{\n"
      "  const wasm_link* link = enter({1});\n"
      "  {4}(({0} (*)(void*{2}))link->address)(link->context{3});\n}}\n",
      c_type_of(sides[1]), import, parameters, arguments, sides[1].empty() ? "" : "return ");
}

}  // namespace

std::string glue_for(const wasm::ModuleInfo& module_info) {
  std::string glue = kGlueOpening;
  for (std::size_t i = 0; i < module_info.imports.size(); ++i)
    glue += stub_for(i, module_info.types[module_info.imports[i].type]);
  glue += "static const wasm_entry exports[] = {\n";
  for (std::size_t i = 0; i < module_info.exports.size(); ++i)
    glue +=
        module_info.exports[i].type ? fmt::format("  (wasm_entry)w2c_m_e{},\n", i) : "  NULL,\n";
  return glue + fmt::format(
                    "}};\n#define INSTANCE_AND_HOST &instance{}\n#define STACK_POINTER {}\n#define "
                    "TABLE {}\n{}",
                    module_info.imports.empty() ? "" : ", NULL",
                    module_info.has_stack_pointer ? "w2c_m_stack(&instance)" : "NULL",
                    module_info.has_function_table ? "w2c_m_table(&instance)" : "NULL",
                    kGlueClosing);
}

}  // namespace fallow::executor
