"""PyTorch: `tensors` registers it, `autograd` records calls, and `graphs`, `library` and `operators` put them into
graphs."""
