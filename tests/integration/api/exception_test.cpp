#include <any>
#include <filesystem>
#include <future>
#include <regex>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

/// `action` must throw what a handler for each of these catches, with the whole message.
template <class... Handlers>
void expect_caught_as(const auto& action) {
  const auto what_as = [&]<class Handler>(std::type_identity<Handler>) -> std::string {
    try {
      action();
    } catch (const Handler& error) {
      return error.what();
    }
    return "nothing was thrown";
  };
  const std::string message = what_as(std::type_identity<Error>());
  EXPECT_THAT(message, HasSubstr(" on "));
  for (const std::string& other : {what_as(std::type_identity<std::exception>()),
                                   what_as(std::type_identity<std::runtime_error>()),
                                   what_as(std::type_identity<Handlers>())...})
    EXPECT_EQ(other, message);
}

template <class Thrown, class... Bases>
void expect_type_kept(const Lease& lease) {
  expect_caught_as<Thrown, Bases...>([&] {
    lease.call([] {
      if constexpr (std::default_initializable<Thrown>) {
        throw Thrown();
      } else {
        throw Thrown("why");
      }
    });
  });
}

template <class Handler>
Handler caught_from(const Lease& lease, const auto& task) {
  try {
    lease.call(task);
  } catch (const Handler& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

TEST(Exceptions, AStandardOneKeepsItsTypeAndIsAnErrorToo) {
  const Lease lease = Client().lease({});
  expect_type_kept<std::invalid_argument, std::logic_error>(lease);
  expect_type_kept<std::overflow_error>(lease);
  expect_type_kept<std::runtime_error>(lease);
  expect_type_kept<std::ios_base::failure, std::system_error>(lease);
  expect_type_kept<std::bad_array_new_length, std::bad_alloc>(lease);
  expect_type_kept<std::bad_any_cast, std::bad_cast>(lease);
  expect_type_kept<std::bad_optional_access>(lease);

  struct Singular : std::domain_error {
    using domain_error::domain_error;
  };
  const auto singular = [] { throw Singular("no inverse"); };
  EXPECT_THROW(lease.call(singular), std::domain_error);
  EXPECT_FAILS(lease.call(singular), function_threw, "Singular: no inverse");
  EXPECT_FAILS(lease.call([] { throw std::bad_alloc(); }), out_of_memory, "Lease more");
  EXPECT_FAILS(lease.call([] { throw std::bad_array_new_length(); }), out_of_memory,
               "threw std::bad_array");
  try {
    lease.call(singular);
  } catch (const std::out_of_range&) {
    ADD_FAILURE() << "another type has caught it";
  } catch (const std::exception& error) {
    EXPECT_NE(dynamic_cast<const Error*>(&error), nullptr);
    EXPECT_NE(dynamic_cast<const std::domain_error*>(&error), nullptr);
  }
}

TEST(Exceptions, OneWithACodeKeepsIt) {
  const Lease lease = Client().lease({});
  const auto measure = [] { return std::filesystem::file_size("/no/such/file"); };
  EXPECT_EQ(caught_from<std::filesystem::filesystem_error>(lease, measure).code(),
            std::errc::no_such_file_or_directory);
  const auto ask = [] { throw std::future_error(std::future_errc::no_state); };
  EXPECT_EQ(caught_from<std::future_error>(lease, ask).code(), std::future_errc::no_state);
  const auto match = [] { throw std::regex_error(std::regex_constants::error_paren); };
  EXPECT_EQ(caught_from<std::regex_error>(lease, match).code(), std::regex_constants::error_paren);
}

TEST(Exceptions, TheTypeComesThroughEveryKindOfCall) {
  const Lease lease = Client().lease({.workers = 2});
  const auto pick = [](int index) { return index == 700 ? std::vector<int>().at(1) : index; };
  expect_caught_as<std::out_of_range>([&] { lease.submit(pick, 700).get(); });
  EXPECT_THROW(lease.call_group(pick, 700), std::out_of_range);
  expect_caught_as<std::out_of_range>([&] {
    for (const auto& outcome : lease.map(std::views::iota(0, 999), pick)) outcome.get();
  });
  EXPECT_THROW((void)lease.parallel_for(0, 999, pick, 0, std::plus()), std::out_of_range);
}

}  // namespace
}  // namespace fallow::test
