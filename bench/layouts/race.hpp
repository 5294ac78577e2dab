// Decides which of several contenders are slower than the best, from noisy times.
//
// A round times each contender once, in a random order. Two are compared by their ratio within each
// round, which cancels whatever slows the whole machine for a while.
#pragma once

#include <cstddef>
#include <functional>
#include <random>
#include <vector>

namespace bench {

// With fewer, even all the rounds can favour one side by chance: one time in 256.
inline constexpr int fewest_rounds = 8;

struct Lap {
  double seconds;  // of one call
  double spent;    // on measuring it
};

using Contender = std::function<Lap()>;

enum class Place {
  tied,       // the leader, or too near it to tell apart
  behind,     // slower than the leader by more than the spread of the rounds
  unsettled,  // shown as tied, but more rounds might tell
};

const char* name(Place place);

struct Standing {
  double seconds;    // the median
  double ratio;      // to the leader: the median over the rounds
  double low, high;  // the quartiles of that ratio
  Place place;
};

class Race {
 public:
  explicit Race(std::vector<Contender> contenders);

  void run_round(std::mt19937& random);

  // These need a round.
  std::size_t leader() const;
  std::vector<Standing> standings() const;

  bool settled() const;
  int rounds() const { return static_cast<int>(times_.front().size()); }
  double spent() const { return spent_; }

 private:
  std::vector<Contender> contenders_;
  std::vector<std::vector<double>> times_;  // by contender, then by round
  double spent_ = 0;
};

struct RaceLimits {
  int least_rounds;
  double seconds;  // for all the races together. Each gets one round, however long it takes
};

// Runs rounds until every race is settled or the time is spent. Calls `progress` after each.
void settle(const std::vector<Race*>& races, const RaceLimits& limits, std::mt19937& random,
            const std::function<void()>& progress);

}  // namespace bench
