"""Measuring a picture's noise, and making more like it."""
