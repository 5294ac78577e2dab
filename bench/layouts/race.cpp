#include "layouts/race.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bench {
namespace {

// Where a process's memory happens to lie moves a time by a few percent in all of its rounds.
constexpr double least_gap = 1.04;
// A ratio that is known this closely will not change its place with more rounds.
constexpr double close_enough = 1.06;

std::vector<double> sorted(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values;
}

double median(const std::vector<double>& in_order) {
  return (in_order[(in_order.size() - 1) / 2] + in_order[in_order.size() / 2]) / 2;
}

// So many of n sorted values lie outside each end of their median's 99% confidence interval, by the
// normal approximation to the sign test.
std::size_t outside_interval(std::size_t n) {
  const auto count = static_cast<double>(n);
  return static_cast<std::size_t>(std::max((count - 1) / 2 - 1.29 * std::sqrt(count), 0.0));
}

Place place_of(const std::vector<double>& ratios) {
  const std::size_t n = ratios.size();
  if (n < fewest_rounds) return Place::unsettled;
  const std::size_t outside = outside_interval(n);
  if (ratios[outside] > least_gap && ratios[n / 4] > 1) return Place::behind;
  const double most = ratios[n - 1 - outside];
  return most < close_enough * std::max(ratios[outside], 1.0) ? Place::tied : Place::unsettled;
}

}  // namespace

const char* name(Place place) {
  return place == Place::tied ? "tied" : place == Place::behind ? "behind" : "unsettled";
}

Race::Race(std::vector<Contender> contenders)
    : contenders_(std::move(contenders)), times_(contenders_.size()) {}

void Race::run_round(std::mt19937& random) {
  std::vector<std::size_t> order(contenders_.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  for (const std::size_t i : order) {
    const Lap lap = contenders_[i]();
    times_[i].push_back(lap.seconds);
    spent_ += lap.spent;
  }
}

std::size_t Race::leader() const {
  // Against the mean of the same round, so that a slow spell counts for nobody.
  std::vector<double> totals(times_.front().size()), scores;
  for (const auto& times : times_)
    std::transform(times.begin(), times.end(), totals.begin(), totals.begin(), std::plus<>());
  for (std::vector<double> times : times_) {
    std::transform(times.begin(), times.end(), totals.begin(), times.begin(), std::divides<>());
    scores.push_back(median(sorted(times)));
  }
  return static_cast<std::size_t>(std::min_element(scores.begin(), scores.end()) - scores.begin());
}

std::vector<Standing> Race::standings() const {
  const std::vector<double>& best = times_[leader()];
  const std::size_t n = best.size();
  std::vector<Standing> result;
  for (const auto& times : times_) {
    std::vector<double> ratios(n);
    std::transform(times.begin(), times.end(), best.begin(), ratios.begin(), std::divides<>());
    ratios = sorted(ratios);
    result.push_back({median(sorted(times)), median(ratios), ratios[n / 4], ratios[n - 1 - n / 4],
                      &times == &best ? Place::tied : place_of(ratios)});
  }
  return result;
}

bool Race::settled() const {
  if (rounds() == 0) return false;
  const std::vector<Standing> all = standings();
  return std::none_of(all.begin(), all.end(),
                      [](const Standing& one) { return one.place == Place::unsettled; });
}

void settle(const std::vector<Race*>& races, const RaceLimits& limits, std::mt19937& random,
            const std::function<void()>& progress) {
  for (;;) {
    // The open race that has had the least time goes next, so a slow one cannot starve the others.
    Race* next = nullptr;
    double spent = 0;
    for (Race* race : races) {
      spent += race->spent();
      const bool open = race->rounds() < limits.least_rounds || !race->settled();
      if (open && (next == nullptr || race->spent() < next->spent())) next = race;
    }
    if (next == nullptr || (spent >= limits.seconds && next->rounds() > 0)) return;
    next->run_round(random);
    progress();
  }
}

}  // namespace bench
