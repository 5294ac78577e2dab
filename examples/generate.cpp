// Prefill, then decode, as an engine would write it: a head-major f16 cache, and one
// workspace that is allocated at start-up.
#include "toy_model.hpp"

using namespace fovea;

namespace {

class AttentionLayer {
 public:
  static constexpr int capacity = 512, max_chunk = 64;

  void forward(toy::Step& step, std::int64_t position) {
    toy::check(append(cache_, step.k.view(), step.v.view(), position));
    Options options;
    options.kv_len = position + step.q.view().extents()[1];
    options.mask = Mask::causal();
    toy::check(attention(step.q.view(), cache_, step.out.view(), options, executor_,
                         {workspace_.data(), workspace_.size()}));
  }

 private:
  static constexpr std::size_t size = std::size_t{toy::kv_heads} * capacity * toy::dim;

  std::vector<f16> k_ = std::vector<f16>(size);
  std::vector<f16> v_ = std::vector<f16>(size);
  KVCacheView<View<BHSD, f16>, View<BHSD, f16>> cache_{
      view<BHSD>(k_.data(), {1, toy::kv_heads, capacity, toy::dim}),
      view<BHSD>(v_.data(), {1, toy::kv_heads, capacity, toy::dim})};
#ifdef _OPENMP
  OpenMP executor_{2};
#else
  Serial executor_;
#endif
  std::vector<char> workspace_ = std::vector<char>(max_workspace_size(
      {toy::q_heads, toy::kv_heads, toy::dim, toy::dim, max_chunk, capacity}, executor_.workers()));
};

}  // namespace

int main() {
  constexpr int prompt = 150, total = 170;
  AttentionLayer layer;
  for (int position = 0; position < total;) {
    const int count =
        position < prompt ? std::min(AttentionLayer::max_chunk, prompt - position) : 1;
    toy::Step step(toy::count_from(position, count));
    layer.forward(step, position);
    position += count;
    toy::expect(step.out.token(count - 1), toy::count_from(0, position), 2e-3F);  // f16's rounding
  }
  std::printf("prefilled %d tokens and decoded %d on %s\n", prompt, total - prompt, isa_name());
}
