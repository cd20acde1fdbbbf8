// A GPU as a device, and the module's entry points. Everything goes on one stream, and only `collect` waits for a step.
#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "daemon/base/error.h"
#include "daemon/device/cuda/attention.h"
#include "daemon/device/cuda/inputs.h"
#include "daemon/device/cuda/kernels.h"
#include "daemon/device/cuda/module.h"
#include "daemon/device/cuda/products.h"
#include "daemon/device/cuda/sampling.h"
#include "daemon/device/cuda/weights.h"

namespace dyn::gpu {
namespace {

constexpr uint32_t kDefaultStepRows = 4096;
// They bound the logits and the block tables, and keep FlashInfer's 32-bit offsets from overflowing.
constexpr StepLimits kMostInAStep{.rows = 32768, .sequences = 512, .outputs = 512, .context_tokens = 1 << 20};
// Of the memory that is free once all else is in place. CUDA needs some of the rest to load a kernel at its first use.
constexpr double kKvShare = 0.9;

void check_shape(const Shape& shape) {
  if (!attention_takes(shape.head_dim)) throw Error("CUDA needs a head_dim of 64 or 128, not {}", shape.head_dim);
  if (shape.q_heads % shape.kv_heads != 0) {
    throw Error("{} query heads do not divide evenly among {} KV heads", shape.q_heads, shape.kv_heads);
  }
  if (shape.hidden % kWidthUnit != 0 || shape.mlp % kWidthUnit != 0) {
    throw Error("CUDA needs hidden and MLP sizes that are multiples of {}, not {} and {}", kWidthUnit, shape.hidden,
                shape.mlp);
  }
  if (shape.vocabulary > kMaxVocabulary) {
    throw Error("CUDA needs a vocabulary of at most {}, not {}", kMaxVocabulary, shape.vocabulary);
  }
}

StepLimits fit_limits(const StepLimits& wanted) {
  const uint32_t rows = std::min(wanted.rows != 0 ? wanted.rows : kDefaultStepRows, kMostInAStep.rows);
  return {.rows = rows,
          .sequences = std::min({wanted.sequences, kMostInAStep.sequences, rows}),
          .outputs = std::min({wanted.outputs, kMostInAStep.outputs, rows}),
          .context_tokens = std::min(wanted.context_tokens, kMostInAStep.context_tokens)};
}

class CudaDevice final : public Device {
 public:
  ~CudaDevice() override { cudaStreamSynchronize(stream()); }

  std::string describe() const override { return card_; }

  StepLimits reserve(const Shape& shape, size_t weight_bytes, StepLimits wanted) override {
    check_shape(shape);
    shape_ = shape;
    limits_ = fit_limits(wanted);
    weights_.emplace(stream(), weight_bytes);
    create_registers();
    return limits_;
  }

  Matrix load_matrix(Use use, std::span<const HostTensor> parts) override {
    const Matrix matrix = weights_->load_matrix(parts);
    matrix_of_each_kind_.try_emplace({use, matrix.outputs, matrix.inputs}, matrix);
    return matrix;
  }

  Vector load_vector(const HostTensor& tensor) override { return weights_->load_vector(tensor); }

  uint32_t create_kv(KvLayout layout, uint32_t blocks) override {
    if (layout.block_tokens == 0) throw Error("a KV block needs at least 1 token, not 0");
    kv_layout_ = layout;
    inputs_.emplace(stream(), limits_, layout.block_tokens);
    attention_.emplace(stream(), shape_, layout.block_tokens);
    warm_products();
    if (blocks == 0) {
      const size_t fitting = kKvShare * free_device_bytes() / (block_elements() * sizeof(Bf16));
      blocks = std::clamp<size_t>(fitting, 1, INT32_MAX / layout.block_tokens);
    }
    const std::string what = fmt::format("KV cache ({} tokens)", size_t{blocks} * layout.block_tokens);
    kv_ = make_device_array<Bf16>(blocks * block_elements(), what.c_str());
    return blocks;
  }

