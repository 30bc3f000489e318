// Linked into every C++ module, in place of libc++'s reading of floating-point numbers from
// streams. That takes the "n" of "1.5nm" for part of the number and then fails, where libstdc++
// reads 1.5.
#include <cmath>
#include <cstdlib>
#include <limits>
#include <locale>
#include <string>

namespace {

using Input = std::istreambuf_iterator<char>;

std::string take_number(Input& in, Input end, const std::numpunct<char>& marks) {
  std::string text;
  const auto take = [&](std::string_view letters) {
    const bool is_one = in != end && letters.find(*in) != std::string_view::npos;
    if (is_one) text += *in++;
    return is_one;
  };
  const auto take_digits = [&] {
    while (take("0123456789")) {
    }
  };
  take("+-");
  take_digits();
  for (; !marks.grouping().empty() && in != end && *in == marks.thousands_sep(); take_digits())
    ++in;
  if (take(std::string(1, marks.decimal_point()))) text.back() = '.';
  take_digits();
  if (text.find_first_of("0123456789") != std::string::npos && take("eE")) {
    take("+-");
    take_digits();
  }
  return text;
}

template <class Real>
Input read_number(Input in, Input end, std::ios_base& stream, std::ios_base::iostate& state,
                  Real& value, Real (*convert)(const char*, char**)) {
  const std::string text =
      take_number(in, end, std::use_facet<std::numpunct<char>>(stream.getloc()));
  char* rest = nullptr;
  value = convert(text.c_str(), &rest);
  if (text.empty() || *rest != '\0' || std::isinf(value)) {
    value = std::isinf(value) ? std::copysign(std::numeric_limits<Real>::max(), value) : 0;
    state = std::ios_base::failbit;
  }
  if (in == end) state |= std::ios_base::eofbit;
  return in;
}

}  // namespace

// std::num_get<char>::do_get for each type. The library's own are weak symbols.
#define FALLOW_DO_GET(Real, code, convert)                                                        \
  Input fallow_get_##code(const void*, Input, Input, std::ios_base&, std::ios_base::iostate&,   \
                          Real&) asm("_ZNKSt3" _LIBCPP_TOSTRING(_LIBCPP_ABI_NAMESPACE)          \
      "7num_getIcNS_19istreambuf_iteratorIcNS_11char_traitsIcEEEEE6do_getES4_S4_RNS_8ios_baseERjR" #code); \
  Input fallow_get_##code(const void*, Input in, Input end, std::ios_base& stream,                \
                          std::ios_base::iostate& state, Real& value) {                           \
    return read_number(in, end, stream, state, value, convert);                                   \
  }

FALLOW_DO_GET(float, f, std::strtof)
FALLOW_DO_GET(double, d, std::strtod)
FALLOW_DO_GET(long double, e, std::strtold)
