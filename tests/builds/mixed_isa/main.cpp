// Calls the files that this CPU can run, and prints the ISA that each used.
#include <cstdio>

const char* call_baseline();
const char* call_avx2();
const char* call_dispatch();

int main() {
  const char* used[] = {call_baseline(), __builtin_cpu_supports("avx2") ? call_avx2() : "-",
                        call_dispatch()};
  for (const char* isa : used) std::printf("%s ", isa != nullptr ? isa : "wrong");
  std::printf("\n");
}
