"""The OpenVINO back end. It never imports Paddle, so a sandbox for it starts in a moment."""
