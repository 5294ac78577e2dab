#include "cuda/twin.hpp"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstring>
#include <vector>

namespace fovea::detail::gpu {

TwinState twin;

namespace {

using boost::context::fiber;

enum class Stop { exchange, load, multiply, barrier, end };

struct Copy {
  char* to;
  const void* from;  // null for zeros
};

struct Thread {
  fiber context, scheduler;
  Stop stop = Stop::end;
  unsigned collectives = 0;
  std::vector<Copy> copies;
};

// What the lanes of a warp bring to one operation.
struct Meeting {
  Word words[32];
  float a[16][16], b[8][16];  // b is [column][depth]
};

struct Block {
  Index index = 0;
  std::vector<char> shared;
  std::array<Thread, block_threads> threads;
  int current = 0;
  // Two, as an early lane fills the next before a late one has read this.
  Meeting meetings[2] = {};
  const char* error = nullptr;
};

Block* block = nullptr;

// An A100's tensor core adds eight exact products to a sum at once. It cuts each term off 25 bits
// below the top of the largest, and the total to f32. So sums drift toward zero.
float add_eight(float sum, const float* a, const float* b) {
  double terms[9] = {sum}, plain = sum, largest = std::abs(plain);
  for (int i = 0; i < 8; ++i) {
    plain += terms[i + 1] = double{a[i]} * b[i];
    largest = std::max(largest, std::abs(terms[i + 1]));
  }
  if (largest == 0 || !std::isfinite(plain)) return static_cast<float>(plain);
  const double unit = bit_cast<double>(bit_cast<std::uint64_t>(largest) >> 52 << 52) * 0x1p-24;
  std::int64_t units = 0;
  for (const double term : terms) units += static_cast<std::int64_t>(term * (1 / unit));
  const auto bits = bit_cast<std::uint64_t>(static_cast<double>(units) * unit);
  return static_cast<float>(bit_cast<double>(bits >> 29 << 29));
}

Thread& self() { return block->threads[static_cast<std::size_t>(block->current)]; }
int lane() { return block->current % 32; }
Meeting& next_meeting() { return block->meetings[self().collectives++ % 2]; }

void pause(Stop stop) {
  Thread& thread = self();
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

char* shared_chunk(Index offset) {
  if (offset % 16 == 0 && offset >= 0 && offset + 16 <= static_cast<Index>(block->shared.size()))
    return block->shared.data() + offset;
  block->error = "a shared address is misaligned or out of range";
  return block->shared.data();
}

// Returns where it stopped: at a barrier or at its end.
Stop run_warp(int warp) {
  for (;;) {
    for (block->current = 32 * warp; block->current < 32 * warp + 32; ++block->current)
      self().context = std::move(self().context).resume();
    const Thread* const lanes = &block->threads[32 * static_cast<std::size_t>(warp)];
    for (int i = 1; i < 32; ++i) {
      if (lanes[i].stop != lanes[0].stop) block->error = "the lanes of a warp diverged";
    }
    if (block->error != nullptr) return Stop::end;
    if (lanes[0].stop == Stop::barrier || lanes[0].stop == Stop::end) return lanes[0].stop;
  }
}

void run_block() {
  constexpr int warps = block_threads / 32;
  for (Stop stop = Stop::barrier; stop == Stop::barrier && block->error == nullptr;) {
    for (int i = 0; i < warps && block->error == nullptr; ++i) {
      const Stop own = run_warp(twin.last_warp_first ? warps - 1 - i : i);
      if (i > 0 && own != stop) block->error = "some warps missed a barrier";
      stop = own;
    }
  }
}

}  // namespace

int thread_index() { return block->current; }
Index block_index() { return block->index; }
char* shared_memory() { return block->shared.data(); }
void barrier() { pause(Stop::barrier); }

void copy_async(int to, const void* from, bool present) {
  if (reinterpret_cast<std::uintptr_t>(from) % 16 != 0) block->error = "a copy is misaligned";
  self().copies.push_back({shared_chunk(to), present ? from : nullptr});
  std::memset(shared_chunk(to), 0xff, 16);
}

void wait_for_copies() {
  constexpr char zeros[16] = {};
  for (const Copy& copy : self().copies)
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : zeros, 16);
  self().copies.clear();
}

Word exchange_word(Word value, int bits) {
  Meeting& meeting = next_meeting();
  meeting.words[lane()] = value;
  pause(Stop::exchange);
  return meeting.words[lane() ^ bits];
}

// Lane l gets elements 2 (l % 4) and the next, of row l / 4 of each matrix or of its transpose.
void load_matrices(Word (&x)[4], int row, bool transposed) {
  Meeting& meeting = next_meeting();
  meeting.words[lane()] = static_cast<Word>(row);
  pause(Stop::load);
  for (Index matrix = 0; matrix < 4; ++matrix) {
    const Word* const rows = meeting.words + 8 * matrix;
    std::uint16_t halves[2];
    for (Index i = 0; i < 2; ++i) {
      const Index along = 2 * Index{lane() % 4} + i;
      const Index across = lane() / 4;
      std::memcpy(
          halves + i,
          shared_chunk(rows[transposed ? along : across]) + 2 * (transposed ? across : along), 2);
    }
    x[matrix] = halves[0] | Word{halves[1]} << 16;
    if (lane() != 0) continue;
    unsigned banks = 0;
    for (int i = 0; i < 8; ++i) banks |= 1U << (rows[i] / 16 % 8);
    twin.bank_conflicts += banks != 0xff ? 1 : 0;
  }
}

void multiply_elements(float (&c)[4], const float (&a)[8], const float (&b)[4]) {
  const int group = lane() / 4;
  const int pair = 2 * (lane() % 4);
  Meeting& meeting = next_meeting();
  for (int i = 0; i < 8; ++i) meeting.a[group + (i & 2) * 4][pair + (i & 1) + (i & 4) * 2] = a[i];
  for (int i = 0; i < 4; ++i) meeting.b[group][pair + (i & 1) + (i & 2) * 4] = b[i];
  pause(Stop::multiply);
  for (int depth = 0; depth < 16; depth += 8) {
    for (int i = 0; i < 4; ++i)
      c[i] = add_eight(c[i], meeting.a[group + (i & 2) * 4] + depth,
                       meeting.b[pair + (i & 1)] + depth);
  }
  twin.multiplications += lane() == 0 ? 1 : 0;
}

const char* run_grid(Index blocks, int shared_bytes, const std::function<void()>& kernel) {
  static boost::context::pooled_fixedsize_stack stacks(std::size_t{64} * 1024 + 320);
  Block state;
  block = &state;
  state.error = twin.launch_error;
  for (; state.index < blocks && state.error == nullptr; ++state.index) {
    state.shared.assign(static_cast<std::size_t>(shared_bytes), '\xff');
    for (Thread& thread : state.threads) {
      thread.collectives = 0;
      thread.context = fiber(std::allocator_arg, stacks, [&](fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        kernel();
        if (!thread.copies.empty()) state.error = "a thread ended with a copy in flight";
        thread.stop = Stop::end;
        return std::move(thread.scheduler);
      });
    }
    run_block();
  }
  // An error leaves threads waiting. Their destructors would throw on stacks that ASan cannot
  // follow.
  for (Thread& thread : state.threads) new (&thread.context) fiber;
  block = nullptr;
  return state.error;
}

}  // namespace fovea::detail::gpu
