// Linear attention as a worker runs it: in chunks on a packed state, or token by token in place.
#pragma once

#include "fovea/linear/loop.hpp"
#include "fovea/linear/step.hpp"
#include "fovea/run/crew.hpp"

namespace fovea::detail::FOVEA_ABI {

template <class Isa>
class LinearKernel {
 public:
  static Index worker_bytes(const LinearProblem& p) {
    return LinearKernel(p, nullptr).arena_.used();
  }

  static void run(const LinearProblem& p, const Crew& crew) {
    crew.each(
        [&](int worker) { LinearKernel(p, crew.scratch(worker)).run_share(worker, crew.workers); });
  }

 private:
  static constexpr int height = Isa::Tuning::panel_vectors;
  static constexpr Index panel_columns = height * Isa::lanes;
  static constexpr Index most_steps = 4;  // more tokens repay packing the state
  // Token-major heads share their pages, so they take turns while those are in the TLB.
  static constexpr Index round_tokens = 256;

  LinearKernel(const LinearProblem& p, char* scratch) : p_(p), arena_(scratch) {}

  void run_share(int worker, int workers) {
    for (bool unfinished = true; unfinished; ++round_) {
      unfinished = false;
      StateTasks tasks(p_, p_.v.extent.head, worker, workers);
      for (bool more = tasks.next(upcoming_); more;) {
        task_ = upcoming_;
        more = tasks.next(upcoming_);
        unfinished |= run_round(more);
      }
    }
  }

  Block state_of(const StateTask& task, Index slot) const {
    return {slot, task.head, {0, dim_}, task.columns};
  }

  // Where the task's state is read from next.
  const Tensor& source() const { return fresh_ ? p_.initial_state : p_.state; }
  Block source_block() const { return state_of(task_, fresh_ ? task_.sequence : task_.slot); }

  // Returns whether the task needs another.
  bool run_round(bool has_upcoming) {
    const Range& tokens = task_.tokens;
    const Index snapshots = min(p_.snapshots.extent.batch / p_.sequences, tokens.size());
    const bool shares = p_.v.stride.head < p_.v.stride.token && p_.v.extent.head > 1;
    const Index last = shares ? max((tokens.size() - snapshots) / round_tokens - 1, 0) : 0;
    if (round_ > last) return false;
    fresh_ = round_ == 0 && p_.initial_state.given;
    ahead_.clear();
    ahead_.pace(0, 1);
    if (has_upcoming) queue_upcoming();
    const Index begin = tokens.begin + round_ * round_tokens;
    round_ < last ? in_chunks({begin, begin + round_tokens})
                  : finish({begin, tokens.end}, snapshots);
    return round_ < last;
  }

  void finish(const Range& tokens, Index snapshots) {
    Index begin = tokens.begin;
    for (Index left = max(snapshots - 1, 0); left >= 0; --left) {
      advance({begin, tokens.end - left});
      begin = tokens.end - left;
      if (snapshots == 0) return;
      const Block from = state_of(task_, task_.slot),
                  to = state_of(task_, left * p_.sequences + task_.sequence);
      const Axes &a = p_.state.stride, &b = p_.snapshots.stride;
      if (a.token == 1) {
        copy_grid(4, {from.in(p_.state), a.feature, 1}, {to.in(p_.snapshots), b.feature, b.token},
                  task_.columns.size(), dim_);
      } else {
        copy_grid(4, {from.in(p_.state), a.token, a.feature},
                  {to.in(p_.snapshots), b.token, b.feature}, dim_, task_.columns.size());
      }
    }
  }

  // Half of the next state for each stream, or its source and its target.
  void queue_upcoming() {
    const Block whole = state_of(upcoming_, upcoming_.slot);
    if (round_ == 0 && p_.initial_state.given) {
      queue_block(ahead_.streams[0], p_.initial_state, state_of(upcoming_, upcoming_.sequence));
      return queue_block(ahead_.streams[1], p_.state, whole);
    }
    Block first = whole, second = whole;
    const auto halve = [](Range& a, Range& b) { a.end = b.begin = (a.begin + a.end) / 2; };
    is_feature_major(p_.state) ? halve(first.features, second.features)
                               : halve(first.tokens, second.tokens);
    queue_block(ahead_.streams[0], p_.state, first);
    queue_block(ahead_.streams[1], p_.state, second);
  }

  void advance(const Range& tokens) {
    const Axes &from = source().stride, &to = p_.state.stride;
    if (tokens.empty() || tokens.size() > most_steps || readers_ > 1 || !can_step(p_.state) ||
        from.token != to.token || from.feature != to.feature)
      return in_chunks(tokens);
    ahead_.pace(ahead_.streams[1].bytes,
                2 * ceil_div(dim_ * task_.columns.size(), Isa::lanes) * tokens.size());
    for (Index token = tokens.begin; token < tokens.end; ++token) {
      chunk_.load(p_, task_, {token, token + 1}, task_.head);
      const auto step = p_.beta.given ? Step<Isa, true>::run : Step<Isa, false>::run;
      step(chunk_, source_block().in(source()), p_.state, state_of(task_, task_.slot), ahead_);
      fresh_ = false;
      write_block<Isa>(chunk_.values, 0, p_.out,
                       {task_.batch, task_.head, {token, token + 1}, task_.columns});
    }
  }

