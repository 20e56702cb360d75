"""Small helpers that know nothing of TTA or of Paddle."""
