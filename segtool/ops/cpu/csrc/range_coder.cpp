// The codec's range coder, as in ops/reference/range_coder.py.
#include <algorithm>

#include "kernels.h"

namespace segtool {
namespace {

constexpr int kBits = 24, kSearched = 16;
constexpr uint32_t kTotal = 1 << kBits;

// These two hold the state in registers while they last.
struct Writer : Coder {
  Coder& kept;
  uint32_t* words;

  Writer(Coder* state, uint32_t* to) : Coder(*state), kept(*state), words(to) {}
  ~Writer() { kept = *this; }

  void raise(uint64_t by) {
    if ((low += by) < by)
      for (uint64_t i = place; i && !++words[--i];) {
      }
  }

  void write(uint32_t start, uint32_t stop) {
    const uint64_t unit = range >> kBits;
    raise(unit * start);
    range = unit * (stop - start);
    if (range >> 32 == 0) words[place++] = low >> 32, low <<= 32, range <<= 32;
  }
};

struct Reader : Coder {
  Coder& kept;
  const uint32_t* words;
  uint64_t last;

  Reader(Coder* state, const uint32_t* from, Index count)
      : Coder(*state), kept(*state), words(from), last(count - 1) {}
  ~Reader() { kept = *this; }

  uint64_t point() const { return low / (range >> kBits); }
  bool under(uint32_t edge) const { return low < (range >> kBits) * edge; }

  void pass(uint32_t start, uint32_t stop) {
    const uint64_t unit = range >> kBits;
    low -= unit * start;
    range = unit * (stop - start);
    if (range >> 32 == 0) low = low << 32 | words[std::min(place++, last)], range <<= 32;
  }
};

uint32_t even_edge(uint32_t symbol, uint32_t size) {
  return symbol == size ? kTotal : symbol * (kTotal / size);
}

}  // namespace

void write_runs(Coder* state, uint32_t* words, const int32_t* symbols,
                std::vector<const int32_t*> tables, const Index* starts) {
  Writer writer(state, words);
  for (const int32_t* edges : tables)
    for (Index i = *starts, end = *++starts; i < end; ++i)
      writer.write(edges[symbols[i]], edges[symbols[i] + 1]);
}

bool read_runs(Coder* state, const uint32_t* words, Index word_count, int32_t* symbols,
               std::vector<const int32_t*> tables, const Index* starts) {
  Reader reader(state, words, word_count);
  for (const int32_t* edges : tables) {
    // Where the processor will guess right, a branch saves the division and the search.
    const uint32_t likely = edges[1] > int32_t(kTotal / 4 * 3) ? edges[1] : 0;
    for (Index i = *starts, end = *++starts; i < end; ++i) {
      int symbol = 0;
      if (!reader.under(likely)) {
        if (!reader.under(kTotal)) return false;
        const int32_t point = reader.point();
        for (int passed = kSearched; passed == kSearched; symbol += passed) {
          passed = 0;
          for (int k = 0; k < kSearched; ++k) passed += edges[symbol + 1 + k] <= point;
        }
      }
      reader.pass(edges[symbol], edges[symbol + 1]);
      symbols[i] = symbol;
    }
  }
  return true;
}

void write_evenly(Coder* state, uint32_t* words, const int32_t* symbols, const int32_t* sizes,
                  Index count) {
  Writer writer(state, words);
  for (Index i = 0; i < count; ++i)
    writer.write(even_edge(symbols[i], sizes[i]), even_edge(symbols[i] + 1, sizes[i]));
}

bool read_evenly(Coder* state, const uint32_t* words, Index word_count, int32_t* symbols,
                 const int32_t* sizes, Index count) {
  Reader reader(state, words, word_count);
  for (Index i = 0; i < count; ++i) {
    if (!reader.under(kTotal)) return false;
    symbols[i] = std::min<uint32_t>(reader.point() / (kTotal / sizes[i]), sizes[i] - 1);
    reader.pass(even_edge(symbols[i], sizes[i]), even_edge(symbols[i] + 1, sizes[i]));
  }
  return true;
}

void seal(Coder* state, uint32_t* words) {
  Writer writer(state, words);
  const uint64_t high = writer.low + writer.range;
  writer.raise(0xffffffff);
  words[writer.place++] = writer.low >> 32;
  if (high >> 32 == writer.low >> 32) words[writer.place++] = 0;
}

}  // namespace segtool