  // Calls visit(first column in the task, the panel's place, its width).
  template <class Visit>
  FOVEA_INLINE void for_each_panel(const Visit& visit) const {
    for (Index first = 0, columns = padded(task_.columns.size()), width = 0; first < columns;
         first += width) {
      width = min(columns - first, panel_columns);
      visit(first, packed_ + first * padded(dim_), width);
    }
  }

  template <int Height = height>
  void take(Index first, float* panel, Index width, bool updates) {
    if constexpr (Height > 1) {
      if (width < Height * Isa::lanes) return take<Height - 1>(first, panel, width, updates);
    }
    take_chunk(StatePanel<Isa, Height>{panel, padded(dim_), chunk_, ahead_}, chunk_, first,
               p_.beta.given, updates);
  }

  void in_chunks(const Range& tokens) {
    move_state(true);
    fresh_ = false;
    for (Index first = tokens.begin, count = 1; first < tokens.end;
         first += chunk_tokens, ++count) {
      const Range own{first, min(first + chunk_tokens, tokens.end)};
      queue_tokens({own.end, min(own.end + chunk_tokens, tokens.end)});
      // With more query heads than states, each reads the state, and the last updates it.
      for (Index reader = task_.head * readers_, end = reader + readers_; reader < end; ++reader) {
        chunk_.load(p_, task_, own, reader);
        for_each_panel([&](Index column, float* panel, Index width) {
          take(column, panel, width, reader + 1 == end);
        });
        write_block<Isa>(chunk_.values, chunk_.value_pitch, p_.out,
                         {task_.batch, reader, own, task_.columns});
      }
      if (count % (round_tokens / chunk_tokens) != 0 && own.end < tokens.end) continue;
      for (Index i = 0, size = padded(dim_) * padded(task_.columns.size()); i < size;
           i += Isa::lanes)
        Isa::store(packed_ + i, flushed<Isa>(Isa::load(packed_ + i)));
    }
    move_state(false);
  }

  // Between the caller's memory and the panels, a strip of rows at a time.
  void move_state(bool in) {
    const Index pitch = chunk_.value_pitch;
    for (Index row = 0; row < dim_; row += max_lanes) {
      Block block = source_block();
      block.tokens = {row, min(row + max_lanes, dim_)};
      if (in) {
        read_block<Isa>(source(), block, strip_, pitch);
        fill_zero(strip_ + block.tokens.size() * pitch, (max_lanes - block.tokens.size()) * pitch);
      }
      for_each_panel([&](Index column, float* panel, Index width) {
        for (Index i = 0; i < max_lanes; ++i) {
          float* const packed = panel + (row + i) * width;
          float* const line = strip_ + i * pitch + column;
          for (Index j = 0; j < width; j += Isa::lanes)
            Isa::store((in ? packed : line) + j, Isa::load((in ? line : packed) + j));
        }
      });
      if (!in) write_block<Isa>(strip_, pitch, p_.state, block);
    }
  }

  // After the last tokens, the next state.
  void queue_tokens(const Range& tokens) {
    ahead_.clear();
    const auto queue = [&](int stream, const Tensor& t, Index head, const Range& features) {
      queue_block(ahead_.streams[stream], t, {task_.batch, head, tokens, features});
    };
    queue(0, p_.k, Chunk<Isa>::head_of(p_, p_.k, task_.head), {0, dim_});
    queue(0, p_.q, Chunk<Isa>::head_of(p_, p_.q, task_.head * readers_), {0, dim_});
    queue(0, p_.beta, task_.head, {0, 1});
    queue(1, p_.v, task_.head, task_.columns);
    queue(1, p_.log_decay, task_.head, {0, p_.log_decay.extent.feature});
    queue(1, p_.out, task_.head * readers_, task_.columns);
    if (tokens.empty()) queue_upcoming();
    ahead_.look_up_pages();
    const Index reads = (p_.beta.given ? 2 : 1) * (chunk_tokens / StatePanel<Isa, height>::abreast);
    ahead_.pace(max(ahead_.streams[0].bytes, ahead_.streams[1].bytes),
                reads * padded(dim_) * ceil_div(task_.columns.size(), panel_columns));
  }

  const LinearProblem& p_;
  Arena arena_;
  Index dim_ = p_.k.extent.feature, readers_ = p_.out.extent.head / max(p_.v.extent.head, 1);
  Chunk<Isa> chunk_{arena_, dim_, p_.v.extent.feature};
  float* packed_ = arena_.take<float>(padded(dim_) * padded(p_.v.extent.feature));
  float* strip_ = arena_.take<float>(max_lanes * chunk_.value_pitch);
  Prefetcher ahead_{arena_};
  StateTask task_{}, upcoming_{};
  Index round_ = 0;
  bool fresh_ = false;  // the task's state is still in the initial state
};

}  // namespace fovea::detail::FOVEA_ABI
