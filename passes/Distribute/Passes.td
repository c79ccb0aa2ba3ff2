//===- Passes.td - The passes that serve several ranks -----*- tablegen -*-===//

#ifndef DEMI_PASSES_DISTRIBUTE_PASSES_TD
#define DEMI_PASSES_DISTRIBUTE_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar Distribute_Ranks = ListOption<"ranks", "ranks", "int64_t",
    "The numbers of ranks that the optimizer is sharded for">;
defvar Distribute_Decay =
    Option<"decayBiasesAndNorms", "decay-biases-and-norms", "bool", "true",
           "Whether weights of rank 0 and 1 decay">;

def BucketGradients : Pass<"demi-bucket-gradients", "::mlir::ModuleOp"> {
  let summary = "Lay out end to end what the ranks must sum";
  let description = [{
    Gradients join buckets in the order in which backward finishes them. None is
    split, so a large one is a bucket alone. `count` and `loss_sum` share a
    bucket of their own. So does what a training graph's own optimizer reads of a
    batch, which becomes a mean over the ranks.

    For a sharded optimizer, a bucket holds only weights that decay alike and
    are read in the same types, and it is padded to whole shards.

    With BF16 on the wire, each batch also stores its running sums rounded. Those
    are what the ranks exchange and the update reads.
  }];
  let options = [
    Option<"bucketBytes", "bucket-bytes", "int64_t", "16 << 20",
           "About the most FP32 gradients in a bucket">,
    Option<"wire", "wire", "std::string", "\"fp32\"", "fp32 or bf16">,
    Option<"gpu", "gpu", "bool", "false", "Align to 256 bytes">,
    Distribute_Ranks, Distribute_Decay];
}

def ShardOptimizer : Pass<"demi-shard-optimizer", "::mlir::ModuleOp"> {
  let summary = "Make each rank update one shard of each bucket";
  let description = [{
    The `update` entry is written anew for each number of ranks, over shards in
    place of weights. The squares of the gradients are summed over the ranks, so
    all skip and clip alike.

    Moments exist only as shards, and so do weights that batches read only in
    half. Other weights, and half copies, lie within buckets that every rank
    has whole, and of which it writes its part. The variables of single weights
    remain, to name their places.
  }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", "\"adamw\"",
           "sgd, adam, adamw or adagrad">,
    Option<"dynamicScale", "dynamic-scale", "bool", "false",
           "Whether the loss scale is steered by default">,
    Distribute_Ranks, Distribute_Decay];
}

def PlaceCollectives : Pass<"demi-place-collectives", "::mlir::ModuleOp"> {
  let summary = "Exchange each bucket after the last launch that touches it";
  let description = [{
    `accumulate` entries sum their buckets, all in the order in which the first
    finishes them, since ranks may run different entries side by side. An entry
    that writes its rank's part of a bucket gathers the other parts.

    From here on a `write` that is a copy takes effect where it stands. Those
    into buckets move up to where the old value is no longer needed.
  }];
}

#endif // DEMI_PASSES_DISTRIBUTE_PASSES_TD