  void begin(const Batch& batch) override {
    const uint32_t turn = steps_sampled_ % kMaxStepsInFlight;
    wait_for(turns_[turn]);  // no wait at all, once that step has been collected
    inputs_->send(batch, turn);
    attention_->plan(inputs_->on_host(), turn);
    rows_ = batch.tokens.size();
  }

  void embed(const Matrix& table) override {
    gpu::embed(launch(), batch().tokens, choices_.get(), weights_->at(table), shape_.hidden, residual_.get());
  }

  void project_qkv(const Norm& norm, const Matrix& weights, const Rope& rope, KvLayer layer) override {
    products_.store(product(normalize(norm), weights), projected_.get());
    rope_and_append(launch(), shape_, weights_->at(rope.frequencies), batch().positions,
                    batch().groups[layer.group].row_blocks, projected_.get(), cache(layer));
  }

  void attend(KvLayer layer, float scale, Rows rows) override {
    if (rows == Rows::kOutputs) rows_ = batch().outputs;
    if (rows_ == 0) return;
    attention_->run(batch(), layer.group, cache(layer), scale, projected_.get(), update_.get());
    if (rows_ == batch().rows) return;
    keep_output_rows(update_, spare_update_, shape_.q_heads * shape_.head_dim);
    keep_output_rows(residual_, spare_residual_, shape_.hidden);
  }

  void project_gated(const Norm& norm, const Matrix& weights) override {
    products_.store(product(normalize(norm), weights), projected_.get());
    gate(launch(), projected_.get(), weights.outputs / 2, update_.get());
  }

  void project_residual(const Matrix& weights) override {
    products_.add(product(update_.get(), weights), residual_.get());
  }

  void project_logits(const Norm& norm, const Matrix& weights) override {
    products_.store(product(normalize(norm), weights), logits_.get());
  }

  void sample(std::span<const Draw> draws) override {
    invariant(draws.size() == rows_, "a step has one draw for each output row");
    Turn& turn = turns_[steps_sampled_++ % kMaxStepsInFlight];
    turn.outputs = rows_;
    if (rows_ != 0) {
      std::ranges::copy(draws, turn.draws.get());
      enqueue_copy(stream(), turn.draws.get(), rows_, draws_.get());
      choose(launch(), logits_.get(), shape_.vocabulary, logits_stride(), draws_.get(), choices_.get());
      enqueue_copy(stream(), choices_.get(), rows_, turn.choices.get());
    }
    check(cudaEventRecord(turn.finished.get(), stream()), "end a step");
  }

  std::span<const Choice> collect() override {
    const Turn& turn = turns_[steps_collected_++ % kMaxStepsInFlight];
    wait_for(turn);
    return {turn.choices.get(), turn.outputs};
  }

 private:
  // The host's side of a step in flight.
  struct Turn {
    PinnedArray<Draw> draws = make_pinned_array<Draw>(kMostInAStep.outputs);
    PinnedArray<Choice> choices = make_pinned_array<Choice>(kMostInAStep.outputs);
    Event finished = make_event();
    uint32_t outputs = 0;
  };

  static void wait_for(const Turn& turn) { check(cudaEventSynchronize(turn.finished.get()), "run a step"); }

  void create_registers() {
    const size_t rows = bucket_rows(limits_.rows), outputs = bucket_rows(limits_.outputs);
    const uint32_t q_width = shape_.q_heads * shape_.head_dim, kv_width = shape_.kv_heads * shape_.head_dim;
    const std::string name = fmt::format("activations ({} rows a step)", limits_.rows);
    const char* what = name.c_str();
    residual_ = make_device_array<float>(rows * shape_.hidden, what);
    spare_residual_ = make_device_array<float>(rows * shape_.hidden, what);
    normed_ = make_device_array<Bf16>(rows * shape_.hidden, what);
    projected_ = make_device_array<Bf16>(rows * std::max(q_width + 2 * kv_width, 2 * shape_.mlp), what);
    update_ = make_device_array<Bf16>(rows * std::max(q_width, shape_.mlp), what);
    spare_update_ = make_device_array<Bf16>(rows * std::max(q_width, shape_.mlp), what);
    logits_ = make_device_array<float>(outputs * logits_stride(), "logits");
    draws_ = make_device_array<Draw>(outputs, "draws");
    choices_ = make_device_array<Choice>(outputs, "choices");
  }

