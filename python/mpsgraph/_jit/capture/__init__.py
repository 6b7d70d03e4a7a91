"""All of `jit` that touches the interpreter: bytecode, globals, built-ins and modules."""
