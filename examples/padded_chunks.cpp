// A static-shape engine: every prefill call has exactly 16 tokens, and the last is padded.
// Padding gets the slot Destination::skip, so it never reaches the cache, transposed V included.
#include "toy_model.hpp"

using namespace fovea;

int main() {
  constexpr int chunk = 16, prompt = 41, capacity = 64, pad_token = 999;
  constexpr float untouched = -7;
  std::vector<float> k(std::size_t{toy::kv_heads} * capacity * toy::dim, untouched);
  std::vector<float> v = k;
  const KVCacheView cache{view<BSHD>(k.data(), {1, capacity, toy::kv_heads, toy::dim}),
                          view<BHDS>(v.data(), {1, toy::kv_heads, toy::dim, capacity})};

  for (int position = 0; position < prompt; position += chunk) {
    const int real = std::min(chunk, prompt - position);
    toy::Tokens tokens = toy::count_from(position, real);
    std::vector<std::int64_t> slots(tokens.begin(), tokens.end());
    tokens.resize(chunk, pad_token);
    slots.resize(chunk, Destination::skip);

    toy::Step step(tokens);
    toy::check(append(cache, step.k.view(), step.v.view(), Destination::slots(slots)));
    Options options;
    options.kv_len = position + real;
    options.q_pos = position;  // the default would count the padding as real
    options.mask = Mask::causal();
    toy::check(attention(step.q.view(), cache, step.out.view(), options));
    for (int i = 0; i < real; ++i)
      toy::expect(step.out.token(i), toy::count_from(0, position + i + 1));
  }

  for (std::size_t i = 0; i < v.size(); ++i) {
    if ((v[i] == untouched) != (i % capacity >= prompt)) return 1;
  }
  std::printf("wrote %d tokens in padded chunks of %d, and nothing else\n", prompt, chunk);
}
