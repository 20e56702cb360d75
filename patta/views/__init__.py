"""Steps, and the views and routes that are made of them."""
