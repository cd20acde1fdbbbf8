// Causal attention over the paged cache, a span of positions at a time.
//
// A task is one KV head for a group of rows, so the head is read once for all the queries that use it. A query folds
// the same spans in the same order whatever its group: sharing a prefix shares only the loads.
#if defined(DYN_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DYN_ATTENTION_INL_H
#undef DYN_ATTENTION_INL_H
#else
#define DYN_ATTENTION_INL_H
#endif

#include <limits>
#include <numbers>

#include "daemon/device/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dyn::HWY_NAMESPACE {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// The KV tiles of one head in one span, as far as some row. A panel of keys may reach into one more, so the last
// repeats.
struct Span {
  std::array<Pair*, kSpanTokens / kKvTileTokens + 1> tiles;
  uint32_t count;

  Span(const Heads& heads, uint32_t head, const Row& row, uint32_t index)
      : count(std::min(kSpanTokens - 1, row.position - index * kSpanTokens) / kKvTileTokens + 1) {
    heads.kv.find_tiles(row.sequence->blocks[heads.layer_group], head, index * kSpanTokens,
                        std::span(tiles).first(count));
    tiles[count] = tiles[count - 1];
  }
};

// Prefetches a span, two lines for each step of the kernel that reads the span before. The hardware cannot foresee
// scattered tiles, and fetches them fastest two at a time, each in the order of its addresses.
class Prefetcher {
 public:
  struct Lines {
    const Pair *first, *second;

    HWY_INLINE void step() {
      prefetch(std::exchange(first, first + kLanes));
      prefetch(std::exchange(second, second + kLanes));
    }
  };

  Prefetcher(const Span& span, uint32_t width) : span_(span), tile_pairs_(width * kKvTileTokens) {}

  // For the next `steps`, which must divide a tile evenly.
  Lines take(uint32_t steps) {
    const Lines lines{span_.tiles[tile_] + offset_, span_.tiles[tile_ + 1] + offset_};
    offset_ += steps * kLanes;
    if (offset_ == tile_pairs_) {
      offset_ = 0;
      if (tile_ + 2 < span_.count) tile_ += 2;
    }
    return lines;
  }

 private:
  const Span& span_;
  uint32_t tile_pairs_, tile_ = 0, offset_ = 0;
};

struct Reading {
  const Span& span;
  uint32_t tokens, width;  // the width is the padded head_dim
  Prefetcher next;
};

template <uint32_t kRows>
struct ScoreKeys {
  static void run(const Input* queries, Reading& reading, float* scores) {
    const Input* end = queries + reading.width * kTileRows;
    const size_t key_pairs = reading.width * kKvTileTokens / 2;
    for (uint32_t token = 0; token < reading.tokens; token += kPanel) {
      const Pair* left = reading.span.tiles[token / kKvTileTokens] + token % kKvTileTokens;
      const Pair* right = reading.span.tiles[(token + kLanes) / kKvTileTokens] + (token + kLanes) % kKvTileTokens;
      Tile<kRows> tile;
      for (const Input* inputs = queries; inputs != end; inputs += kChunkInputs) {
        Prefetcher::Lines ahead = reading.next.take(kChunk / 2);
#pragma GCC unroll 2
        for (uint32_t at = 0; at < kChunk; at += 2, left += kKvTileTokens, right += kKvTileTokens) {
          ahead.step();
          // These tokens' V, once more: a CPU drops prefetches when too many are in flight.
          prefetch(left + key_pairs);
          prefetch(right + key_pairs);
          tile.add(inputs + at, left, right);
        }
      }
      tile.store(scores + token, kSpanTokens);
    }
  }
};

