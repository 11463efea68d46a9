"""JAX: `arrays` registers it, `primitive` stands for a call under its transforms, and `lowering` hands that to XLA."""
