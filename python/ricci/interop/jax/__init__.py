"""JAX: `arrays` registers it, `operands` converts other arrays, `primitive` stands for a call under its transforms, and
`lowering` hands that to XLA."""
