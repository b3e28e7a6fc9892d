"""From a `Program` to statements over strided views of memory."""
