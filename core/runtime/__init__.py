"""Engines, device memory and saved models. Running a whole engine needs no Paddle and no plugin."""
