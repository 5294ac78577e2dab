#include "layouts/sweep.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/results.hpp"

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

// From an eighth of the context to four times it, while a layer's K stays under 2^26 elements.
std::vector<int64_t> lengths_around(const Verdict& verdict) {
  int64_t widest = 1;
  for (const Layers& layers : verdict.model.layers)
    widest = std::max(widest, layers.shape.kv_heads * layers.shape.head_dim);
  std::vector<int64_t> lengths;
  for (int64_t eighths = 1; eighths <= 32; eighths *= 2) {
    const int64_t length = verdict.context() * eighths / 8;
    if (length >= verdict.model.layers.front().shape.q_len &&
        (eighths <= 8 || length * widest <= int64_t{1} << 26))
      lengths.push_back(length);
  }
  return lengths;
}

Json to_json(const Layers& layers) {
  const Workload& w = layers.shape;
  return {{"count", layers.count},  {"q_heads", w.q_heads},       {"kv_heads", w.kv_heads},
          {"head_dim", w.head_dim}, {"value_dim", w.value_dim()}, {"latent", w.latent_dim > 0},
          {"window", w.window},     {"selected", w.selected},     {"own_cache", layers.own_cache}};
}

Json to_json(const Race& race, std::size_t pair) {
  const Standing one = race.standings()[pair];
  return {{"seconds", one.seconds},
          {"ratio", one.ratio},
          {"quartiles", {one.low, one.high}},
          {"place", name(one.place)},
          {"rounds", race.rounds()}};
}

}  // namespace

Sweep::Sweep(const Verdict& verdict) : verdict_(verdict), lengths_(lengths_around(verdict)) {
  for (const FormatVerdict& one : verdict.formats) {
    auto& by_pair = steps_.emplace_back();
    for (const LayoutPair pair : one.pairs) {
      auto& by_length = by_pair.emplace_back();
      for (const int64_t length : lengths_) {
        Step& step = by_length.emplace_back();
        for (const Layers& layers : verdict.model.layers) {
          const Case c =
              case_of(layers, layers.shape.q_len, length, one.dtype, one.precision, pair);
          step.push_back({static_cast<double>(layers.count), c,
                          Timing(c.name() + (layers.own_cache ? "/append" : ""),
                                 checked_step(c, layers.own_cache))});
        }
      }
    }
  }
}

void Sweep::record(const Machine& machine) const {
  const auto sums = [](const std::vector<Step>& steps, const auto& seconds_of) {
    std::vector<double> result;
    for (const Step& step : steps) {
      double& sum = result.emplace_back();
      for (const Call& call : step) sum += call.layers * seconds_of(call);
    }
    return result;
  };
  Json& out = results();
  out["model"] = {{"name", verdict_.model.name},
                  {"context", verdict_.context()},
                  {"chunk", verdict_.chunk},
                  {"notes", verdict_.model.notes}};
  for (const Layers& layers : verdict_.model.layers)
    out["model"]["layers"].push_back(to_json(layers));
  out["lengths"] = lengths_;
  for (std::size_t f = 0; f < steps_.size(); ++f) {
    const FormatVerdict& one = verdict_.formats[f];
    Json& entry = out["formats"][fovea::name(one.dtype)];
    entry = {{"precision", name(one.precision)},
             {"bytes_per_token", one.bytes_per_token},
             {"error", one.error},
             {"settled", one.decode.settled()},
             {"floor_by_length", sums(steps_[f].front(), [&](const Call& call) {
                return call.description.floor(machine);
              })}};
    for (const LayoutPair pair : one.best()) entry["best"].push_back(pair.name());
    for (std::size_t p = 0; p < one.pairs.size(); ++p) {
      entry["layouts"][one.pairs[p].name()] = {
          {"decode", to_json(one.decode, p)},
          {"prefill", to_json(one.prefill, p)},
          {"decode_by_length",
           sums(steps_[f][p], [](const Call& call) { return call.timing.seconds(); })}};
    }
  }
}

}  // namespace bench
