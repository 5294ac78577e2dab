// A stateful engine whose cache is reallocated as it grows. The pitch of transposed V is its
// capacity, so growing it is not one memcpy: append moves the old tokens to their new places.
#include <utility>

#include "toy_model.hpp"

using namespace fovea;

namespace {

class Cache {
 public:
  explicit Cache(int capacity)
      : capacity_(capacity),
        k_(static_cast<std::size_t>(toy::kv_heads * capacity * toy::dim)),
        v_(k_.size()) {}

  // The first `slots` slots.
  auto views(int slots) {
    const int head = capacity_ * toy::dim;
    return KVCacheView{
        view<BHSD>(k_.data(), {1, toy::kv_heads, slots, toy::dim}, {0, head, toy::dim, 1}),
        view<BHDS>(v_.data(), {1, toy::kv_heads, toy::dim, slots}, {0, head, capacity_, 1})};
  }

  void reserve(int used, int needed) {
    if (needed <= capacity_) return;
    Cache larger(2 * needed);
    toy::check(append(larger.views(used), views(used).k, views(used).v, 0));
    *this = std::move(larger);
  }

 private:
  int capacity_;
  std::vector<float> k_, v_;
};

}  // namespace

int main() {
  Cache cache(4);
  int length = 0;
  for (const int count : {3, 1, 1, 20, 1, 40, 1}) {
    cache.reserve(length, length + count);
    const toy::Tokens slots = toy::count_from(length, count);
    toy::Step step(slots);
    length += count;
    toy::check(
        append(cache.views(length), step.k.view(), step.v.view(), Destination::slots(slots)));
    Options options;
    options.kv_len = length;
    options.mask = Mask::causal();
    toy::check(attention(step.q.view(), cache.views(length), step.out.view(), options));
    toy::expect(step.out.token(count - 1), toy::count_from(0, length));
  }
  std::printf("grew a transposed cache to %d tokens\n", length);
}
