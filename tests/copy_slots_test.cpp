// copy_slots against a copy of the whole cache.
#include <numeric>

#include "support/recurrent.hpp"

namespace support {
namespace {

using Code = fovea::StatusCode;
using Slots = std::vector<int64_t>;

// Stretches that shift either way, swaps, repeated sources and skips.
std::pair<Slots, Slots> random_moves(Draw& draw, int64_t slots) {
  Slots sources, targets;
  const int64_t shift = draw.below(slots), kind = draw.below(3);
  for (int64_t slot = 0; slot < slots; ++slot) {
    if (draw.below(6) == 0) continue;
    const auto kept = static_cast<int64_t>(targets.size());
    targets.push_back(draw.below(12) == 0 ? -1 : kind == 0 ? kept : slot);
    sources.push_back(kind == 0 ? slot : kind == 1 ? (slot + shift) % slots : draw.below(slots));
  }
  return {sources, targets};
}

TEST(CopySlots, IsAsIfAllWereReadFirstInEveryFormatAndLayout) {
  for (unsigned seed = 0; seed < sweep_size(300) && !HasFailure(); ++seed) {
    Draw draw(seed);
    const auto formats = fovea::cache_formats();
    const int64_t pages = 1 + draw.below(3), size = 1 + draw.below(20), heads = 1 + draw.below(3);
    Buffer tensors[2];
    for (Buffer& tensor : tensors) {
      const fovea::FormatInfo info =
          formats.begin()[draw.below(static_cast<int64_t>(formats.size()))];
      Format format = draw.format();
      format.dtype = info.dtype, format.zero_points = draw.below(2) == 0;
      if (info.block_values > 1 && format.layout == Layout::BHDS) format.layout = Layout::BSHD;
      tensor = draw.buffer(format, {pages, heads, size, info.block_values * (1 + draw.below(3))});
    }
    const Buffer before[] = {tensors[0], tensors[1]};
    const auto [sources, targets] = random_moves(draw, pages * size);
    ASSERT_STREQ(fovea::copy_slots(fovea::KVCacheView{tensors[0].scaled(), tensors[1].scaled()},
                                   sources, targets)
                     .message(),
                 "ok")
        << seed;
    Slots origin(static_cast<std::size_t>(pages * size));
    std::iota(origin.begin(), origin.end(), 0);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] >= 0) origin.begin()[targets[i]] = sources[i];
    }
    for_each_place(tensors[0].extents(), [&](const Place& at) {
      const int64_t from = origin.begin()[at.batch * size + at.token];
      for (int i = 0; i < 2; ++i)
        ASSERT_EQ(tensors[i].get(at), before[i].get({from / size, at.head, from % size})) << seed;
    });
  }
}

template <class Cache>
fovea::Status copy(const Cache& cache, const Slots& sources, const Slots& targets) {
  return fovea::copy_slots(cache, sources, targets);
}

TEST(CopySlots, MovesALatentCacheOnce) {
  float values[] = {1, 2, 3, 4, 5, 6};
  const auto k = fovea::view<fovea::BSHD>(values, {1, 3, 1, 2});
  const fovea::KVCacheView cache{k, fovea::view<fovea::BSHD>(values, {1, 3, 1, 1}, k.strides())};
  ASSERT_TRUE(copy(cache, {1, 2}, {0, 1}).ok());
  EXPECT_EQ(Values(values, values + 6), (Values{3, 4, 5, 6, 5, 6}));
}

TEST(CopySlots, MovesScalesThatKAndVShareOnce) {
  fovea::fp8_e4m3 k[4]{}, v[4]{};
  float by_slot[] = {1, 2};
  const auto scales = fovea::view<fovea::BHSD>(by_slot, {1, 1, 2, 1});
  const fovea::KVCacheView cache{
      fovea::ScaledView{fovea::view<fovea::BHSD>(k, {1, 2, 2, 1}), scales},
      fovea::ScaledView{fovea::view<fovea::BHSD>(v, {1, 2, 2, 1}), scales}};
  ASSERT_STREQ(copy(cache, {0, 1}, {1, 0}).message(), "ok");
  EXPECT_EQ(Values(by_slot, by_slot + 2), (Values{2, 1}));
}

TEST(CopySlots, RefusesWhatWouldLoseDataAndWritesNothing) {
  fovea::fp8_e4m3 codes[4];
  for (int i = 0; i < 4; ++i) codes[i] = fovea::fp8_e4m3(static_cast<float>(i));
  float by_page[] = {1, 2};
  const auto bare = fovea::view<fovea::BSHD>(codes, {2, 2, 1, 1});
  const fovea::ScaledView scaled{bare, fovea::view<fovea::BSHD>(by_page, {2, 1, 1, 1})};
  EXPECT_EQ(copy(bare, {1, 2}, {0, 0}).code(), Code::bad_index);
  EXPECT_EQ(copy(bare, {1, 4}, {0, 1}).code(), Code::bad_index);
  EXPECT_EQ(copy(bare, {1, 2}, {0, -2}).code(), Code::bad_index);
  EXPECT_EQ(copy(bare, Slots{1}, {0, 1}).code(), Code::bad_shape);
  EXPECT_EQ(fovea::copy_slots(bare, {}, {}).code(), Code::null_pointer);
  EXPECT_EQ(copy(fovea::View<fovea::BSHD, const fovea::fp8_e4m3>(bare), Slots{1}, Slots{0}).code(),
            Code::read_only);
  EXPECT_EQ(copy(scaled, {1, 2}, {0, 1}).code(), Code::unsupported);
  EXPECT_EQ(static_cast<float>(codes[0]), 0);
  ASSERT_TRUE(copy(scaled, Slots{1}, Slots{0}).ok());
  EXPECT_EQ(static_cast<float>(codes[0]), 1);
}

}  // namespace
}  // namespace support