// sums = sums * decay + weights * V
template <uint32_t kRows>
struct WeighValues {
  static void run(const Input* weights, Reading& reading, const float* decay, float* sums) {
    const size_t width = reading.width;
    for (uint32_t dim = 0; dim < width; dim += kPanel) {
      Tile<kRows> tile;
      for (uint32_t token = 0; token < reading.tokens; token += kKvTileTokens) {
        const Pair* values = reading.span.tiles[token / kKvTileTokens] + width * kKvTileTokens / 2 + dim;
        const Input* inputs = weights + token / kChunk * kChunkInputs + token % kChunk;
        const Input* end = inputs + std::min(kKvTileTokens, reading.tokens - token);
        Prefetcher::Lines ahead = reading.next.take(kKvTileTokens / 2);
        for (; inputs < end; inputs += 2, values += width) {
          ahead.step();
          tile.add(inputs, values, values + kLanes);
        }
      }
#pragma GCC unroll 12
      for (uint32_t row = 0; row < kRows; ++row) {
        const float* old = sums + row * width + dim;
        tile.left[row] = hn::MulAdd(hn::Load(df, old), hn::Set(df, decay[row]), tile.left[row]);
        tile.right[row] = hn::MulAdd(hn::Load(df, old + kLanes), hn::Set(df, decay[row]), tile.right[row]);
      }
      tile.store(sums + dim, width);
    }
  }
};

class AttentionTask {
 public:
  AttentionTask(const Attention& attention, uint32_t task)
      : attention_(attention),
        heads_(attention.heads),
        task_(task),
        head_(task % heads_.shape.kv_heads),
        group_(attention.groups[task / heads_.shape.kv_heads]),
        rows_(attention.rows.subspan(group_.first, group_.count)),
        row_queries_(heads_.shape.q_heads / heads_.shape.kv_heads),
        width_(padded(heads_.shape.head_dim)) {}

  void run() {
    const uint32_t queries = rows_.size() * row_queries_;
    std::fill_n(greatest_, queries, kNoScore);
    std::fill_n(totals_, queries * kLanes, 0.0f);
    std::fill_n(sums_, queries * width_, 0.0f);

    const bool shares = group_.shared_spans != 0;
    Part part = shares ? Part{0, group_.count, 0, group_.shared_spans} : own_part(0);
    Span span = first_span(part);
    for (uint32_t row = shares ? 0 : part.end_row; row < rows_.size(); row = part.end_row) {
      const Part next = own_part(row);
      attend(part, span, first_span(next));
      part = next;
    }
    attend(part, span, next_task_span());
    for (uint32_t query = 0; query < queries; ++query) finish(query);
  }

 private:
  // Rows that read the same spans.
  struct Part {
    uint32_t first_row, end_row, first_span, end_span;
  };

  // What the rows of one sequence do not share with the others.
  Part own_part(uint32_t first_row) const {
    uint32_t end = first_row + 1;
    while (end < rows_.size() && rows_[end].sequence == rows_[first_row].sequence) ++end;
    return {first_row, end, group_.shared_spans, rows_[end - 1].position / kSpanTokens + 1};
  }

  Span first_span(const Part& part) const { return Span(heads_, head_, rows_[part.end_row - 1], part.first_span); }

  // The thread's next task is most likely the following one.
  Span next_task_span() const {
    const uint32_t task = (task_ + 1) % attention_.tasks(), heads = heads_.shape.kv_heads;
    return Span(heads_, task % heads, attention_.rows[attention_.groups[task / heads].first], 0);
  }

  // `span` is the part's first on entry, and `after` on return.
  void attend(const Part& part, Span& span, const Span& after) {
    const uint32_t first_query = part.first_row * row_queries_, end_query = part.end_row * row_queries_;
    const Operand operand{queries_, width_};
    for (uint32_t query = first_query; query < end_query; ++query) {
      const float* values = heads_.qkv.row(rows_[query / row_queries_].index) + column(query);
      for (uint32_t at = 0; at < width_; at += kLanes) {
        store_inputs(load_within(values, at, heads_.shape.head_dim), input_at(operand, query - first_query, at));
      }
    }
    for (uint32_t index = part.first_span; index < part.end_span; ++index) {
      const Span next = index + 1 < part.end_span ? Span(heads_, head_, rows_[part.end_row - 1], index + 1) : after;
      for (uint32_t query = first_query; query < end_query; query += kTileRows) {
        fold(input_at(operand, query - first_query, 0), query, std::min(kTileRows, end_query - query), index, span,
             query == first_query ? next : span);
      }
      span = next;
    }
  }

