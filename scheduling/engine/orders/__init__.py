"""Orders: how they move through the steps of their chains, and what people do to them."""