  // Has cuBLASLt choose and load a kernel for each bucket of rows and each kind of matrix, so that no step does.
  void warm_products() {
    for (rows_ = 1; rows_ <= bucket_rows(limits_.rows); rows_ = bucket_rows(rows_ + 1)) {
      for (const auto& [kind, matrix] : matrix_of_each_kind_) {
        if (std::get<Use>(kind) != Use::kPlain) {
          products_.store(product(normed_.get(), matrix), projected_.get());
        } else if (matrix.outputs != shape_.vocabulary || matrix.inputs != shape_.hidden) {
          project_residual(matrix);
        } else if (rows_ <= bucket_rows(limits_.outputs)) {
          products_.store(product(normed_.get(), matrix), logits_.get());
        }
      }
    }
    check(cudaStreamSynchronize(stream()), "warm the products up");
  }

  cudaStream_t stream() const { return stream_.get(); }
  Launch launch() const { return {stream(), rows_}; }
  const BatchArrays& batch() const { return inputs_->on_device(); }
  uint32_t logits_stride() const { return round_up(shape_.vocabulary, kWidthUnit); }

  // Of K or of V, in one layer of a block.
  size_t part_elements() const { return size_t{kv_layout_.block_tokens} * shape_.kv_heads * shape_.head_dim; }
  size_t block_elements() const { return 2 * part_elements() * kv_layout_.layers; }

  LayerCache cache(KvLayer layer) const {
    Bf16* keys = kv_.get() + 2 * part_elements() * layer.index;
    return {keys, keys + part_elements(), block_elements(), kv_layout_.block_tokens};
  }

  Product product(const Bf16* in, const Matrix& weights) const {
    const uint32_t outputs = round_up(weights.outputs, kWidthUnit);
    return {in, weights_->at(weights), rows_, outputs, weights.inputs};
  }

  const Bf16* normalize(const Norm& norm) {
    gpu::normalize(launch(), residual_.get(), weights_->at(norm.gain), norm.epsilon, shape_.hidden, normed_.get());
    return normed_.get();
  }

  template <typename T>
  void keep_output_rows(DeviceArray<T>& values, DeviceArray<T>& spare, uint32_t width) {
    gather(launch(), batch().output_rows, values.get(), width, spare.get());
    std::swap(values, spare);
  }

  std::string card_ = open_card();  // first, for all below need a context
  Stream stream_ = make_stream();
  Products products_{stream()};
  Shape shape_{};
  StepLimits limits_{};
  std::optional<Weights> weights_;
  std::map<std::tuple<Use, uint32_t, uint32_t>, Matrix> matrix_of_each_kind_;

  KvLayout kv_layout_{};
  DeviceArray<Bf16> kv_;
  std::optional<Inputs> inputs_;
  std::optional<Attention> attention_;

  uint32_t rows_ = 0;  // that the registers hold
  DeviceArray<float> residual_, spare_residual_, logits_;
  DeviceArray<Bf16> normed_, projected_, update_, spare_update_;
  DeviceArray<Draw> draws_;
  DeviceArray<Choice> choices_;  // the next step's `embed` reads them before its `sample` replaces them
  std::array<Turn, kMaxStepsInFlight> turns_;
  uint64_t steps_sampled_ = 0, steps_collected_ = 0;
};

}  // namespace
}  // namespace dyn::gpu

const char* dyn_cuda_version() { return DYN_VERSION; }

dyn::Device* dyn_cuda_new_device() { return new dyn::gpu::CudaDevice(); }
