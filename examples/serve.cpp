// A small server's attention: pages, a ragged batch of prefill and decode in each step, threads of
// its own, and one workspace. docs/integrating.md walks through it.
#include <list>
#include <thread>

#include "toy_model.hpp"

using namespace fovea;

namespace {

// A real engine keeps its threads between calls.
struct Pool {
  static int workers() { return 2; }

  template <class Work>
  static void run(const Work& work) {
    std::thread other([&] { work(1); });
    work(0);
    other.join();
  }
};

struct Request {
  toy::Tokens tokens;  // the prompt, and then what the model would generate
  int prompt;
  int cached = 0;
  std::vector<int> pages = {};
};

class Server {
 public:
  static constexpr int page_count = 24, page_size = 16, max_chunk = 32;

  void admit(int first_token, int prompt, int generated) {
    requests_.push_back({toy::count_from(first_token, prompt + generated), prompt});
  }

  bool busy() const { return !requests_.empty(); }

  void step() {
    toy::Tokens tokens;
    std::vector<int> starts, lengths, pages, token_offsets{0}, page_offsets{0};
    for (Request& r : requests_) {
      const int count = std::clamp(r.prompt - r.cached, 1, max_chunk);
      tokens.insert(tokens.end(), r.tokens.begin() + r.cached, r.tokens.begin() + r.cached + count);
      starts.push_back(r.cached);
      lengths.push_back(r.cached += count);
      while (static_cast<int>(r.pages.size()) * page_size < r.cached)
        r.pages.push_back(take_page());
      pages.insert(pages.end(), r.pages.begin(), r.pages.end());
      token_offsets.push_back(static_cast<int>(tokens.size()));
      page_offsets.push_back(static_cast<int>(pages.size()));
    }

    toy::Step batch(tokens);
    const KVCacheView cache{view<BHSD>(k_.data(), pool), view<BHSD>(v_.data(), pool),
                            Addressing::paged_csr(pages, page_offsets)};
    toy::check(append(cache, batch.k.view(), batch.v.view(),
                      Destination::positions(starts, token_offsets)));
    Options options;
    options.kv_lens = lengths;
    options.q_offsets = token_offsets;
    options.mask = Mask::causal();
    toy::check(attention(batch.q.view(), cache, batch.out.view(), options, Pool{},
                         {workspace_.data(), workspace_.size()}));

    auto end = token_offsets.begin();
    requests_.remove_if([&](const Request& r) {
      toy::expect(batch.out.token(*++end - 1), {r.tokens.begin(), r.tokens.begin() + r.cached},
                  2e-3F);
      const bool done = r.cached == static_cast<int>(r.tokens.size());
      if (done) free_pages_.insert(free_pages_.end(), r.pages.begin(), r.pages.end());
      return done;
    });
  }

 private:
  static constexpr Dims pool{page_count, toy::kv_heads, page_size, toy::dim};
  static constexpr int slots = page_count * page_size;

  // A real engine would make a request wait when none is left.
  int take_page() {
    const int page = free_pages_.at(free_pages_.size() - 1);
    free_pages_.pop_back();
    return page;
  }

  std::vector<f16> k_ = std::vector<f16>(std::size_t{slots} * toy::kv_heads * toy::dim), v_ = k_;
  std::vector<int> free_pages_ = toy::count_from(0, page_count);
  std::vector<char> workspace_ = std::vector<char>(max_workspace_size(
      {toy::q_heads, toy::kv_heads, toy::dim, toy::dim, max_chunk, slots}, Pool::workers()));
  std::list<Request> requests_;
};

}  // namespace

int main() {
  constexpr int requests = 12;
  Server server;
  int steps = 0;
  for (int admitted = 0; admitted < requests || server.busy(); ++steps) {
    if (steps % 5 == 0 && admitted < requests) {
      server.admit(1000 * admitted, 10 + 37 * admitted % 80, 9);
      ++admitted;
    }
    server.step();
  }
  std::printf("served %d requests in %d steps\n", requests, steps);
}
