// The indexer as workers run it, in rounds. A round has a block of a few queries for each worker.
// All score them, a stretch of keys at a time, and then each ranks whole queries.
#pragma once

#include "fovea/decode/kernel.hpp"
#include "fovea/flash/kernel.hpp"
#include "fovea/indexer/scores.hpp"
#include "fovea/indexer/top_k.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
class Indexer {
 public:
  static Index worker_bytes(const IndexerProblem& p) { return bytes_for<Buffers>(p.shape); }

  // K is an element type, or void for any.
  template <class K>
  static void run(const IndexerProblem& p, const Crew& crew) {
    Indexer(p, crew, score_rows<K>).run_rounds();
  }

 private:
  using Decode = Kernel<Isa, kernel::Decode>;
  using Flash = Kernel<Isa, kernel::Flash>;
  using ScoreRows = void (*)(const Problem&, Task, const HeadTarget*, Arena);

  // A few rows would leave most of Flash's lanes empty.
  template <class K>
  static void score_rows(const Problem& p, Task task, const HeadTarget* targets, Arena arena) {
    const Sequence& s = task.sequence;
    if (s.q_len * p.group <= 8) {
      task.splits.tile_keys = max_tile_keys;
      DecodeTiles<Isa> products(p, task, Decode::template qk<K>(p, s), {}, arena);
      return score_keys(p, task, products, targets);
    }
    task.splits.tile_keys = FlashTiles<Isa>::tile_keys;
    FlashTiles<Isa> products(p, task, Flash::template qk<K>(p, s), {}, arena);
    score_keys(p, task, products, targets);
  }

  struct Block {
    Index sequence, head;
    Range tokens;
  };

  // One worker's part of the workspace. Its block and scores are for all to use.
  struct Buffers {
    Arena arena;
    const Shape& shape;

    Index rows = Flash::most_rows(shape);
    // Enough to repay converting a tile of keys, but each has a row of scores.
    Index tokens = clamp(rows / max(shape.q_heads / shape.kv_heads, 1), 1, 48);
    Index pitch = skewed(shape.max_kv_len + Isa::Tuning::flash_tile_keys);
    Block* block = arena.take<Block>(1);
    float* scores = arena.take<float>(tokens * pitch);
    std::uint32_t* positions = arena.take<std::uint32_t>(pitch);
    float* ranks = arena.take<float>(pitch);
    HeadTarget* targets = arena.take<HeadTarget>(rows);
    char* products =
        arena.take<char>(max(Flash::scratch_bytes(shape), Decode::scratch_bytes(shape)));
  };

  Indexer(const IndexerProblem& p, const Crew& crew, ScoreRows scorer)
      : p_(p), crew_(crew), score_rows_(scorer) {}

  Buffers buffers(Index worker) const { return {Arena(crew_.scratch(worker)), p_.shape}; }

  void run_rounds() {
    if (is_empty(p_.chosen) && is_empty(p_.scores)) return;
    for (Index index = 0; index < p_.sequences; ++index) {
      const Sequence s = sequence_of(p_, index);
      for (Index head = 0; head < p_.shape.kv_heads; ++head) {
        for (Index token = 0; token < s.q_len; token += tokens_) {
          const Range tokens{token, min(token + tokens_, s.q_len)};
          *buffers(blocks_).block = {index, head, tokens};
          keys_ = max(keys_, visible_keys(p_, s, tokens).window.end);
          if (++blocks_ == crew_.workers) run_round();
        }
      }
    }
    if (blocks_ > 0) run_round();
  }

  void run_round() {
    // Several stretches for each worker, each long enough to repay loading the queries.
    const Index fair = keys_ * blocks_ / (8 * Index{crew_.workers});
    stretch_ = round_up(max(fair, 1), max_tile_keys);
    crew_.share_out(blocks_ * ceil_div(keys_, stretch_),
                    [&](Index item, int worker) { score(item, buffers(worker)); });
    crew_.share_out(blocks_ * tokens_,
                    [&](Index item, int worker) { rank(item, buffers(worker)); });
    blocks_ = keys_ = 0;
  }

  void score(Index item, const Buffers& own) const {
    const Buffers shared = buffers(item % blocks_);
    const auto [sequence, head, tokens] = *shared.block;
    const Sequence s = sequence_of(p_, sequence);
    const Index first = item / blocks_ * stretch_;
    const Index visible = visible_keys(p_, s, tokens).window.end;
    const Range keys{first, min(first + stretch_, visible)};
    const bool all_chosen = visible <= p_.chosen.extent.feature;
    if (keys.empty() || (all_chosen && !p_.scores.given)) return;
    for (Index i = 0; i < tokens.size(); ++i)
      fill_row<Isa>(shared.scores + i * shared.pitch + first, keys.size(), 0);
    for (Index row = tokens.begin * p_.group; row < tokens.end * p_.group; row += own.rows) {
      const Range rows{row, min(row + own.rows, tokens.end * p_.group)};
      const Task task{s, p_.group, {head, head + 1}, rows, {1, 0, 0, 0}, {}, keys};
      for (Index i = 0; i < rows.size(); ++i) {
        const Row at = task.row(i);
        own.targets[i].scores = shared.scores + (at.token - tokens.begin) * shared.pitch;
        read_scalars<Isa>(p_.head_weights.dtype,
                          address(p_.head_weights, s.q_batch, at.head, s.q_begin + at.token), 1, 1,
                          &own.targets[i].weight);
      }
      score_rows_(p_, task, own.targets, Arena(own.products));
    }
  }

  void rank(Index item, const Buffers& own) const {
    const Buffers shared = buffers(item % blocks_);
    const auto [sequence, head, tokens] = *shared.block;
    const Index token = tokens.begin + item / blocks_;
    if (token >= tokens.end) return;
    const Sequence s = sequence_of(p_, sequence);
    const float* const scores = shared.scores + item / blocks_ * shared.pitch;
    const Index count = visible_keys(p_, s, {token, token + 1}).count(), at = s.q_begin + token;
    if (!is_empty(p_.chosen))
      write_top_k<Isa>(scores, count, IndexRow::of(p_.chosen, s.q_batch, head, at), own.positions,
                       own.ranks);
    if (is_empty(p_.scores)) return;
    char* const row = address(p_.scores, s.q_batch, head, at);
    const Index step = p_.scores.stride.feature;
    const float unseen = -infinity;
    for (Index i = 0; i < p_.scores.extent.feature; ++i)
      copy_bytes(row + 4 * i * step, i < count ? scores + i : &unseen, 4);
  }

  const IndexerProblem& p_;
  const Crew& crew_;
  ScoreRows score_rows_;
  Index tokens_ = buffers(0).tokens;
  Index blocks_ = 0, keys_ = 0, stretch_ = 0;  // of the round in hand
};

}  // namespace fovea::detail::FOVEA_ABI
