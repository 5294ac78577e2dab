// Races on a simulated machine, whose speed drifts and whose single times scatter.
#include "layouts/race.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace bench {
namespace {

constexpr RaceLimits limits{16, 10};
constexpr double lap_seconds = 0.012;

struct NoisyMachine {
  std::mt19937 random;
  double scatter;
  double slowdown = 1;

  Contender contender(double seconds) {
    return [this, seconds] {
      const auto one_in = [&](unsigned n) { return random() % n == 0; };
      if (one_in(40)) slowdown = slowdown == 1 ? 1.7 : 1;
      const double noise = std::exp(std::normal_distribution<double>(0, scatter)(random));
      return Lap{seconds * slowdown * noise * (one_in(25) ? 3 : 1), lap_seconds};
    };
  }

  Race race(const std::vector<double>& times, const RaceLimits& within = limits) {
    std::vector<Contender> contenders;
    contenders.reserve(times.size());
    for (const double seconds : times) contenders.push_back(contender(seconds));
    Race result(contenders);
    settle({&result}, within, random, [] {});
    return result;
  }
};

TEST(Race, EqualsAreTiedAndAFifthMoreIsBehind) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    NoisyMachine machine{std::mt19937(seed), seed % 2 == 0 ? 0.02 : 0.06};
    const std::vector<Standing> all = machine.race({1, 1.2, 1}).standings();
    EXPECT_NE(all[0].place, Place::behind) << seed;
    EXPECT_NE(all[2].place, Place::behind) << seed;
    EXPECT_EQ(all[1].place, Place::behind) << seed;
    EXPECT_NEAR(all[1].ratio, 1.2, 0.1) << seed;
  }
}

TEST(Race, AGapInsideTheSpreadOfTheRoundsIsNotNamed) {
  NoisyMachine machine{std::mt19937(1), 0.25};
  const Race race = machine.race({1, 1.1}, {400, 100});
  EXPECT_EQ(race.leader(), 0U);
  EXPECT_NE(race.standings()[1].place, Place::behind);
}

TEST(Race, NoiseTakesMoreRoundsUpToTheTimeLimit) {
  NoisyMachine quiet{std::mt19937(1), 0.001}, noisy{std::mt19937(1), 0.1}, wild{std::mt19937(1), 1};
  const Race soon = quiet.race({1, 1}), later = noisy.race({1, 1}), never = wild.race({1, 1});
  EXPECT_TRUE(soon.settled() && later.settled());
  EXPECT_GE(soon.rounds(), limits.least_rounds);
  EXPECT_GT(later.rounds(), soon.rounds());
  EXPECT_FALSE(never.settled());
  EXPECT_NEAR(never.spent(), limits.seconds, 2 * lap_seconds);
}

TEST(Race, TooLittleTimeGivesEachRaceARoundAndNoWinner) {
  NoisyMachine machine{std::mt19937(1), 0};
  Race a({machine.contender(1), machine.contender(9)}), b = a;
  settle({&a, &b}, {16, 1e-9}, machine.random, [] {});
  EXPECT_EQ(a.rounds(), 1);
  EXPECT_EQ(b.rounds(), 1);
  EXPECT_EQ(b.standings()[1].place, Place::unsettled);
}

}  // namespace
}  // namespace bench
