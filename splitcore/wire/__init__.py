"""gRPC, frames of tensors, and shaped links. The contract is in proto/."""