  // Folds one span into the running softmax of one tile of queries.
  void fold(const Input* operand, uint32_t first_query, uint32_t queries, uint32_t index, const Span& span,
            const Span& next) {
    Reading reading{span, visible_tokens(first_query + queries - 1, index), width_, {next, width_}};
    for_rows<ScoreKeys>(queries)(operand, reading, scores_);

    const uint32_t tokens = hwy::RoundUpTo(reading.tokens, kPanel);
    const float scale = attention_.scale * std::numbers::log2e_v<float>;
    HWY_ALIGN float decay[16] = {};
    for (uint32_t i = 0; i < queries; ++i) {
      float* scores = scores_ + i * kSpanTokens;
      std::fill(scores + visible_tokens(first_query + i, index), scores + tokens, kNoScore);
      Vec top = hn::Set(df, kNoScore);
      for (uint32_t at = 0; at < tokens; at += kPanel) {
        top = hn::Max(top, hn::Max(hn::Load(df, scores + at), hn::Load(df, scores + at + kLanes)));
      }
      float& greatest = greatest_[first_query + i];
      const float before = std::exchange(greatest, std::max(greatest, hn::ReduceMax(df, top) * scale));
      decay[i] = before - greatest;
    }
    for (uint32_t at = 0; at < queries; at += kLanes) hn::Store(exp2(hn::Load(df, decay + at)), df, decay + at);

    for (uint32_t i = 0; i < queries; ++i) {
      const float* scores = scores_ + i * kSpanTokens;
      const Vec greatest = hn::Set(df, greatest_[first_query + i]);
      float* totals = totals_ + (first_query + i) * kLanes;
      Vec total = hn::Mul(hn::Load(df, totals), hn::Set(df, decay[i]));
      for (uint32_t at = 0; at < tokens; at += kPanel) {
        const Vec first = exp2(hn::MulSub(hn::Load(df, scores + at), hn::Set(df, scale), greatest));
        const Vec second = exp2(hn::MulSub(hn::Load(df, scores + at + kLanes), hn::Set(df, scale), greatest));
        total = hn::Add(total, hn::Add(first, second));
        store_inputs(first, second, weights_ + at / kChunk * kChunkInputs + i * kChunk + at % kChunk);
      }
      hn::Store(total, df, totals);
    }
    for_rows<WeighValues>(queries)(weights_, reading, decay, sums_ + first_query * width_);
  }

  uint32_t visible_tokens(uint32_t query, uint32_t span_index) const {
    const uint32_t end = rows_[query / row_queries_].position + 1, start = span_index * kSpanTokens;
    return std::clamp(end, start, start + kSpanTokens) - start;
  }

  // Where a query starts in its row, both of q and of the output.
  uint32_t column(uint32_t query) const {
    return (head_ * row_queries_ + query % row_queries_) * heads_.shape.head_dim;
  }

  void finish(uint32_t query) {
    const uint32_t row = group_.first + query / row_queries_, start = column(query), head_dim = heads_.shape.head_dim;
    const float* sums = sums_ + query * width_;
    const Vec scale = hn::Set(df, 1 / hn::ReduceSum(df, hn::Load(df, totals_ + query * kLanes)));
    for (uint32_t at = 0; at < head_dim; at += kLanes) {
      const Vec values = hn::Mul(hn::Load(df, sums + at), scale);
      if (head_dim % kLanes == 0) {
        store_inputs(values, input_at(attention_.out, row, start + at));
        continue;
      }
      HWY_ALIGN Input inputs[kLanes];  // such a head may start anywhere in a chunk
      store_inputs(values, inputs);
      for (uint32_t i = 0; i < std::min(kLanes, head_dim - at); ++i)
        *input_at(attention_.out, row, start + at + i) = inputs[i];
    }
  }

  const Attention& attention_;
  const Heads& heads_;
  const uint32_t task_, head_;
  const RowGroup group_;
  const std::span<const Row> rows_;
  const uint32_t row_queries_, width_;

  // For each query, in units of log2: its greatest score so far, its weights' total by lane, and their sum of values.
  float greatest_[kMaxTaskQueries];
  HWY_ALIGN float totals_[kMaxTaskQueries * kLanes];
  HWY_ALIGN float sums_[kMaxTaskQueries * kMaxHeadDim];

  HWY_ALIGN Input queries_[(kMaxTaskQueries + kTileRows) * kMaxHeadDim];
  HWY_ALIGN float scores_[kTileRows * kSpanTokens];
  HWY_ALIGN Input weights_[kTileRows * kSpanTokens];
};

inline void attend(const Attention& attention, uint32_t task) { AttentionTask(attention, task).run(); }

}  // namespace dyn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
