#include <fallow/client.hpp>
#include <iostream>

int main() {
  const fallow::Client client;
  const fallow::Lease lease = client.lease({.code = "text.so"});
  const fallow::Function reverse = lease.function("reverse");
  std::cout << reverse("seroc eldi").text() << '\n';
}
