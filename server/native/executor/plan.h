#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "executor/step.h"

namespace doppio {

// A step, and the slots of the frame that it works on.
struct Instruction {
  std::shared_ptr<const Step> step;
  std::vector<int> inputs, outputs;
  std::vector<int> last_uses;  // emptied afterwards, so that the next step can have their memory
  std::string source;          // the operator, for messages
};

// The whole of a plan, or a branch or loop body in it. Each value of a plan has its own slot, so a nested block reads
// what surrounds it in place.
struct Block {
  std::vector<int> inputs;  // filled by whoever runs the block
  std::vector<Instruction> instructions;
  std::vector<int> outputs;
  std::vector<int> leftovers;  // its own slots that are still full at the end

  // Gives the outputs to `take(index, tensor)`, then empties its slots. Looks for cancellation before each step.
  template <typename Take>
  void run(Frame& frame, Take take) const {
    run_instructions(frame);
    for (size_t index = 0; index < outputs.size(); ++index) take(index, frame.slots[outputs[index]]);
    for (int slot : leftovers) frame.slots[slot].reset();
  }

 private:
  void run_instructions(Frame& frame) const;
};

// What a plan was compiled to take for one input or thread-local blob.
struct Feed {
  int index;                            // among the runner's inputs, which the thread-local blobs follow
  int slot;                             // kAbsent if its elements are compiled in
  std::vector<DType> dtypes;            // any of these; with none, it must be left out
  Shape shape;                          // -1 marks a size that varies
  std::optional<std::string> elements;  // the bytes that it must hold

  bool accepts(const Tensor& tensor) const;
};

// A predict net, compiled for one signature. Immutable, and shared by all threads.
struct Plan {
  std::vector<Feed> feeds;
  std::vector<std::pair<int, Tensor>> constants;  // by slot
  std::shared_ptr<const void> constant_memory;
  int slot_count = 0;
  Block main;                // gives the model's outputs, and then the new values of `updated`
  std::vector<int> updated;  // indices, as in Feed

  bool accepts(std::span<const Tensor* const> fed) const;
};

}  // namespace doppio
